//! The loops that apply updates to the rows of a table.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use wootz_kernel::{DType, Element, Scalar, ScatterOp, c64};

use crate::number::{Number, max, min, with_number};
use crate::simd::{AnySimd, Baseline, Target, with_simd};

/// The sets of bins among which updates take turns, so that none waits for the one before it.
pub const WAYS: usize = 4;

/// One operation on one dtype.
pub trait Combine: Sync {
    /// Applies each row of `values` to the row of `table` that `rows` names, in order. Rows are `width` long, and
    /// those that the table does not have are passed over.
    fn apply(&self, table: &mut [u8], width: usize, rows: &[isize], values: &[u8]);

    /// The same for scalars, which take turns among [`WAYS`] tables of `height` that follow each other.
    fn apply_in_turns(&self, tables: &mut [u8], height: usize, rows: &[isize], values: &[u8]);

    /// The bytes of the update that changes nothing. Assignment has none.
    fn identity(&self) -> Option<&[u8]>;
}

/// The loops of `op` on `dtype`, which may be a half type only for an assignment.
pub fn combiner(simd: AnySimd, op: ScatterOp, dtype: DType) -> Box<dyn Combine> {
    match (op, dtype) {
        (ScatterOp::Set, _) => with_number!(bits dtype, T => boxed(Baseline, None, |_: T, new| new)),
        (_, DType::F32) => with_simd!(simd, simd => ordered(simd, op, [f32::NEG_INFINITY, f32::INFINITY])),
        (_, DType::F64) => ordered(Baseline, op, [f64::NEG_INFINITY, f64::INFINITY]),
        (_, DType::C64) => arithmetic(Baseline, op, c64::new(-0.0, -0.0)),
        _ => with_number!(integer dtype, T => ordered(Baseline, op, [T::MIN, T::MAX])),
    }
}

fn ordered<T: Number + PartialOrd>(
    target: impl Target,
    op: ScatterOp,
    [least, most]: [T; 2],
) -> Box<dyn Combine> {
    match op {
        ScatterOp::Max => boxed(target, Some(least), max),
        ScatterOp::Min => boxed(target, Some(most), min),
        // Adding +0 would change a −0.
        _ => arithmetic(target, op, T::from_scalar(Scalar::from(-0.0))),
    }
}

fn arithmetic<T: Number>(target: impl Target, op: ScatterOp, zero: T) -> Box<dyn Combine> {
    match op {
        ScatterOp::Sum => boxed(target, Some(zero), T::plus),
        ScatterOp::Prod => boxed(target, Some(T::from_scalar(Scalar::from(1.0))), T::times),
        _ => unreachable!("{op:?} does not take {}", <T as Element>::DTYPE),
    }
}

fn boxed<T: Pod + Sync>(
    target: impl Target,
    identity: Option<T>,
    combine: impl Fn(T, T) -> T + Copy + Sync + 'static,
) -> Box<dyn Combine> {
    Box::new(Combiner { target, identity, combine })
}

struct Combiner<S, T, F> {
    target: S,
    identity: Option<T>,
    combine: F,
}

impl<S: Target, T: Pod + Sync, F: Fn(T, T) -> T + Copy + Sync> Combine for Combiner<S, T, F> {
    fn apply(&self, table: &mut [u8], width: usize, rows: &[isize], values: &[u8]) {
        let (table, values, combine) =
            (cast_slice_mut::<_, T>(table), cast_slice::<_, T>(values), self.combine);
        if width == 1 {
            for (&row, &value) in rows.iter().zip(values) {
                if let Some(total) = table.get_mut(row as usize) {
                    *total = combine(*total, value);
                }
            }
            return;
        }
        self.target.run(
            #[inline(always)]
            move || {
                let height = table.len() / width;
                for (&row, values) in rows.iter().zip(values.chunks_exact(width)) {
                    if (row as usize) < height {
                        combine_row(&mut table[row as usize * width..][..width], values, combine);
                    }
                }
            },
        );
    }

    fn apply_in_turns(&self, tables: &mut [u8], height: usize, rows: &[isize], values: &[u8]) {
        let (whole, rest) = rows.as_chunks::<WAYS>();
        let mut each = cast_slice_mut::<_, T>(tables).chunks_exact_mut(height);
        let ways: [_; WAYS] = std::array::from_fn(|_| each.next().expect("there is a table for each way"));
        for (rows, values) in whole.iter().zip(cast_slice::<_, T>(values).as_chunks::<WAYS>().0) {
            for way in 0..WAYS {
                if let Some(total) = ways[way].get_mut(rows[way] as usize) {
                    *total = (self.combine)(*total, values[way]);
                }
            }
        }
        self.apply(tables, 1, rest, &values[whole.len() * WAYS * size_of::<T>()..]);
    }

    fn identity(&self) -> Option<&[u8]> {
        self.identity.as_ref().map(bytemuck::bytes_of)
    }
}

/// In pieces of a fixed length, since the compiler's own vector loop only starts at several of them.
#[inline(always)]
fn combine_row<T: Pod>(totals: &mut [T], values: &[T], combine: impl Fn(T, T) -> T) {
    let ((totals, totals_rest), (values, values_rest)) =
        (totals.as_chunks_mut::<16>(), values.as_chunks::<16>());
    for (totals, values) in totals.iter_mut().zip(values) {
        *totals = std::array::from_fn(|lane| combine(totals[lane], values[lane]));
        // Without this the compiler vectorises across the pieces, with gathers.
        std::hint::black_box(());
    }
    totals_rest.iter_mut().zip(values_rest).for_each(|(total, &value)| *total = combine(*total, value));
}
