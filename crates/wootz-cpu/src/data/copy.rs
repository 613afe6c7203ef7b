//! The strided copy, on which loading, storing and packing are all built.

use bytemuck::Pod;
use wootz_kernel::{DType, bf16, f16};

use super::{ACROSS, Matrix, MatrixMut};
use crate::number::with_number;
use crate::runtime::chunks;
use crate::simd::{AnySimd, MAX_LANES, Simd, Widen, prefetch, with_simd};

/// Along an axis shorter than this, vectors and calls cost more than they save.
const SHORT: usize = 4;
/// Rows up to this long end before the hardware starts to prefetch them.
const NARROW: usize = 64;

/// Copies a matrix into one of the same shape: bit for bit, or widening a half type to `float32`.
pub fn copy(simd: AnySimd, mut from: Matrix, mut into: MatrixMut) {
    let (target, [rows, columns]) = (into.view(), from.shape());
    assert_eq!(target.shape(), [rows, columns]);
    let size = target.dtype().size();
    let dense_columns = !target.has_dense_rows() && target.transposed().has_dense_rows();
    if rows >= SHORT && (columns < SHORT || dense_columns) {
        (from, into) = (from.transposed(), into.transposed());
    }
    match from.dtype() {
        DType::F16 if size == 4 => with_simd!(simd, simd => copy_as_f32::<_, f16>(simd, from, into)),
        DType::BF16 if size == 4 => with_simd!(simd, simd => copy_as_f32::<_, bf16>(simd, from, into)),
        _ if size == 4 => with_simd!(simd, simd => copy_as_f32::<_, f32>(simd, from, into)),
        dtype => with_number!(bits dtype, T => copy_bits::<T>(from, into)),
    }
}

fn copy_bits<T: Pod>(from: Matrix, mut into: MatrixMut) {
    if from.has_dense_rows() && into.view().has_dense_rows() {
        (0..from.shape()[0]).for_each(|row| into.row_mut::<T>(row).copy_from_slice(from.row(row)));
    } else {
        copy_elements(from, into, |element: T| element);
    }
}

#[inline(always)]
fn copy_elements<T: Pod, U: Pod>(from: Matrix, mut into: MatrixMut, convert: impl Fn(T) -> U) {
    let [rows, columns] = from.shape();
    assert!(into.view().shape() == [rows, columns]);
    for row in 0..rows {
        if from.strides()[1] == 0 && into.view().has_dense_rows() {
            into.row_mut(row).fill(convert(from.get(row, 0)));
        } else {
            (0..columns).for_each(|column| into.set(row, column, convert(from.get(row, column))));
        }
    }
}

fn copy_as_f32<S: Simd, T: Widen>(simd: S, from: Matrix, mut into: MatrixMut) {
    let ([rows, columns], dense) = (from.shape(), into.view().has_dense_rows());
    if dense && from.has_dense_rows() {
        simd.run(
            #[inline(always)]
            move || {
                let is_narrow = columns <= NARROW && from.strides()[0].unsigned_abs() > 2 * NARROW;
                for row in 0..rows {
                    if is_narrow {
                        from.prefetch_row(row + ACROSS);
                    }
                    simd.transfer(
                        from.row(row),
                        into.row_mut(row),
                        #[inline(always)]
                        |from, into| simd.store(T::load(simd, from), into),
                    );
                }
            },
        );
    } else if dense && from.strides()[0] == 1 && from.strides()[1] != 0 && rows >= SHORT {
        simd.run(
            #[inline(always)]
            move || {
                for columns in chunks(0..columns, S::LANES) {
                    for rows in chunks(0..rows, S::LANES) {
                        let from = from.part(rows.clone(), columns.clone()).transposed();
                        let into = into.part_mut(rows, columns.clone());
                        // The same call twice, so that whole squares are compiled without masks.
                        if from.shape() == [S::LANES; 2] {
                            transpose::<S, T>(simd, from, into, [S::LANES; 2]);
                        } else {
                            transpose::<S, T>(simd, from, into, from.shape());
                        }
                    }
                }
            },
        );
    } else {
        simd.run(
            #[inline(always)]
            move || copy_elements(from, into, T::widen),
        );
    }
}

/// Transposes up to a square of lanes in registers: `log₂ LANES` perfect shuffles of its rows do that.
#[inline(always)]
fn transpose<S: Simd, T: Widen>(simd: S, from: Matrix, mut into: MatrixMut, [rows, columns]: [usize; 2]) {
    let mut square = [simd.splat(0.0); MAX_LANES];
    for (row, vector) in square.iter_mut().enumerate().take(S::LANES) {
        if row < rows {
            prefetch::<2>(from.address::<T>(row + S::LANES, 0).cast());
            *vector = T::load(simd, &from.row(row)[..columns]);
        }
    }
    for _ in 0..S::LANES.ilog2() {
        let before = square;
        for row in 0..S::LANES / 2 {
            [square[2 * row], square[2 * row + 1]] = simd.interleave(before[row], before[row + S::LANES / 2]);
        }
    }
    for (column, &vector) in square.iter().enumerate().take(S::LANES) {
        if column < columns {
            simd.store(vector, &mut into.row_mut(column)[..rows]);
        }
    }
}
