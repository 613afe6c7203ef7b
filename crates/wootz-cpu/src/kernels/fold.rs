//! The loops that combine a block's values. Their order is the same on every instruction set.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use wootz_kernel::{DType, ReduceOp};

use crate::number::{Number, max, min, with_number};
use crate::simd::{AnySimd, Baseline, Target, with_simd};

/// Running totals that are kept side by side, to fill vectors and hide the latency of an addition.
const WAYS: usize = 32;

/// One operation on one dtype.
pub trait Fold: Sync {
    /// Combines `values`, of shape `[_, rows, columns]`, along the middle axis.
    fn slabs(&self, values: &[u8], shape: [usize; 2], totals: &mut [u8]);

    /// Combines `values` into as many `totals`.
    fn accumulate(&self, values: &[u8], totals: &mut [u8]);
}

/// The loops of `op` on `dtype`, which is no half type. For a place, they find the value in it.
pub fn folder(simd: AnySimd, op: ReduceOp, dtype: DType) -> Box<dyn Fold> {
    match dtype {
        DType::F32 => with_simd!(simd, simd => ordered::<f32>(simd, op)),
        DType::C64 => arithmetic::<wootz_kernel::c64>(Baseline, op),
        _ => with_number!(ordered dtype, T => ordered::<T>(Baseline, op)),
    }
}

fn ordered<T: Number + PartialOrd>(target: impl Target, op: ReduceOp) -> Box<dyn Fold> {
    match op {
        ReduceOp::Max | ReduceOp::ArgMax => Box::new(Folder(target, max::<T>, PhantomData)),
        ReduceOp::Min | ReduceOp::ArgMin => Box::new(Folder(target, min::<T>, PhantomData)),
        ReduceOp::Sum | ReduceOp::Prod => arithmetic::<T>(target, op),
    }
}

fn arithmetic<T: Number>(target: impl Target, op: ReduceOp) -> Box<dyn Fold> {
    match op {
        ReduceOp::Sum => Box::new(Folder(target, T::plus, PhantomData)),
        ReduceOp::Prod => Box::new(Folder(target, T::times, PhantomData)),
        _ => unreachable!("{op:?} does not take {}", T::DTYPE),
    }
}

/// It has no size, so boxing it allocates nothing.
struct Folder<S, F, T>(S, F, PhantomData<T>);

impl<S: Target, T: Number, F: Fn(T, T) -> T + Copy + Sync> Folder<S, F, T> {
    /// Combines each row of `values`, of which the last may be short, into `totals`.
    fn add_rows(&self, values: &[T], totals: &mut [T]) {
        let combine = self.1;
        self.0.run(
            #[inline(always)]
            move || {
                for row in values.chunks(totals.len()) {
                    totals.iter_mut().zip(row).for_each(|(total, &value)| *total = combine(*total, value));
                }
            },
        );
    }

    fn sum_rows(&self, values: &[T], totals: &mut [T]) {
        let (first, rest) = values.split_at(totals.len());
        totals.copy_from_slice(first);
        self.add_rows(rest, totals);
    }
}

impl<S: Target, T: Number, F: Fn(T, T) -> T + Copy + Sync> Fold for Folder<S, F, T> {
    fn slabs(&self, values: &[u8], [rows, columns]: [usize; 2], totals: &mut [u8]) {
        let combine = self.1;
        let slabs = cast_slice::<_, T>(values).chunks_exact(rows * columns);
        let totals = cast_slice_mut::<_, T>(totals);
        if columns == 1 {
            return self.0.run(
                #[inline(always)]
                move || {
                    for (row, total) in slabs.zip(totals) {
                        *total = fold_row(row, |value| value, combine);
                    }
                },
            );
        }
        for (slab, totals) in slabs.zip(totals.chunks_exact_mut(columns)) {
            if columns < WAYS && slab.len() >= 8 * WAYS {
                // Several short rows at a time fill the vectors.
                let wide = &mut [T::default(); 4 * WAYS][..4 * WAYS / columns * columns];
                self.sum_rows(slab, wide);
                self.sum_rows(wide, totals);
            } else {
                self.sum_rows(slab, totals);
            }
        }
    }

    fn accumulate(&self, values: &[u8], totals: &mut [u8]) {
        self.add_rows(cast_slice(values), cast_slice_mut(totals));
    }
}

/// Combines `term(x)` over a row that is not empty.
#[inline(always)]
pub fn fold_row<T: Pod>(row: &[T], term: impl Fn(T) -> T, combine: impl Fn(T, T) -> T) -> T {
    let (whole, mut rest) = row.as_chunks::<WAYS>();
    let mut total = term(row[0]);
    if let Some((first, others)) = whole.split_first() {
        let mut ways = *first;
        for way in &mut ways {
            *way = term(*way);
        }
        for chunk in others {
            for way in 0..WAYS {
                ways[way] = combine(ways[way], term(chunk[way]));
            }
        }
        // Without this the compiler sizes the vectors above by the narrow steps below.
        let mut ways = std::hint::black_box(ways);
        halve::<T, 16>(&mut ways, &combine);
        halve::<T, 8>(&mut ways, &combine);
        halve::<T, 4>(&mut ways, &combine);
        total = combine(combine(ways[0], ways[2]), combine(ways[1], ways[3]));
    } else {
        rest = &rest[1..];
    }
    for &value in rest {
        total = combine(total, term(value));
    }
    total
}

#[inline(always)]
fn halve<T: Pod, const HALF: usize>(ways: &mut [T], combine: &impl Fn(T, T) -> T) {
    for way in 0..HALF {
        ways[way] = combine(ways[way], ways[way + HALF]);
    }
}
