//! Scattering rows, without atomics and in a fixed order.
//!
//! A stable radix sort groups the updates by their bucket of target rows, and one task applies those of a bucket in
//! order. A crowded bucket is cut into parts instead, each with private bins, which are then merged in order. A
//! histogram is the case of one bucket, and needs no sort.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;
use wootz_kernel::{DType, Memory, Result, Scatter};

use super::crowded::Crowded;
use super::grouping::{Grouping, STRIP};
use super::rows::Rows;
use super::target::Output;
use super::{Resolver, SKIPPED, radix};
use crate::data::{Array, Block, Walk};
use crate::expr::{BLOCK, cast};
use crate::kernels::for_each_unit;
use crate::number::with_number;
use crate::runtime::{Launch, carve, chunks, piece, scratch_bytes};

/// In place of an entry: an update that is skipped, or a row that has none.
pub const NO_ENTRY: u64 = u64::MAX;
/// The scratch memory for a batch of updates: their rows, their offsets, their values, and those widened.
pub const BATCH: [usize; 4] = [8 * BLOCK, 8 * BLOCK, 8 * STRIP, 4 * STRIP];
/// The elements of the source that are copied at a time.
const COPIED: usize = 32 * BLOCK;
/// The scalars in a batch of a scatter that [streams](Scatterer::streams). On AMD Zen 5, a whole block gains nothing.
const STREAMED: usize = 256;

/// Some of the updates of one bucket, in order.
#[derive(Clone)]
pub enum Updates<'e> {
    /// If there is only one bucket.
    Positions(Range<usize>),
    /// From the sorted entries.
    Entries(&'e [u64]),
}

/// A running scatter.
pub struct Scatterer<'a> {
    /// Its threads and memory.
    pub launch: &'a Launch<'a>,
    resolver: Resolver<'a>,
    /// The updates in order, and as rows, which start at the offsets of `starts`.
    updates: Array<'a>,
    update_rows: Rows,
    starts: Walk,
    /// What is updated.
    pub output: Output<'a>,
    /// How it is cut up.
    pub grouping: Grouping,
}

/// Runs a [`Scatter`].
pub fn scatter(launch: &Launch, scatter: &Scatter) -> Result<()> {
    let rank = scatter.rows.rank();
    let resolver = Resolver::new(launch, Walk::new(&scatter.rows, 0..rank), &scatter.indices);
    let output = Output::new(launch, scatter);
    let scatterer = Scatterer {
        launch,
        grouping: Grouping::new(scatter, resolver.positions(), output.widens(), launch.threads)?,
        resolver: resolver.starting_at(scatter.rows.offset),
        updates: Array::new(launch, &scatter.updates),
        update_rows: Rows::new(launch, &scatter.updates, rank),
        starts: Walk::new(&scatter.updates.layout, 0..rank),
        output,
    };
    if !scatter.is_in_place() {
        let (source, output) = (Array::new(launch, &scatter.source), Array::new(launch, &scatter.output));
        let size = output.walk().size();
        for_each_unit(launch, size.div_ceil(COPIED), 0, |unit, _| {
            let elements = piece(unit, COPIED, size);
            // SAFETY: each unit is one task's.
            let into = unsafe { output.claim(elements.clone()) };
            source.copy_out(launch.simd, Block::run(elements), source.dtype(), into);
        })?;
    }
    if scatterer.grouping.bucket_bits().is_empty() {
        scatterer.one_bucket()
    } else {
        scatterer.many_buckets()
    }?;
    scatterer.resolver.verdict()
}

impl Scatterer<'_> {
    /// The strips of a row.
    pub fn strips(&self) -> usize {
        self.output.width.div_ceil(STRIP)
    }

    /// The columns of a strip.
    pub fn columns(&self, strip: usize) -> Range<usize> {
        piece(strip, STRIP, self.output.width)
    }

    /// The scratch memory of [`Self::apply`]: for a batch, and for the output.
    pub fn scratch(&self) -> [usize; 2] {
        [scratch_bytes(&BATCH), self.output.scratch(self.grouping.span())]
    }

    /// Whether scalars come from beyond the second-level cache, and go beyond the first. A little is then fetched
    /// ahead with each short batch, so that memory is read while the last batch's stores are under way.
    fn streams(&self) -> bool {
        self.output.width == 1 && self.resolver.positions() >= 1 << 19 && self.grouping.height >= 1 << 14
    }

    fn one_bucket(&self) -> Result<()> {
        let (rows, count) = (0..self.grouping.height, self.resolver.positions());
        if count > self.grouping.part {
            return Crowded::new(self, [(rows, Updates::Positions(0..count))]).apply();
        }
        self.launch.for_each(self.strips(), scratch_bytes(&self.scratch()), &|strip, scratch| {
            // SAFETY: each strip is one task's.
            unsafe { self.apply(rows.clone(), strip, Updates::Positions(0..count), scratch) };
        })
    }

    fn many_buckets(&self) -> Result<()> {
        let (launch, grouping, count) = (self.launch, &self.grouping, self.resolver.positions());
        let mut memory = launch.allocate(count.saturating_mul(2 * size_of::<u64>()))?;
        let memory = cast_slice_mut::<_, u64>(memory.host_bytes_mut().expect("it is in the host's memory"));
        let (mut entries, spare) = memory.split_at_mut(count);
        launch.for_each_chunk(entries, scratch_bytes(&BATCH), &|first, entries, scratch| {
            self.make_entries(first, entries, scratch);
        })?;
        if self.resolver.has_skipped() {
            let mut kept = 0;
            for at in 0..count {
                entries[kept] = entries[at];
                kept += usize::from(entries[at] != NO_ENTRY);
            }
            entries = &mut entries[..kept];
        }
        let count = entries.len();
        let entries = &*radix::sort(Some(launch), entries, &mut spare[..count], grouping.bucket_bits())?;

        // A task takes the buckets that start in its piece of the entries.
        let size = count.div_ceil(16 * launch.threads).max(1);
        let pieces = count.div_ceil(size);
        // Running out of memory must come before the first write, or a second try would repeat updates.
        let uncrowded = launch.prepare(pieces * self.strips(), scratch_bytes(&self.scratch()))?;
        let crowded = grouping.crowded_buckets(entries).into_iter();
        let crowded =
            crowded.map(|all| (grouping.rows_around(entries[all.start]), Updates::Entries(&entries[all])));
        Crowded::new(self, crowded).apply()?;
        uncrowded.run(&|task, scratch| {
            let Range { start, end } = piece(task % pieces, size, count);
            let mut at = if start == 0 { 0 } else { grouping.bucket_end(entries, start - 1) };
            while at < end {
                let bucket = &entries[at..grouping.bucket_end(entries, at)];
                if bucket.len() <= grouping.part {
                    let rows = grouping.rows_around(bucket[0]);
                    // SAFETY: each strip of a bucket is one task's.
                    unsafe { self.apply(rows, task / pieces, Updates::Entries(bucket), scratch) };
                }
                at += bucket.len();
            }
        });
        Ok(())
    }

    /// Makes the entries of the positions from `first` on.
    pub fn make_entries(&self, first: usize, entries: &mut [u64], scratch: &mut [u8]) {
        let ([rows, spare, ..], dtype) = (carve(scratch, BATCH), self.updates.dtype());
        let shift = self.grouping.payload_bits;
        let entry = |row: isize, payload: u64| {
            if row == SKIPPED { NO_ENTRY } else { (row as u64) << shift | payload }
        };
        for (positions, entries) in chunks(first..first + entries.len(), BLOCK).zip(entries.chunks_mut(BLOCK))
        {
            let slots = entries.iter_mut().zip(self.resolver.resolve(positions.clone(), spare, rows));
            if self.grouping.carries_values {
                let values = self.updates.read(self.launch.simd, Block::run(positions), dtype, spare);
                with_number!(bits dtype, T => for ((slot, &row), value) in slots.zip(cast_slice::<_, T>(values)) {
                    *slot = entry(row, value.as_());
                });
            } else {
                slots.zip(positions).for_each(|((slot, &row), position)| *slot = entry(row, position as u64));
            }
        }
    }

    /// Applies the updates of the bucket of `rows`, in order.
    ///
    /// # Safety
    ///
    /// Nothing else uses this strip of those rows meanwhile.
    pub unsafe fn apply(&self, rows: Range<usize>, strip: usize, updates: Updates, scratch: &mut [u8]) {
        let ([batch, sums], first) = (carve(scratch, self.scratch()), rows.start);
        // SAFETY: the caller's promise.
        unsafe {
            self.output.update(rows, self.columns(strip), sums, |apply| {
                self.read(updates, first, strip, batch, apply)
            });
        }
    }

    /// Passes on a strip of updates in batches: their rows, counted from `first_row`, and their values.
    pub fn read(
        &self,
        updates: Updates,
        first_row: usize,
        strip: usize,
        scratch: &mut [u8],
        visit: &mut dyn FnMut(&[isize], &[u8]),
    ) {
        let ([rows, offsets, values, widened], columns) = (carve(scratch, BATCH), self.columns(strip));
        let (simd, dtype, working) = (self.launch.simd, self.updates.dtype(), self.output.working);
        let together = STRIP / columns.len();
        let mut visit = |rows: &[isize], values: &[u8]| {
            if dtype == working {
                return visit(rows, values);
            }
            let widened = &mut widened[..2 * values.len()];
            cast(simd, [dtype, DType::F32], values, widened);
            visit(rows, widened);
        };
        let entries = match updates {
            Updates::Entries(entries) => entries,
            Updates::Positions(all) => {
                let streams = self.streams();
                for positions in chunks(all, if streams { STREAMED } else { together.min(BLOCK) }) {
                    if streams {
                        let later = positions.start + BLOCK..positions.end + BLOCK;
                        self.resolver.prefetch(later.clone());
                        self.updates.prefetch(later);
                    }
                    let rows = self.resolver.resolve(positions.clone(), offsets, rows);
                    let block = Block::of(positions, columns.clone(), self.output.width);
                    visit(rows, self.updates.read(simd, block, dtype, values));
                }
                return;
            }
        };
        let (shift, bytes) = (self.grouping.payload_bits, columns.len() * dtype.size());
        for entries in entries.chunks(BLOCK) {
            let rows = &mut cast_slice_mut::<_, isize>(rows)[..entries.len()];
            rows.iter_mut()
                .zip(entries)
                .for_each(|(row, entry)| *row = (entry >> shift) as isize - first_row as isize);
            if self.grouping.carries_values {
                with_number!(bits dtype, T => for (value, entry) in cast_slice_mut::<_, T>(values).iter_mut().zip(entries) {
                    *value = entry.as_();
                });
                visit(rows, &values[..entries.len() * bytes]);
                continue;
            }
            let offsets = &mut cast_slice_mut::<_, isize>(offsets)[..entries.len()];
            for (offset, entry) in offsets.iter_mut().zip(entries) {
                *offset = self.starts.offset((entry & ((1 << shift) - 1)) as usize);
            }
            for some in chunks(0..entries.len(), together) {
                let values = &mut values[..some.len() * bytes];
                // SAFETY: the offsets are those of rows of the updates, which are an input.
                unsafe { self.update_rows.read(&offsets[some.start..], columns.clone(), values) };
                visit(&rows[some], values);
            }
        }
    }
}
