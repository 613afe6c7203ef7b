//! Masks that multiply: a block is scaled as it is packed.

use std::ops::Range;

use bytemuck::Pod;
use wootz_kernel::DType;

use super::Pattern;
use crate::data::{Matrix, MatrixMut};
use crate::expr::round_to_bf16;
use crate::matmul::Loader;
use crate::runtime::chunks;
use crate::simd::{AnySimd, Baseline, Target, with_simd};

/// One side of a masked product.
pub struct Scaled<'a> {
    /// The instruction set.
    pub simd: AnySimd,
    /// Reads it as it is.
    pub loader: &'a dyn Loader,
    /// The masks.
    pub pattern: Pattern<'a>,
    /// Which side it is.
    pub side: usize,
    /// Whether a step is a pair of `bfloat16`.
    pub pairs: bool,
}

impl Loader for Scaled<'_> {
    fn in_place(&self) -> Option<Matrix<'_>> {
        self.loader.in_place().filter(|_| !self.pattern.scales(self.side))
    }

    fn prefers_lines(&self) -> bool {
        self.loader.prefers_lines()
    }

    /// The lines lie in one block, and the steps start where a block does or lie in one.
    fn load(&self, lines: Range<usize>, steps: Range<usize>, mut into: MatrixMut) {
        self.loader.load(lines.clone(), steps.clone(), into.part_mut(0..lines.len(), 0..steps.len()));
        if self.pattern.scales(self.side) {
            for some in chunks(0..steps.len(), self.pattern.masks.grain) {
                let factor = self.pattern.factor(self.side, lines.start, steps.start + some.start);
                scale(self.simd, into.part_mut(0..lines.len(), some), factor, self.pairs);
            }
        }
    }
}

/// Multiplies a matrix that is dense along one axis. It is of `float32`, `float64` or pairs of `bfloat16`.
pub fn scale(simd: AnySimd, matrix: MatrixMut, factor: f64, pairs: bool) {
    let matrix = if matrix.view().strides()[1] == 1 { matrix } else { matrix.transposed() };
    let single = factor as f32;
    match matrix.view().dtype() {
        _ if factor == 1.0 => {}
        DType::F64 => map(Baseline, matrix, |x: f64| x * factor),
        _ if pairs => {
            with_simd!(simd, simd => map(simd, matrix, move |pair| scale_pair(pair, single)));
        }
        _ => with_simd!(simd, simd => map(simd, matrix, |x: f32| x * single)),
    }
}

#[inline(always)]
fn scale_pair(pair: u32, factor: f32) -> u32 {
    let half = |bits: u32| u32::from(round_to_bf16(f32::from_bits(bits) * factor));
    half(pair << 16) | half(pair & 0xffff_0000) << 16
}

fn map<T: Pod>(target: impl Target, matrix: MatrixMut, function: impl Fn(T) -> T) {
    let mut matrix = match matrix.view().flattened() {
        Some(_) => matrix.flattened(),
        None => matrix,
    };
    target.run(
        #[inline(always)]
        move || {
            for row in 0..matrix.view().shape()[0] {
                matrix.row_mut(row).iter_mut().for_each(|x| *x = function(*x));
            }
        },
    );
}
