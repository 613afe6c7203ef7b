//! Reductions, as a tree: within a block, over the blocks of a segment, and again over the segments'
//! totals. That keeps long sums accurate, and gives threads work whatever the shape.

use std::hint::select_unpredictable;

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{DType, Reduce, ReduceOp, Result};

use super::slabs::Slabs;
use super::{folder, for_each_unit};
use crate::data::{ACROSS, Array, Block};
use crate::expr::{BLOCK, Program, Step, cast};
use crate::number::{Number, is_nan, with_number};
use crate::runtime::{Launch, carve, chunks, piece, scratch_bytes};

/// The blocks in a segment, and the fewest rows.
const SEGMENT: [usize; 2] = [32, 128];

/// The most blocks that are read at once, which stay in the second-level cache.
const MOST_READ: usize = 128;

/// What a level combines.
enum Source<'s, 'a> {
    Prologue(&'s Program<'a>, Step),
    Totals(&'s Array<'a>),
}

impl Source<'_, '_> {
    fn values<'v>(&'v self, block: Block, scratch: &'v mut [u8]) -> &'v [u8] {
        match self {
            Self::Prologue(program, result) => program.evaluate(block, *result, scratch),
            Self::Totals(array) => array.borrow(block).expect("a block of totals is contiguous"),
        }
    }
}

/// Runs a [`Reduce`].
pub fn reduce(launch: &Launch, reduce: &Reduce) -> Result<()> {
    let mut program = Program::new(launch, 0..reduce.shape.len());
    let result = program.formula(&reduce.prologue, None)[0];
    let result = program.widen(result);
    let mut level = Level::new(launch, reduce.op, program.dtype(result), reduce.extents());
    if let Some(run) =
        program.operands().filter(|walk| walk.is_transposed()).map(|walk| walk.innermost().0).max()
    {
        level.read_across(run);
    }
    let scratch = program.seal(level.slabs.capacity() * level.blocks_read, Some(result));
    level.reduce(&Source::Prologue(&program, result), scratch, &Array::new(launch, &reduce.output))
}

/// One level of the tree.
struct Level<'a> {
    launch: &'a Launch<'a>,
    op: ReduceOp,
    dtype: DType,
    extents: [usize; 3],
    slabs: Slabs,
    /// The rows that make one total.
    segment: usize,
    /// The blocks of a strip that are read at once.
    blocks_read: usize,
}

impl<'a> Level<'a> {
    fn new(launch: &'a Launch<'a>, op: ReduceOp, dtype: DType, extents: [usize; 3]) -> Self {
        let slabs = Slabs::new(extents);
        let segment =
            if op.finds_a_place() { extents[1] } else { (SEGMENT[0] * slabs.block[1]).max(SEGMENT[1]) };
        Level { launch, op, dtype, extents, slabs, segment, blocks_read: 1 }
    }

    /// Reads several runs of this length at once, which changes no order.
    fn read_across(&mut self, run: usize) {
        match self.extents {
            [outer, length, 1] if outer > 1 && length <= self.segment => {
                self.slabs = self.slabs.side_by_side(ACROSS)
            }
            [_, _, 1] => self.blocks_read = (ACROSS * run.div_ceil(BLOCK)).min(MOST_READ),
            _ => self.blocks_read = ACROSS,
        }
    }

    /// Runs this level and those above it.
    fn reduce(&self, source: &Source, scratch: usize, output: &Array) -> Result<()> {
        let [outer, length, inner] = self.extents;
        if length <= self.segment {
            return self.fold_segments(source, scratch, output);
        }
        let above =
            Level::new(self.launch, self.op, self.dtype, [outer, length.div_ceil(self.segment), inner]);
        let totals = self.launch.allocate(above.extents.iter().product::<usize>() * self.dtype.size())?;
        let totals = Array::every(1, &totals, self.dtype);
        self.fold_segments(source, scratch, &totals)?;
        above.reduce(&Source::Totals(&totals), 0, output)
    }

    /// Writes the total of each segment.
    fn fold_segments(&self, source: &Source, source_bytes: usize, output: &Array) -> Result<()> {
        let Level { launch, op, dtype, extents: [_, length, inner], slabs, segment, blocks_read } = *self;
        let (fold, segments) = (folder(launch.simd, op, dtype), length.div_ceil(segment));
        let parts = |width: usize| [source_bytes, width * dtype.size(), width * dtype.size()];
        // A unit has as many segments as are read at once.
        let (read, together) =
            (slabs.block[1] * blocks_read, (slabs.block[1] * blocks_read).div_ceil(segment));
        let units = segments.div_ceil(together);
        for_each_unit(
            launch,
            slabs.strips() * units,
            scratch_bytes(&parts(slabs.width())),
            |unit, scratch| {
                let (strip, indices) = (slabs.strip(unit / units), piece(unit % units, together, segments));
                let (columns, width) = (strip.columns.len(), strip.slabs.len() * strip.columns.len());
                let [registers, latest, totals] = carve(scratch, parts(width));
                let (mut unread, end) = (&[][..], length.min(indices.end * segment));
                for index in indices {
                    let start = (strip.slabs.start * segments + index) * inner + strip.columns.start;
                    // SAFETY: each strip and segment has its own totals, and is one task's.
                    let out = unsafe { output.claim(start..start + width) };
                    for rows in chunks(piece(index, segment, length), slabs.block[1]) {
                        if unread.len() < rows.len() * totals.len() {
                            let positions = slabs.positions(&strip, rows.start..end.min(rows.start + read));
                            unread = source.values(positions, registers);
                        }
                        let values =
                            unread.split_off(..rows.len() * totals.len()).expect("these rows were read");
                        let shape = [rows.len(), columns];
                        let latest = if rows.len() == 1 {
                            values
                        } else {
                            fold.slabs(values, shape, latest);
                            &*latest
                        };
                        if op.finds_a_place() {
                            let search = Search {
                                values,
                                shape,
                                first_row: rows.start,
                                greatest: op == ReduceOp::ArgMax,
                            };
                            with_number!(ordered dtype, T => search.update::<T>(latest, totals, cast_slice_mut(out)));
                        }
                        if rows.start == index * segment {
                            totals.copy_from_slice(latest)
                        } else {
                            fold.accumulate(latest, totals)
                        }
                    }
                    if output.dtype().is_half() {
                        cast(launch.simd, [dtype, output.dtype()], totals, out);
                    } else if !op.finds_a_place() {
                        out.copy_from_slice(totals);
                    }
                }
            },
        )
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
        let [values, latest, before] = [self.values, latest, before].map(cast_slice::<_, T>);
        let improves = |new: T, old: T| {
            let beats = if self.greatest { new > old } else { new < old };
            (self.first_row == 0) | beats | (is_nan(new) & !is_nan(old))
        };
        let candidates = latest.iter().zip(before).zip(places);
        if rows == 1 {
            let row = self.first_row as u32;
            return candidates.for_each(|((&new, &old), place)| {
                *place = select_unpredictable(improves(new, old), row, *place)
            });
        }
        for (index, ((&new, _), place)) in
            candidates.enumerate().filter(|(_, ((new, old), _))| improves(**new, **old))
        {
            let column = values[index / columns * rows * columns + index % columns..].iter().step_by(columns);
            *place = (self.first_row + column.take_while(|&&x| x != new && !is_nan(x)).count()) as u32;
        }
    }
}
