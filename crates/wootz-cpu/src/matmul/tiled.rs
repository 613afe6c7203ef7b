//! The tiled main loop.
//!
//! A block of the right side stays in the second-level cache while the left side's panels pass by it. A
//! task packs for itself and waits for no other, so threads share nothing but their inputs.

use super::Task;
use super::loader::Loader;
use super::microkernel::{Call, Microkernel, microkernel, widening_pairs};
use super::packing::{Operand, Packing, Panels, line_pitch};
use super::plan::Plan;
use super::sink::Sink;
use super::subnormal::LeastExponent;
use crate::data::MatrixMut;
use crate::runtime::{carve, chunks, scratch_bytes};
use crate::simd::AnySimd;

/// Left panels that are packed together, and whose results go through the epilogue together.
const GROUP: usize = 8;

/// What the tasks of one launch have in common.
pub struct Tiled<'a, 's> {
    simd: AnySimd,
    kernel: Box<dyn Microkernel>,
    /// With pairs, the one for panels that could underflow.
    widening: Option<Box<dyn Microkernel>>,
    sink: &'a Sink<'s>,
    pack: [bool; 2],
    /// The columns and steps of a block.
    block: [usize; 2],
    /// The bytes from one group's packed lines to the next one's; zero if none is needed twice.
    left_stride: usize,
    /// The same for a group's sums.
    sums_stride: usize,
    /// Scratch memory: for the left side, the right side, the sums and the sink.
    parts: [usize; 4],
}

impl<'a, 's> Tiled<'a, 's> {
    /// For a plan of tiles, with its `pack` and `pairs`.
    pub fn new(simd: AnySimd, sink: &'a Sink<'s>, plan: &Plan, pack: [bool; 2], pairs: bool) -> Self {
        let kernel = microkernel(simd, sink.dtype, pairs);
        let (tile, size, [rows, columns, depth]) = (kernel.tile(), sink.dtype.size(), plan.task);
        let block = [plan.block[0], plan.block[1].div_ceil(plan.method.k_per_step())];
        let group = (GROUP * tile.rows).min(rows.next_multiple_of(2 * tile.rows));
        let (groups, column_blocks) = (rows.div_ceil(group), columns.div_ceil(block[0]));

        let left = if pack[0] { group * line_pitch(block[1]) * size } else { 0 };
        let right = if pack[1] { block[0].next_multiple_of(tile.columns()) * block[1] * size } else { 0 };
        let sums = if sink.is_direct() { 0 } else { group * block[0] * size };
        let left_stride = if column_blocks > 1 { left } else { 0 };
        let sums_stride = if depth > plan.block[1] { sums } else { 0 };
        let (left, sums) = (left.max(groups * left_stride), sums.max(groups * column_blocks * sums_stride));
        Tiled {
            simd,
            kernel,
            widening: pairs.then(|| widening_pairs(simd)),
            sink,
            pack,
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
    pub fn run(&self, task: &Task, loaders: [&dyn Loader; 2], scratch: &mut [u8]) {
        let [left_buffer, right_buffer, sums, registers] = carve(scratch, self.parts);
        let [left, right] = self.operands(task, loaders);
        for steps in chunks(task.depth.clone(), self.block[1]) {
            let mut sums_start = 0;
            for columns in chunks(task.columns.clone(), self.block[0]) {
                right.pack(columns.clone(), steps.clone(), right_buffer);
                let right = right.block(columns.clone(), steps.clone(), right_buffer);
                let least = self
                    .widening
                    .is_some()
                    .then(|| LeastExponent::of(self.simd, right.elements(columns.len())));
                for (group, rows) in chunks(task.rows.clone(), GROUP * self.kernel.tile().rows).enumerate() {
                    let left_buffer = &mut left_buffer[group * self.left_stride..];
                    if columns.start == task.columns.start {
                        left.pack(rows.clone(), steps.clone(), left_buffer);
                    }
                    let left = left.block(rows.clone(), steps.clone(), left_buffer);
                    let part =
                        Task { result: task.result, rows, columns: columns.clone(), depth: steps.clone() };
                    self.multiply(task, &part, [&left, &right], least, &mut sums[sums_start..], registers);
                    sums_start += self.sums_stride;
                }
            }
        }
    }

    fn operands<'l>(&self, task: &Task, [left, right]: [&'l dyn Loader; 2]) -> [Operand<'l>; 2] {
        let tile = self.kernel.tile();
        let left_packing = match self.pack[0] {
            false => Packing::InPlace,
            true if left.prefers_lines() => Packing::Lines,
            // Two panels together fill the vectors that copy them.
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
        [left, right]: [&Panels; 2],
        right_exponent: Option<LeastExponent>,
        buffer: &mut [u8],
        registers: &mut [u8],
    ) {
        let (tile, shape) = (self.kernel.tile(), [part.rows.len(), part.columns.len()]);
        let accumulate = part.depth.start > task.depth.start;
        let is_finishing = part.depth.end == task.depth.end && !self.sink.is_direct();
        // SAFETY: tasks are disjoint, and this is a part of ours.
        let (direct, output) =
            unsafe { (self.sink.direct(part), self.sink.destination(part).filter(|_| is_finishing)) };
        let mut sums = direct.unwrap_or_else(|| MatrixMut::new(buffer, self.sink.dtype, shape, shape[1]));
        // Lines that are read in place are looked at panel by panel, as they arrive in cache.
        let is_group_delicate = matches!(left, Panels::Interleaved { .. })
            && right_exponent.is_some_and(|right| {
                right.could_underflow(LeastExponent::of(self.simd, left.elements(shape[0])))
            });

        for rows in chunks(0..shape[0], tile.rows) {
            let next_left =
                if part.rows.start + rows.end < task.rows.end { left.distance(tile.rows) } else { 0 };
            let is_delicate = right_exponent.is_some_and(|right| match left {
                Panels::Cut(_) => right.could_underflow(LeastExponent::of(self.simd, left.get(rows.clone()))),
                Panels::Interleaved { .. } => is_group_delicate,
            });
            let kernel = self.widening.as_ref().filter(|_| is_delicate).unwrap_or(&self.kernel);
            let left = left.get(rows.clone());
            for columns in chunks(0..shape[1], tile.columns()) {
                let right = right.get(columns.start..(columns.end + tile.lanes - 1) & !(tile.lanes - 1));
                let destination = output.map(|output| output.part(rows.clone(), columns.clone()));
                let sums = sums.part_mut(rows.clone(), columns);
                kernel.multiply(&mut Call { left, right, sums, accumulate, next_left, destination });
            }
        }
        if is_finishing {
            // SAFETY: as above.
            unsafe { self.sink.finish(part, buffer, registers) };
        }
    }
}
