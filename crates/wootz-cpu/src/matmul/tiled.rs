//! The tiled main loop.
//!
//! A block of the right side stays in the second-level cache while the left side's panels pass by it. A
//! task packs for itself and waits for no other, so threads share nothing but their inputs.
//!
//! With masks, a group of left panels is one block tall and a tile lies within one block, so each call of the
//! microkernel has one set of live steps. Only steps that some call takes are packed.

use std::ops::Range;

use smallvec::SmallVec;

use super::Task;
use super::live::{Live, alike};
use super::loader::Loader;
use super::microkernel::{Call, Microkernel, Share, Tile, Update, microkernel, widening_pairs};
use super::packing::{Operand, Packing, Panels, line_pitch};
use super::plan::Plan;
use super::sink::Sink;
use super::sparse::Pattern;
use super::subnormal::LeastExponent;
use crate::data::MatrixMut;
use crate::runtime::{carve, chunks, scratch_bytes};
use crate::simd::{AnySimd, fence_streams};

/// Left panels that are packed together, and whose results go through the epilogue together.
const GROUP: usize = 8;

/// A group of the left side and a block of the right, ready to be multiplied.
struct Blocks<'b> {
    panels: [&'b Panels<'b>; 2],
    /// The steps that take part, for each set of columns that are alike.
    lives: &'b [Live],
    /// With pairs, that of the right side.
    right_exponent: Option<LeastExponent>,
}

/// What the tasks of one launch have in common.
pub struct Tiled<'a, 's> {
    simd: AnySimd,
    kernel: Box<dyn Microkernel>,
    /// With pairs, the one for panels that could underflow.
    widening: Option<Box<dyn Microkernel>>,
    sink: &'a Sink<'s>,
    tile: Tile,
    /// The rows of a group.
    group: usize,
    /// The columns that have the same live steps: a power of two.
    alike: usize,
    pack: [bool; 2],
    /// How the first block of `k` gets into the sums.
    first_update: Update,
    /// The columns and steps of a block.
    block: [usize; 2],
    /// The bytes from one group's packed lines to the next one's; zero if none is needed twice.
    left_stride: usize,
    /// The bytes of a group's sums for each column; zero if none is needed twice.
    sums_stride: usize,
    /// Scratch memory: for the left side, the right side, the sums and the sink.
    parts: [usize; 4],
}

impl<'a, 's> Tiled<'a, 's> {
    /// For a plan of tiles, with its `pack` and `pairs`, and masks of this block if there are any.
    pub fn new(
        simd: AnySimd,
        sink: &'a Sink<'s>,
        plan: &Plan,
        pack: [bool; 2],
        pairs: bool,
        mask_block: Option<usize>,
    ) -> Self {
        let kernel = microkernel(simd, sink.dtype, pairs);
        let tile = if mask_block.is_some() { kernel.tile().within_blocks() } else { kernel.tile() };
        let (size, [rows, columns, depth]) = (sink.dtype.size(), plan.task);
        let block = [plan.block[0], plan.block[1].div_ceil(plan.method.k_per_step())];
        let group = mask_block.unwrap_or(GROUP * tile.rows);
        let (groups, height) = (rows.div_ceil(group), group.min(rows).next_multiple_of(2 * tile.rows));

        let left = if pack[0] { height * line_pitch(block[1]) * size } else { 0 };
        let right = if pack[1] { block[0].next_multiple_of(tile.columns()) * block[1] * size } else { 0 };
        let sums = if sink.is_direct() { 0 } else { height * size };
        let left_stride = if columns > mask_block.unwrap_or(block[0]) { left } else { 0 };
        let sums_stride = if depth > plan.block[1] { sums } else { 0 };
        let (left, sums) =
            (left.max(groups * left_stride), (sums * block[0]).max(groups * columns * sums_stride));
        // Sums that a mask may scale, or that a further block adds to, are read again.
        let streams = plan.streams && sink.is_direct() && mask_block.is_none() && depth <= plan.block[1];
        Tiled {
            simd,
            kernel,
            widening: pairs.then(|| widening_pairs(simd)),
            sink,
            tile,
            group,
            alike: mask_block.unwrap_or(1 << (usize::BITS - 2)),
            pack,
            first_update: if streams { Update::Stream } else { Update::Set },
            block,
            left_stride,
            sums_stride,
            parts: [left, right, sums, sink.scratch],
        }
    }

    /// The bytes of scratch memory that a task needs.
    pub fn scratch(&self) -> usize {
        scratch_bytes(&self.parts)
    }

    /// Computes a task, whose depth is counted in steps.
    pub fn run(&self, task: &Task, loaders: [&dyn Loader; 2], pattern: Option<Pattern>, scratch: &mut [u8]) {
        let [left_buffer, right_buffer, sums, registers] = carve(scratch, self.parts);
        let [left, right] = self.operands(task, loaders);
        let width = pattern.map_or(self.block[0], |pattern| pattern.width(task, self.block));
        for steps in chunks(task.depth.clone(), self.block[1]) {
            let live = |rows, columns| {
                pattern.map_or(Live::ALL, |pattern| pattern.live(rows, columns, steps.clone()))
            };
            let mut sums_start = 0;
            for columns in chunks(task.columns.clone(), width) {
                let needed = |columns| live(task.rows.clone(), columns);
                let right_exponent =
                    self.pack_right(&right, columns.clone(), steps.clone(), needed, right_buffer);
                let right = right.block(columns.clone(), steps.clone(), right_buffer);
                for (group, rows) in chunks(task.rows.clone(), self.group).enumerate() {
                    let left_buffer = &mut left_buffer[group * self.left_stride..];
                    if self.pack[0] && columns.start == task.columns.start {
                        left.pack(
                            rows.clone(),
                            steps.clone(),
                            live(rows.clone(), task.columns.clone()),
                            left_buffer,
                        );
                    }
                    let left = left.block(rows.clone(), steps.clone(), left_buffer);
                    let mut lives = SmallVec::<[_; 16]>::new();
                    chunks(columns.clone(), self.alike)
                        .for_each(|columns| lives.push(live(rows.clone(), columns)));
                    let blocks = Blocks { panels: [&left, &right], lives: &lives, right_exponent };
                    let part =
                        Task { result: task.result, rows, columns: columns.clone(), depth: steps.clone() };
                    self.multiply(task, &part, &blocks, pattern, &mut sums[sums_start..], registers);
                    sums_start += self.sums_stride * columns.len();
                }
            }
        }
        if self.first_update == Update::Stream {
            fence_streams();
        }
    }

    /// Packs the steps that each column of a block needs. With pairs, it finds their least exponent.
    fn pack_right(
        &self,
        right: &Operand,
        columns: Range<usize>,
        steps: Range<usize>,
        needed: impl Fn(Range<usize>) -> Live,
        buffer: &mut [u8],
    ) -> Option<LeastExponent> {
        let mut least = self.widening.is_some().then_some(LeastExponent::NONE);
        for (some, live) in alike(columns.clone(), self.alike, needed).take_while(|_| self.pack[1]) {
            let buffer = &mut buffer[(some.start - columns.start) * steps.len() * self.sink.dtype.size()..];
            right.pack(some.clone(), steps.clone(), live, buffer);
            least = least.map(|least| {
                let panels = right.block(some.clone(), steps.clone(), buffer);
                least.min(panels.least_exponent(self.simd, 0..some.len(), live))
            });
        }
        least
    }

    fn operands<'l>(&self, task: &Task, [left, right]: [&'l dyn Loader; 2]) -> [Operand<'l>; 2] {
        let tile = self.tile;
        let left_packing = match self.pack[0] {
            false => Packing::InPlace,
            true if left.prefers_lines() || !tile.can_interleave() => Packing::Lines,
            true => Packing::Interleaved(2 * tile.rows),
        };
        let width = tile.columns().min(task.columns.len().next_multiple_of(tile.lanes));
        let right_packing = if self.pack[1] { Packing::Interleaved(width) } else { Packing::InPlace };
        [(left, left_packing), (right, right_packing)].map(|(loader, packing)| Operand {
            loader,
            packing,
            dtype: self.sink.dtype,
        })
    }

    /// Adds the product of two blocks to a part of `task`. Its sums are in `buffer` unless the sink is direct.
    fn multiply(
        &self,
        task: &Task,
        part: &Task,
        &Blocks { panels: [left, right], lives, right_exponent }: &Blocks,
        pattern: Option<Pattern>,
        buffer: &mut [u8],
        registers: &mut [u8],
    ) {
        let (tile, shape) = (self.tile, [part.rows.len(), part.columns.len()]);
        let accumulate = part.depth.start > task.depth.start;
        let update = if accumulate { Update::Add } else { self.first_update };
        let is_finishing = part.depth.end == task.depth.end && !self.sink.is_direct();
        // SAFETY: tasks are disjoint, and this is a part of ours.
        let (direct, output) =
            unsafe { (self.sink.direct(part), self.sink.destination(part).filter(|_| is_finishing)) };
        let mut sums = direct.unwrap_or_else(|| MatrixMut::new(buffer, self.sink.dtype, shape, shape[1]));
        let any = Live { bits: lives.iter().fold(0, |bits, live| bits | live.bits), ..lives[0] };
        let could_underflow = |rows| {
            right_exponent
                .is_some_and(|right| right.could_underflow(left.least_exponent(self.simd, rows, any)))
        };
        // Lines that are read in place are looked at panel by panel, as they arrive in cache.
        let is_group_delicate = matches!(left, Panels::Interleaved { .. }) && could_underflow(0..shape[0]);

        let mut right_panels = SmallVec::<[_; 16]>::new(); // `collect` would copy all of its room
        for columns in chunks(0..shape[1], tile.columns()) {
            let live = lives[columns.start >> self.alike.ilog2()];
            if !(accumulate && live.is_empty()) {
                let panel = right.get(columns.start..columns.end.next_multiple_of(tile.lanes));
                right_panels.push((panel, live, columns));
            }
        }
        for rows in chunks(0..shape[0], tile.rows) {
            let next_offset = (part.rows.start + rows.end < task.rows.end).then(|| left.distance(tile.rows));
            let is_delicate =
                is_group_delicate || (matches!(left, Panels::Cut(_)) && could_underflow(rows.clone()));
            let kernel = self.widening.as_ref().filter(|_| is_delicate).unwrap_or(&self.kernel);
            let left = left.get(rows.clone());
            for (index, &(right, live, ref columns)) in right_panels.iter().enumerate() {
                // Under masks, calls differ in their steps, so each fetches its own.
                let (index, count) = if pattern.is_some() { (0, 1) } else { (index, right_panels.len()) };
                let next_left = next_offset.map(|offset| Share { offset, index, count });
                let destination =
                    output.map(|output| output.part(rows.clone(), columns.clone()).row_starts());
                let sums = sums.part_mut(rows.clone(), columns.clone());
                // SAFETY: sums are streamed only if nothing reads them before the task's fence.
                unsafe {
                    kernel.multiply(&mut Call { left, right, live, sums, update, next_left, destination })
                };
            }
        }
        if let Some(pattern) = pattern.filter(|_| part.depth.end == task.depth.end) {
            pattern.scale_sums(self.simd, part, sums);
        }
        if is_finishing {
            // SAFETY: as above.
            unsafe { self.sink.finish(part, buffer, registers) };
        }
    }
}
