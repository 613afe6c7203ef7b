//! How a shader reaches an array. Memory is always bound as words, so every dtype works on every adapter.

use wootz_kernel::{DType, View};

use crate::shader::{File, wgsl};

pub static ELEMENTS: File = wgsl!("elements");

/// The WGSL type in which elements of `dtype` are computed. See elements.wgsl.
pub fn value_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 | DType::U16 | DType::U32 => "u32",
        DType::I8 | DType::I16 | DType::I32 => "i32",
        DType::F16 | DType::BF16 | DType::F32 => "f32",
        DType::U64 | DType::I64 => "vec2<u32>",
        DType::F64 => unreachable!("float64 runs on the host"),
        DType::C64 => "vec2<f32>",
    }
}

/// The WGSL type that holds this many bytes, up to 16.
pub fn bits_type(bytes: usize) -> &'static str {
    match bytes {
        ..=4 => "u32",
        8 => "vec2<u32>",
        _ => "vec4<u32>",
    }
}

/// The same elements as unsigned integers, for a shader that only moves them. Dtypes of one size then share its code.
pub fn as_bits(view: &View) -> View {
    View { dtype: view.dtype.as_bits(), ..view.clone() }
}

/// An array `x` that is reached `width` elements at a time: one, or an aligned vector of 4, 8 or 16 bytes.
///
/// `at` is an `i32` that counts elements from the view's first. A vector may reach past the end of the view.
///
/// | Function | Defined | Gives or takes |
/// | --- | --- | --- |
/// | `x_bits(at)`, `x_store_bits(at, bits)` | always | the bytes, as [`bits_type`] |
/// | `x_load(at)`, `x_store(at, value)` | for a width of 1 | a [`value_type`] |
/// | the same | for a width of 4 | a `vec4` of those |
///
/// A single element of under 4 bytes is stored by two atomic operations, as its word has other owners. That is slow.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Operand {
    pub name: String,
    dtype: DType,
    width: usize,
    is_written: bool,
    is_atomic: bool,
    /// Whether this or another operand writes its buffer, which wgpu then wants bound for writing everywhere.
    pub is_writable: bool,
    /// The written operand whose binding it uses, so that the compiler knows them for the same memory.
    pub shares: Option<usize>,
}

impl Operand {
    pub fn new(name: String, dtype: DType, width: usize, is_written: bool) -> Operand {
        let is_atomic = is_written && dtype.size() * width < 4;
        Operand { name, dtype, width, is_written, is_atomic, is_writable: is_written, shares: None }
    }

    /// It has no functions, which a width of 0 stands for.
    pub fn atomics(name: String) -> Operand {
        Operand::new(name, DType::U32, 0, true)
    }

    fn unit(&self) -> &'static str {
        bits_type(self.dtype.size() * self.width)
    }

    /// Notes which operands read a buffer that another writes.
    pub fn resolve_aliases(operands: &mut [Operand], buffers: &[usize]) {
        for writer in 0..operands.len() {
            for reader in (0..operands.len()).filter(|&reader| buffers[reader] == buffers[writer]) {
                if operands[writer].is_written && !operands[reader].is_written {
                    operands[reader].is_writable = true;
                    if operands[reader].unit() == operands[writer].unit() {
                        operands[reader].shares = Some(writer);
                    }
                }
            }
        }
    }

    /// The binding and the functions of one of a shader's operands.
    pub fn source(operands: &[Operand], index: usize) -> String {
        let operand @ Operand { name, dtype, width, .. } = &operands[index];
        let owner = &operands[operand.shares.unwrap_or(index)];
        let (memory, unit, bits) = (&owner.name, operand.unit(), 8 * dtype.size());
        let mut lines = Vec::new();
        if operand.shares.is_none() {
            let access = if operand.is_writable { "read_write" } else { "read" };
            let element = if operand.is_atomic { "atomic<u32>" } else { unit };
            lines.push(format!(
                "@group(0) @binding({}) var<storage, {access}> {name}: array<{element}>;",
                index + 1
            ));
        }
        if *width == 0 {
            return lines.concat() + "\n";
        }

        let is_part = bits * width < 32;
        let locate = format!("let element = u32(args.{name}_first + at);");
        let place = format!("{memory}[element / {}u]", if is_part { 32 / bits } else { *width });
        let shift = format!("element * {bits}u % 32u");
        let fetched = if owner.is_atomic { format!("atomicLoad(&{place})") } else { place.clone() };
        let (fetch, put) = if is_part {
            let mask = format!("{}u", (1 << bits) - 1);
            let clear = format!("atomicAnd(&{place}, ~({mask} << ({shift})));");
            (
                format!("({fetched} >> ({shift})) & {mask}"),
                format!("{clear} atomicOr(&{place}, (bits & {mask}) << ({shift}));"),
            )
        } else {
            (fetched, format!("{place} = bits;"))
        };
        lines.push(format!("fn {name}_bits(at: i32) -> {unit} {{ {locate} return {fetch}; }}"));
        if operand.is_written {
            lines.push(format!("fn {name}_store_bits(at: i32, bits: {unit}) {{ {locate} {put} }}"));
        }

        let each = |function: &str| {
            format!(
                "vec4({})",
                ["x", "y", "z", "w"].map(|lane| format!("{function}_{dtype}(v.{lane})")).join(", ")
            )
        };
        let scalar = value_type(*dtype);
        let (value, load, store) = match width {
            1 => (
                scalar.to_owned(),
                format!("return decode_{dtype}({name}_bits(at));"),
                format!("encode_{dtype}(v)"),
            ),
            4 => (
                format!("vec4<{scalar}>"),
                format!("let v = split_{bits}({name}_bits(at)); return {};", each("decode")),
                format!("join_{bits}({})", each("encode")),
            ),
            _ => return lines.join("\n") + "\n",
        };
        lines.push(format!("fn {name}_load(at: i32) -> {value} {{ {load} }}"));
        if operand.is_written {
            lines.push(format!("fn {name}_store(at: i32, v: {value}) {{ {name}_store_bits(at, {store}); }}"));
        }
        lines.join("\n") + "\n"
    }
}
