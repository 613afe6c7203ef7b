//! The rows of a scatter's output that one task owns.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use wootz_kernel::{DType, Scatter, ScatterOp};

use super::SKIPPED;
use super::combine::{Combine, combiner};
use super::grouping::STRIP;
use super::rows::Rows;
use crate::data::Array;
use crate::expr::{BLOCK, cast};
use crate::runtime::{Launch, carve, chunks, scratch_bytes};
use crate::simd::AnySimd;

/// The output of a scatter, and how it is updated.
pub struct Output<'a> {
    simd: AnySimd,
    array: Array<'a>,
    /// The dtype in which updates are applied.
    pub working: DType,
    /// Applies them.
    pub combine: Box<dyn Combine>,
    /// For a half type: reads the old values, and writes the rounded sums.
    widening: Option<(Rows, Box<dyn Combine>)>,
    /// The elements in a row.
    pub width: usize,
}

impl<'a> Output<'a> {
    /// That of `scatter`.
    pub fn new(launch: &Launch<'a>, scatter: &Scatter) -> Self {
        let (simd, view) = (launch.simd, &scatter.output);
        let working = if scatter.op == ScatterOp::Set { view.dtype } else { view.dtype.widened() };
        let widening = (working != view.dtype)
            .then(|| (Rows::new(launch, view, 1), combiner(simd, ScatterOp::Set, view.dtype)));
        let (array, combine) = (Array::new(launch, view), combiner(simd, scatter.op, working));
        Output { simd, array, working, combine, widening, width: scatter.extents()[1] }
    }

    /// Whether sums are kept in a wider type than the output's.
    pub fn widens(&self) -> bool {
        self.widening.is_some()
    }

    fn parts(&self, span: usize) -> [usize; 5] {
        let sizes = [4 * span, 8 * span, 4 * span * self.width.min(STRIP), 8 * BLOCK, 2 * STRIP];
        if self.widens() { sizes } else { [0; 5] }
    }

    /// The scratch memory that [`Self::update`] needs for up to `span` rows.
    pub fn scratch(&self, span: usize) -> usize {
        if self.widens() { scratch_bytes(&self.parts(span)) } else { 0 }
    }

    /// Lets `body` update some whole rows, or some columns of one.
    ///
    /// It passes batches of at most [`BLOCK`] rows and [`STRIP`] elements to its argument: the rows, counted from
    /// the first of `rows`, and their updates in the working dtype.
    ///
    /// # Safety
    ///
    /// Nothing else uses those elements meanwhile.
    pub unsafe fn update(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        scratch: &mut [u8],
        body: impl FnOnce(&mut dyn FnMut(&[isize], &[u8])),
    ) {
        let elements = rows.start * self.width + columns.start..(rows.end - 1) * self.width + columns.end;
        let (dtype, width) = (self.array.dtype(), columns.len());
        let Some((old, assign)) = &self.widening else {
            // SAFETY: the caller's promise.
            let table = unsafe { self.array.claim(elements) };
            return body(&mut |rows, values| self.combine.apply(table, width, rows, values));
        };

        // A row is widened when it is first hit, and takes the next slot among the sums.
        let [slots, hit, sums, batch, halves] = carve(scratch, self.parts(rows.len()));
        let mut hit = Hit { slots: cast_slice_mut(slots), rows: cast_slice_mut(hit), count: 0 };
        let (batch, bytes) = (cast_slice_mut::<_, isize>(batch), width * size_of::<f32>());
        body(&mut |targets, values| {
            let known = hit.count;
            targets.iter().for_each(|&row| hit.insert(row));
            let fresh = &hit.rows[known..hit.count];
            for (offset, &row) in batch.iter_mut().zip(fresh) {
                *offset = (rows.start as isize + row) * self.width as isize;
            }
            let halves = &mut halves[..fresh.len() * bytes / 2];
            // SAFETY: `insert` takes only rows that this task owns.
            unsafe { old.read(&batch[..fresh.len()], columns.clone(), halves) };
            cast(self.simd, [dtype, DType::F32], halves, &mut sums[known * bytes..hit.count * bytes]);
            for (slot, &row) in batch.iter_mut().zip(targets) {
                *slot = hit.slots.get(row as usize).map_or(SKIPPED, |&slot| slot as isize);
            }
            self.combine.apply(sums, width, &batch[..targets.len()], values);
        });
        // SAFETY: the caller's promise.
        let table = unsafe { self.array.claim(elements) };
        for slots in chunks(0..hit.count, STRIP / width) {
            let halves = &mut halves[..slots.len() * bytes / 2];
            cast(self.simd, [DType::F32, dtype], &sums[slots.start * bytes..slots.end * bytes], halves);
            assign.apply(table, width, &hit.rows[slots], halves);
        }
    }
}

/// A set of rows that needs no clearing (Briggs and Torczon): a row is in it if its slot points back to it.
struct Hit<'s> {
    slots: &'s mut [u32],
    rows: &'s mut [isize],
    count: usize,
}

impl Hit<'_> {
    fn insert(&mut self, row: isize) {
        let Some(slot) = self.slots.get_mut(row as usize) else { return };
        if self.rows[..self.count].get(*slot as usize) != Some(&row) {
            (*slot, self.rows[self.count]) = (self.count as u32, row);
            self.count += 1;
        }
    }
}
