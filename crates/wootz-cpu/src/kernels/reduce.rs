//! Reductions, as a tree: within a block, over the blocks of a segment, and again over the segments'
//! totals. That keeps long sums accurate, and gives threads work whatever the shape.

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{DType, Reduce, ReduceOp, Result};

use super::slabs::Slabs;
use super::{folder, for_each_unit};
use crate::data::Array;
use crate::expr::{Program, Step, cast};
use crate::number::{Number, is_nan, with_number};
use crate::runtime::{Launch, carve, chunks, piece, scratch_bytes};

/// The blocks in a segment, and the fewest rows.
const SEGMENT: [usize; 2] = [32, 128];

/// What a level combines.
enum Source<'s, 'a> {
    Prologue(&'s Program<'a>, Step),
    Totals(&'s Array<'a>),
}

/// Runs a [`Reduce`].
pub fn reduce(launch: &Launch, reduce: &Reduce) -> Result<()> {
    let extents = reduce.extents();
    let mut program = Program::new(launch, 0..reduce.shape.len());
    let result = program.formula(&reduce.prologue, None)[0];
    let result = program.widen(result);
    let scratch = program.seal(Slabs::new(extents).capacity(), Some(result));
    let level = Level { launch, op: reduce.op, dtype: program.dtype(result), extents };
    level.reduce(&Source::Prologue(&program, result), scratch, &Array::new(launch, &reduce.output))
}

/// One level of the tree.
#[derive(Clone, Copy)]
struct Level<'a> {
    launch: &'a Launch<'a>,
    op: ReduceOp,
    dtype: DType,
    extents: [usize; 3],
}

impl Level<'_> {
    fn finds_places(&self) -> bool {
        matches!(self.op, ReduceOp::ArgMax | ReduceOp::ArgMin)
    }

    /// Runs this level and those above it.
    fn reduce(&self, source: &Source, scratch: usize, output: &Array) -> Result<()> {
        let [outer, length, inner] = self.extents;
        let segment = (SEGMENT[0] * Slabs::new(self.extents).block[1]).max(SEGMENT[1]);
        if length <= segment || self.finds_places() {
            return self.fold_segments(source, scratch, length, output);
        }
        let above = Level { extents: [outer, length.div_ceil(segment), inner], ..*self };
        let totals = self.launch.allocate(above.extents.iter().product::<usize>() * self.dtype.size())?;
        let totals = Array::every(1, &totals, self.dtype);
        self.fold_segments(source, scratch, segment, &totals)?;
        above.reduce(&Source::Totals(&totals), 0, output)
    }

    /// Writes the total of every `segment` rows.
    fn fold_segments(
        &self,
        source: &Source,
        source_bytes: usize,
        segment: usize,
        output: &Array,
    ) -> Result<()> {
        let (simd, size, [_, length, inner]) = (self.launch.simd, self.dtype.size(), self.extents);
        let (slabs, segments) = (Slabs::new(self.extents), length.div_ceil(segment));
        let fold = folder(simd, self.op, self.dtype);
        let parts = [source_bytes, slabs.width() * size, slabs.width() * size];
        for_each_unit(self.launch, slabs.strips() * segments, scratch_bytes(&parts), |unit, scratch| {
            let (strip, index) = (slabs.strip(unit / segments), unit % segments);
            let (columns, width) = (strip.columns.len(), strip.slabs.len() * strip.columns.len());
            let [registers, latest, totals] = carve(scratch, [source_bytes, width * size, width * size]);
            let start = (strip.slabs.start * segments + index) * inner + strip.columns.start;
            // SAFETY: each strip and segment has its own totals, and is one task's.
            let out = unsafe { output.claim(start..start + width) };

            for rows in chunks(piece(index, segment, length), slabs.block[1]) {
                let (block, shape) = (slabs.positions(&strip, rows.clone()), [rows.len(), columns]);
                let values = match source {
                    Source::Prologue(program, result) => program.evaluate(block, *result, registers),
                    Source::Totals(array) => array.borrow(block).expect("totals are contiguous"),
                };
                let latest = if rows.len() == 1 {
                    values
                } else {
                    fold.slabs(values, shape, latest);
                    &*latest
                };
                let is_first = rows.start == index * segment;
                if self.finds_places() {
                    let search = Search {
                        values,
                        shape,
                        first_row: rows.start,
                        greatest: self.op == ReduceOp::ArgMax,
                    };
                    with_number!(ordered self.dtype, T => search.update::<T>(latest, totals, cast_slice_mut(out)));
                }
                if is_first { totals.copy_from_slice(latest) } else { fold.accumulate(latest, totals) }
            }
            if output.dtype().is_half() {
                cast(simd, [self.dtype, output.dtype()], totals, out);
            } else if !self.finds_places() {
                out.copy_from_slice(totals);
            }
        })
    }
}

/// A block in which extremes are looked for: only where it beats the blocks before it, which is rare.
struct Search<'a> {
    values: &'a [u8],
    shape: [usize; 2],
    first_row: usize,
    greatest: bool,
}

impl Search<'_> {
    /// Updates `places`, given the extremes of this block and of those before it.
    fn update<T: Number + PartialOrd>(&self, latest: &[u8], before: &[u8], places: &mut [u32]) {
        let [rows, columns] = self.shape;
        let (values, before) = (cast_slice::<_, T>(self.values), cast_slice::<_, T>(before));
        for (index, ((&new, &old), place)) in
            cast_slice::<_, T>(latest).iter().zip(before).zip(places).enumerate()
        {
            let beats = if self.greatest { new > old } else { new < old };
            if self.first_row == 0 || beats || (is_nan(new) && !is_nan(old)) {
                let column =
                    values[index / columns * rows * columns + index % columns..].iter().step_by(columns);
                *place = (self.first_row + column.take_while(|&&x| x != new && !is_nan(x)).count()) as u32;
            }
        }
    }
}
