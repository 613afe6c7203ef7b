//! The WGSL of an expression's operations, which are functions in `kernels/ops/`.

use wootz_kernel::{BinaryOp, DType, Kind, UnaryOp};

use crate::Gpu;
use crate::operand::value_type;
use crate::shader::{File, Shader, wgsl};

static INT: File = wgsl!("ops/int");
static LONG: File = wgsl!("ops/long", INT);
static LONG_NATIVE: File = wgsl!("ops/long_native", LONG);
static LONG_PLAIN: File = wgsl!("ops/long_plain", LONG);
static FLOAT: File = wgsl!("ops/float");
static CAST: File = wgsl!("ops/cast", FLOAT);
static DIVISION: File = wgsl!("ops/division", FLOAT);
static SERIES: File = wgsl!("ops/series", FLOAT);
static EXPONENTIAL: File = wgsl!("ops/exponential", SERIES);
static LOGARITHM: File = wgsl!("ops/logarithm", EXPONENTIAL, DIVISION);
static PAIRS: File = wgsl!("ops/pairs", LOGARITHM);
static TRIGONOMETRY: File = wgsl!("ops/trigonometry", SERIES, DIVISION, CAST);

/// The dtype whose functions compute for `dtype`.
pub fn family(dtype: DType) -> DType {
    match dtype.kind() {
        Kind::Bool | Kind::Unsigned if dtype.size() < 4 => DType::U32,
        Kind::Signed if dtype.size() < 4 => DType::I32,
        _ => dtype.widened(),
    }
}

/// Lets the operations that are bound after this use the adapter's own 64-bit integers.
pub fn use_native_integers(shader: &mut Shader, gpu: &Gpu) {
    if gpu.has_i64 {
        shader.include(&LONG_NATIVE);
    }
}

/// The file with the plain operations on `dtype`.
fn basics(shader: &Shader, dtype: DType) -> &'static File {
    match dtype {
        DType::U64 | DType::I64 if shader.includes(&LONG_NATIVE) => &LONG,
        DType::U64 | DType::I64 => &LONG_PLAIN,
        _ if dtype.is_inexact() => &FLOAT,
        _ => &INT,
    }
}

/// The function for `op`. Its result has yet to be rounded or wrapped to a narrow dtype.
pub fn wide_unary(shader: &mut Shader, op: UnaryOp, dtype: DType) -> String {
    use UnaryOp::*;
    match op {
        Neg | Abs | Sign | Not | Floor | Ceil | Round | Trunc | Real | Imag => {
            shader.include(basics(shader, dtype))
        }
        Sqrt | Rsqrt => shader.include(&DIVISION),
        Exp | Expm1 | Sinh | Cosh | Tanh | Erf | Sigmoid => shader.include(&EXPONENTIAL),
        Log | Log2 | Log10 | Log1p | Asinh | Acosh | Atanh => shader.include(&LOGARITHM),
        ErfInv => shader.include(&PAIRS),
        Sin | Cos | Tan | Asin | Acos | Atan => {
            shader.include(basics(shader, DType::U64)).include(&TRIGONOMETRY)
        }
    };
    format!("{op:?}_{}", if dtype == DType::Bool { dtype } else { family(dtype) }).to_lowercase()
}

/// As [`wide_unary`].
pub fn wide_binary(shader: &mut Shader, op: BinaryOp, dtype: DType) -> String {
    use BinaryOp::*;
    match op {
        Div | FloorDiv | Rem if dtype.is_inexact() => shader.include(&DIVISION),
        Pow if dtype.is_inexact() => shader.include(&PAIRS),
        LogAddExp => shader.include(&LOGARITHM),
        Atan2 => shader.include(basics(shader, DType::U64)).include(&TRIGONOMETRY),
        _ => shader.include(basics(shader, dtype)),
    };
    format!("{op:?}_{}", family(dtype)).to_lowercase()
}

/// The function for `op` on values of `dtype`, such as `add_float16`. A comparison gives 0 or 1, as a `u32`.
pub fn binary(shader: &mut Shader, op: BinaryOp, dtype: DType) -> String {
    let wide = wide_binary(shader, op, dtype);
    if family(dtype) == dtype || op.result(dtype) != Some(dtype) {
        return wide;
    }
    let (name, value) = (format!("{op:?}_{dtype}").to_lowercase(), value_type(dtype));
    shader.declare_once(format_args!(
        "fn {name}(x: {value}, y: {value}) -> {value} {{ return decode_{dtype}(encode_{dtype}({wide}(x, y))); }}"
    ));
    name
}

/// The value `x` converted between dtypes. It has yet to be rounded or wrapped to a narrow one.
pub fn wide_cast(shader: &mut Shader, x: &str, from: DType, to: DType) -> String {
    use DType::{Bool, C64, F32, I32, I64, U32, U64};
    match (family(from), family(to)) {
        _ if to == Bool => {
            format!("{}({x}, {}())", wide_binary(shader, BinaryOp::Ne, from), value_type(from))
        }
        (from, to) if from == to => x.to_owned(),
        (C64, _) => wide_cast(shader, &format!("{x}.x"), F32, to),
        (_, C64) => format!("vec2({}, kept(0.0))", wide_cast(shader, x, from, F32)),
        (U32 | I32, U32 | I32) => format!("{}({x})", value_type(to)),
        (U64 | I64, U32 | I32) => format!("{}({x}.x)", value_type(to)),
        (U64 | I64, U64 | I64) => x.to_owned(),
        (U32, U64 | I64) => format!("vec2({x}, 0u)"),
        (I32, U64 | I64) => format!("vec2(u32({x}), u32({x} >> 31u))"),
        (source, wide) => {
            shader.include(basics(shader, U64)).include(&CAST);
            let (converted, bits) = (format!("{wide}_from_{source}({x})"), 8 * to.size());
            match wide {
                U32 if wide != to => format!("min({converted}, {}u)", (1 << bits) - 1),
                I32 if wide != to => format!("clamp({converted}, -{0}, {0} - 1)", 1 << (bits - 1)),
                _ => converted,
            }
        }
    }
}
