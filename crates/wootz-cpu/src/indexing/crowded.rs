//! Buckets of a scatter that get too many updates for one task. Their parts are shared among the threads.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use wootz_kernel::{Memory, Result};

use super::SKIPPED;
use super::combine::WAYS;
use super::grouping::STRIP;
use super::scatter::{BATCH, NO_ENTRY, Scatterer, Updates};
use crate::expr::BLOCK;
use crate::kernels::for_each_unit;
use crate::number::with_number;
use crate::runtime::{carve, chunks, piece, scratch_bytes};

/// The most bins of which there are several sets, which should all stay in the first-level cache.
const FEW_BINS: usize = 1024;
/// The bins of two parts are this many bytes apart at least.
const APART: usize = 128;

/// Some crowded buckets.
pub struct Crowded<'s, 'a> {
    scatterer: &'s Scatterer<'a>,
    /// Each with the first row of its bucket.
    parts: Vec<(usize, Updates<'s>)>,
    /// The rows of each, and which parts it has.
    buckets: Vec<(Range<usize>, Range<usize>)>,
}

impl<'s, 'a> Crowded<'s, 'a> {
    /// From the rows and the updates of each.
    pub fn new(
        scatterer: &'s Scatterer<'a>,
        all: impl IntoIterator<Item = (Range<usize>, Updates<'s>)>,
    ) -> Self {
        let (mut parts, mut buckets, size) = (Vec::new(), Vec::new(), scatterer.grouping.part);
        for (rows, updates) in all {
            let first = parts.len();
            match updates {
                Updates::Positions(all) => {
                    parts.extend(chunks(all, size).map(|some| (rows.start, Updates::Positions(some))))
                }
                Updates::Entries(all) => {
                    parts.extend(all.chunks(size).map(|some| (rows.start, Updates::Entries(some))))
                }
            }
            buckets.push((rows, first..parts.len()));
        }
        Crowded { scatterer, parts, buckets }
    }

    /// Applies their updates.
    pub fn apply(&self) -> Result<()> {
        let Scatterer { launch, output, grouping, .. } = self.scatterer;
        if self.parts.is_empty() {
            return Ok(());
        }
        let Some(identity) = output.combine.identity() else { return self.assign_last() };
        let ways = if output.width == 1 && grouping.span() <= FEW_BINS { WAYS } else { 1 };
        let pitch =
            (ways * grouping.span() * output.width.min(STRIP) * identity.len()).next_multiple_of(APART);
        let mut bins = launch.allocate(self.parts.len() * self.scatterer.strips() * pitch)?;
        let bins = bins.host_bytes_mut().expect("it is in the host's memory");
        launch.for_each_piece(bins, pitch, scratch_bytes(&BATCH), &|task, bins, scratch| {
            with_number!(bits output.working, T => cast_slice_mut(bins).fill(pod_read_unaligned::<T>(identity)));
            self.fill_bins(task, ways, bins, scratch);
        })?;
        self.merge_bins(bins, pitch, identity)
    }

    /// Combines one strip of one part in its first set of bins.
    fn fill_bins(&self, task: usize, ways: usize, bins: &mut [u8], scratch: &mut [u8]) {
        let (scatterer, strips) = (self.scatterer, self.scatterer.strips());
        let ((first_row, updates), strip) = (self.parts[task / strips].clone(), task % strips);
        let (combine, span) = (&scatterer.output.combine, scatterer.grouping.span());
        if ways == 1 {
            let width = scatterer.columns(strip).len();
            let apply = &mut |rows: &[isize], values: &[u8]| combine.apply(bins, width, rows, values);
            return scatterer.read(updates, first_row, strip, scratch, apply);
        }
        scatterer.read(updates, first_row, strip, scratch, &mut |rows, values| {
            combine.apply_in_turns(bins, span, rows, values);
        });
        let bytes = span * scatterer.output.working.size();
        let (first, others) = bins[..ways * bytes].split_at_mut(bytes);
        combine.apply(first, span, &[0; WAYS - 1], others);
    }

    /// Combines the bins of each bucket's parts in order, and applies them.
    fn merge_bins(&self, bins: &[u8], pitch: usize, identity: &[u8]) -> Result<()> {
        let (scatterer, output, strips) = (self.scatterer, &self.scatterer.output, self.scatterer.strips());
        let together = (STRIP / output.width).clamp(1, BLOCK);
        let batches = scatterer.grouping.span().div_ceil(together);
        let merge = |unit: usize, scratch: &mut [u8]| {
            let ((rows, parts), strip) = (&self.buckets[unit / strips / batches], unit % strips);
            let (some, columns) =
                (piece(unit / strips % batches, together, rows.len()), scatterer.columns(strip));
            if some.is_empty() {
                return;
            }
            let [batch, sums] = carve(scratch, scatterer.scratch());
            let ([targets, _, totals, _], bytes) = (carve(batch, BATCH), columns.len() * identity.len());
            let of =
                |part: usize| &bins[(part * strips + strip) * pitch..][some.start * bytes..some.end * bytes];
            let totals = &mut totals[..some.len() * bytes];
            totals.copy_from_slice(of(parts.start));
            for part in parts.start + 1..parts.end {
                output.combine.apply(totals, some.len() * columns.len(), &[0], of(part));
            }
            // A row that nothing reached must keep its bits, even those of a NaN.
            let targets = &mut cast_slice_mut::<_, isize>(targets)[..some.len()];
            with_number!(bits output.working, T => {
                let (totals, identity) = (cast_slice::<_, T>(totals), pod_read_unaligned::<T>(identity));
                for ((target, total), row) in targets.iter_mut().zip(totals.chunks_exact(columns.len())).zip(0..) {
                    *target = if total.iter().all(|&bin| bin == identity) { SKIPPED } else { row };
                }
            });
            let rows = rows.start + some.start..rows.start + some.end;
            // SAFETY: each strip of a batch of rows is one unit's.
            unsafe { output.update(rows, columns, sums, |apply| apply(targets, totals)) };
        };
        let units = self.buckets.len() * batches * strips;
        for_each_unit(scatterer.launch, units, scratch_bytes(&scatterer.scratch()), merge)
    }

    /// Each part finds its last entry for every row. Only the last of those is then applied.
    fn assign_last(&self) -> Result<()> {
        let scatterer @ Scatterer { launch, grouping, .. } = self.scatterer;
        let (pitch, shift) =
            (grouping.span().next_multiple_of(APART / size_of::<u64>()), grouping.payload_bits);
        let mut lasts = launch.allocate(self.parts.len() * pitch * size_of::<u64>())?;
        let lasts = cast_slice_mut::<_, u64>(lasts.host_bytes_mut().expect("it is in the host's memory"));
        launch.for_each_piece(lasts, pitch, scratch_bytes(&BATCH), &|part, lasts, scratch| {
            let ((first_row, updates), mut made) = (self.parts[part].clone(), [0; BLOCK]);
            lasts.fill(NO_ENTRY);
            let mut note = |entries: &[u64]| {
                for &entry in entries.iter().filter(|&&entry| entry != NO_ENTRY) {
                    lasts[(entry >> shift) as usize - first_row] = entry;
                }
            };
            match updates {
                Updates::Entries(entries) => note(entries),
                Updates::Positions(all) => chunks(all, BLOCK).for_each(|positions| {
                    scatterer.make_entries(positions.start, &mut made[..positions.len()], scratch);
                    note(&made[..positions.len()]);
                }),
            }
        })?;
        let strips = scatterer.strips();
        launch.for_each(self.buckets.len() * strips, scratch_bytes(&scatterer.scratch()), &|task, scratch| {
            let (rows, parts) = &self.buckets[task / strips];
            let last = |row| {
                parts.clone().rev().map(|part| lasts[part * pitch + row]).find(|&last| last != NO_ENTRY)
            };
            let entries: Vec<_> = (0..rows.len()).filter_map(last).collect();
            // SAFETY: each strip of a bucket is one task's.
            unsafe { scatterer.apply(rows.clone(), task % strips, Updates::Entries(&entries), scratch) };
        })
    }
}
