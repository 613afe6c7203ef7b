//! What reductions, scans and normalisations share.

use wootz_kernel::{BinaryOp, DType, Kind, Scalar, ScanOp};

use super::formula;
use crate::Gpu;
use crate::operand::value_type;
use crate::shader::{File, Shader, wgsl};

static TURNS: File = wgsl!("turns");

/// About how many threads the adapter keeps in flight.
pub fn resident_threads(gpu: &Gpu) -> usize {
    gpu.cores * 2048
}

/// Defines `turns(count)`. See turns.wgsl.
pub fn bind_turns(shader: &mut Shader, gpu: &Gpu) {
    shader.include(&TURNS).flag("UNROLLS", !gpu.is_software());
}

/// The dtype of running totals. It fills a word, so narrow integers wrap only when they are stored.
pub fn total_dtype(dtype: DType) -> DType {
    match dtype.kind() {
        Kind::Bool | Kind::Unsigned if dtype.size() < 4 => DType::U32,
        Kind::Signed if dtype.size() < 4 => DType::I32,
        _ => dtype.widened(),
    }
}

/// Defines `Total`, `identity()` and `combine(a, b)` for elements of `dtype`.
pub fn bind(shader: &mut Shader, op: ScanOp, dtype: DType) {
    let (op, identity) = match op {
        ScanOp::Sum => (BinaryOp::Add, 0.0),
        ScanOp::Prod => (BinaryOp::Mul, 1.0),
        ScanOp::Max if dtype == DType::Bool => (BinaryOp::Max, 0.0),
        ScanOp::Max => (BinaryOp::Max, f64::NEG_INFINITY),
        ScanOp::Min => (BinaryOp::Min, f64::INFINITY),
        ScanOp::LogAddExp => (BinaryOp::LogAddExp, f64::NEG_INFINITY),
    };
    let wide = total_dtype(dtype);
    // A cast to an integer saturates.
    let bits = u64::from_le_bytes(Scalar::Float(identity).cast(dtype).to_bytes(wide));
    shader.arg("identity_low", bits as usize).arg("identity_high", (bits >> 32) as usize);
    let words =
        if wide.size() == 8 { "vec2(args.identity_low, args.identity_high)" } else { "args.identity_low" };
    let function = formula::binary(shader, op, wide);
    shader
        .declare(format_args!("alias Total = {};", value_type(wide)))
        .declare(format_args!("fn identity() -> Total {{ return decode_{wide}({words}); }}"))
        .declare(format_args!("fn combine(a: Total, b: Total) -> Total {{ return {function}(a, b); }}"));
}
