//! The innermost loop: one tile of the result, summed in registers.

use wootz_kernel::{DType, c64};

use crate::data::{Matrix, MatrixMut};
use crate::number::with_number;
use crate::simd::{AnySimd, Baseline, Lanes, Plain, Simd, prefetch, with_simd};

const MAX_ROWS: usize = 8;
/// How many steps ahead the right panel is fetched from the second-level cache.
const AHEAD: isize = 8;

/// The largest tile of a microkernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    /// Its rows. There is also a loop for half as many.
    pub rows: usize,
    /// The vectors in a row. There is also a loop for each smaller number.
    pub vectors: usize,
    /// The columns in a vector.
    pub lanes: usize,
}

impl Tile {
    /// Its columns.
    pub fn columns(&self) -> usize {
        self.vectors * self.lanes
    }
}

/// Multiplies two panels.
pub trait Microkernel: Sync {
    /// The most that one call computes.
    fn tile(&self) -> Tile;

    /// `sums = left × rightᵀ`, plus what `sums` held if `accumulate` is set; if not, that is never read.
    ///
    /// `left` has any strides. `right` is dense across its lines, and has as many as fill the vectors that
    /// cover a row of `sums`, whose rows are dense. Every element is summed from zero in the order of `k`,
    /// whatever its place in the tile and the size of the tile.
    fn multiply(&self, left: Matrix, right: Matrix, sums: MatrixMut, accumulate: bool);
}

/// The microkernel for sums of `dtype`; or, given `pairs`, the one that multiplies pairs of `bfloat16`.
pub fn microkernel(simd: AnySimd, dtype: DType, pairs: bool) -> Box<dyn Microkernel> {
    match (simd, dtype) {
        #[cfg(target_arch = "x86_64")]
        (AnySimd::Avx512(_, Some(lanes)), _) if pairs => Box::new(lanes),
        _ if pairs => unreachable!("the planner knows whether there are pairs"),
        (_, DType::F32) => with_simd!(simd, simd => Box::new(simd)),
        (_, DType::F64) => with_simd!(simd, simd => double(simd)),
        (_, DType::C64) => Box::new(Plain::<_, c64, 2>::new(Baseline)),
        // Wrapping arithmetic is the same for signed integers.
        _ => with_number!(bits dtype, T => Box::new(Plain::<_, T, { 16 / size_of::<T>() }>::new(Baseline))),
    }
}

fn double<S: Simd>(simd: S) -> Box<dyn Microkernel> {
    if const { S::LANES == 16 } {
        Box::new(Plain::<S, f64, 8>::new(simd))
    } else if const { S::LANES == 8 } {
        Box::new(Plain::<S, f64, 4>::new(simd))
    } else {
        Box::new(Plain::<S, f64, 2>::new(simd))
    }
}

impl<L: Lanes> Microkernel for L {
    fn tile(&self) -> Tile {
        Tile { rows: L::TILE_ROWS, vectors: L::TILE_VECTORS, lanes: L::LANES }
    }

    fn multiply(&self, left: Matrix, right: Matrix, sums: MatrixMut, accumulate: bool) {
        let [rows, columns] = sums.view().shape();
        let multiply = match (rows <= L::TILE_ROWS / 2, columns.div_ceil(L::LANES)) {
            (true, 1) => multiply_tile::<L, true, 1>,
            (false, 1) => multiply_tile::<L, false, 1>,
            (true, 2) => multiply_tile::<L, true, 2>,
            (false, 2) => multiply_tile::<L, false, 2>,
            (true, 3) if const { L::TILE_VECTORS == 3 } => multiply_tile::<L, true, 3>,
            (false, 3) if const { L::TILE_VECTORS == 3 } => multiply_tile::<L, false, 3>,
            _ => unreachable!("{columns} columns do not fit a tile"),
        };
        multiply(*self, left, right, sums, accumulate);
    }
}

/// Needs `rows · VECTORS + VECTORS + 1` registers: 28 of 32 for AVX-512 and NEON, 15 of 16 for AVX2.
fn multiply_tile<L: Lanes, const HALF: bool, const VECTORS: usize>(
    lanes: L,
    left: Matrix,
    right: Matrix,
    mut sums: MatrixMut,
    accumulate: bool,
) {
    lanes.run(
        #[inline(always)]
        move || {
            let height = if HALF { L::TILE_ROWS / 2 } else { L::TILE_ROWS };
            let ([rows, columns], depth) = (sums.view().shape(), left.shape()[1]);
            assert!(left.shape()[0] == rows && rows <= height && columns.div_ceil(L::LANES) == VECTORS);
            assert!(right.shape() == [VECTORS * L::LANES, depth] && right.strides()[0] == 1);
            assert!([left.dtype().size(), right.dtype().size()] == [size_of::<L::Element>(); 2]);

            // Missing rows repeat the last one, and are not stored.
            let mut starts = [std::ptr::null::<L::Element>(); MAX_ROWS];
            for (row, start) in starts.iter_mut().enumerate().take(height) {
                *start = left.address(row.min(rows - 1), 0);
                for vector in 0..VECTORS {
                    prefetch::<2>(
                        sums.view().address::<L::Element>(row.min(rows - 1), vector * L::LANES).cast(),
                    );
                }
            }
            let mut tile = [[lanes.splat(L::Element::default()); VECTORS]; MAX_ROWS];
            let (mut along, mut across) = (0, right.address::<L::Element>(0, 0));
            for _ in 0..depth {
                let mut vectors = tile[0];
                for (index, vector) in vectors.iter_mut().enumerate() {
                    let first = across.wrapping_add(index * L::LANES);
                    // SAFETY: by the assertions, these are dense elements of `right` at this step.
                    *vector = lanes.load(unsafe { std::slice::from_raw_parts(first, L::LANES) });
                    if (index * size_of::<L::Vector>()).is_multiple_of(64) {
                        prefetch::<1>(first.wrapping_offset(AHEAD * right.strides()[1]).cast());
                    }
                }
                for row in 0..height {
                    // SAFETY: by the assertions, this is the element of a row of `left` at this step.
                    let factor = lanes.splat(unsafe { *starts[row].offset(along) });
                    for index in 0..VECTORS {
                        tile[row][index] = lanes.mul_add(factor, vectors[index], tile[row][index]);
                    }
                }
                (along, across) = (along + left.strides()[1], across.wrapping_offset(right.strides()[1]));
            }

            for (row, vectors) in tile.iter().enumerate().take(height) {
                if row < rows {
                    let row = sums.row_mut::<L::Element>(row);
                    for (index, &vector) in vectors.iter().enumerate() {
                        let out = &mut row[index * L::LANES..];
                        let out = if index + 1 < VECTORS { &mut out[..L::LANES] } else { out };
                        lanes
                            .store(if accumulate { lanes.add(lanes.load(out), vector) } else { vector }, out);
                    }
                }
            }
        },
    );
}
