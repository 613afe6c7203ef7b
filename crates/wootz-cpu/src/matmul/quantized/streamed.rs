//! Packed weights as the right side of a streamed product.

use std::ops::Range;

use wootz_kernel::Quantization;

use super::dots::{arranged_floats, dots};
use super::has_own_loops;
use super::unpack::UNIT;
use super::weights::PackedMatrix;
use crate::data::Matrix;
use crate::matmul::plan::{Method, Plan};
use crate::matmul::streams::{LINES, STEPS, Stream};
use crate::runtime::chunks;
use crate::simd::AnySimd;

/// The weights that are worth unpacking together, if rows are short: they stay in the first-level cache.
const STAGED: usize = 4096;

/// The bytes of scratch memory that [`stream`] needs under a plan.
pub fn streaming_scratch(plan: &Plan, format: Quantization) -> usize {
    let ([rows, columns, _], depth) = (plan.task, plan.block[1]);
    size_of::<f32>()
        * match plan.method {
            Method::Dots if has_own_loops(format) => arranged_floats(rows, depth),
            Method::Dots => LINES * (depth + 2 * UNIT),
            _ => STAGED.max(STEPS * (columns + 2 * UNIT)),
        }
}

/// `x × wᵀ` for some lines and steps of `w`. Dots write it to `out`, and axpys add it.
pub fn stream(
    simd: AnySimd,
    x: Matrix,
    w: PackedMatrix,
    [lines, steps]: [Range<usize>; 2],
    out: &mut [f32],
    scratch: &mut [u8],
) {
    let pitch = lines.len();
    if !w.has_lines_as_rows {
        // Whole sets of `STEPS`, so that the order of a sum does not depend on the width of a task.
        let together = (STAGED / (pitch + 2 * UNIT) / STEPS).max(1) * STEPS;
        for some in chunks(steps.clone(), together) {
            let x = x.part(0..x.shape()[0], some.start - steps.start..some.end - steps.start);
            let w = w.staged(simd, [some, lines.clone()], false, scratch).transposed();
            Stream { x, w, runs: None }.multiply(simd, Method::Axpys, out, pitch);
        }
    } else if has_own_loops(w.format) {
        dots(simd, x, w.part(lines, steps), out, bytemuck::cast_slice_mut(scratch));
    } else {
        for some in chunks(lines.clone(), LINES) {
            let out = &mut out[some.start - lines.start..];
            let w = w.staged(simd, [some, steps.clone()], false, scratch);
            Stream { x, w, runs: None }.multiply(simd, Method::Dots, out, pitch);
        }
    }
}
