//! What reductions, scans and normalisations share.

use wootz_kernel::{BinaryOp, DType, ScanOp};

use super::formula;
use super::operations::family;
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
    family(dtype)
}

/// Defines `Total`, `identity()` and `combine(a, b)` for elements of `dtype`.
pub fn bind(shader: &mut Shader, op: ScanOp, dtype: DType) {
    let wide = total_dtype(dtype);
    let bits = u64::from_le_bytes(op.identity(dtype).to_bytes(wide));
    shader.arg("identity_low", bits as usize).arg("identity_high", (bits >> 32) as usize);
    let words =
        if wide.size() == 8 { "vec2(args.identity_low, args.identity_high)" } else { "args.identity_low" };
    let step = match op {
        ScanOp::Sum => BinaryOp::Add,
        ScanOp::Prod => BinaryOp::Mul,
        ScanOp::Max => BinaryOp::Max,
        ScanOp::Min => BinaryOp::Min,
        ScanOp::LogAddExp => BinaryOp::LogAddExp,
    };
    let function = formula::binary(shader, step, wide);
    shader
        .declare(format_args!("alias Total = {};", value_type(wide)))
        .declare(format_args!("fn identity() -> Total {{ return decode_{wide}({words}); }}"))
        .declare(format_args!("fn combine(a: Total, b: Total) -> Total {{ return {function}(a, b); }}"));
}
