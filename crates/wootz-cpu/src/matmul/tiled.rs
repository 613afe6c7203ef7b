//! The tiled main loop.
//!
//! A block of the right side stays in the second-level cache while the left side's panels pass by it. A
//! task packs for itself and waits for no other, so threads share nothing but their inputs.

use wootz_kernel::DType;

use super::Task;
use super::loader::{Loader, Operand, Packing, line_pitch};
use super::microkernel::{Call, Microkernel};
use super::plan::Plan;
use super::sink::Sink;
use crate::data::MatrixMut;
use crate::runtime::{carve, chunks, scratch_bytes};

/// Left panels that are packed together, and whose results go through the epilogue together.
const GROUP: usize = 8;

/// What the tasks of one launch have in common.
pub struct Tiled<'a, 's> {
    kernel: &'a dyn Microkernel,
    sink: &'a Sink<'s>,
    dtype: DType,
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
    /// For a plan in which one step covers `k_per_step` of `k`.
    pub fn new(
        kernel: &'a dyn Microkernel,
        sink: &'a Sink<'s>,
        plan: &Plan,
        pack: [bool; 2],
        k_per_step: usize,
    ) -> Self {
        let (tile, dtype) = (kernel.tile(), sink.dtype);
        let ([rows, columns, depth], block) =
            (plan.task, [plan.block[0], plan.block[1].div_ceil(k_per_step)]);
        let group = (GROUP * tile.rows).min(rows.next_multiple_of(2 * tile.rows));
        let (groups, column_blocks) = (rows.div_ceil(group), columns.div_ceil(block[0]));

        let left = usize::from(pack[0]) * group * line_pitch(block[1]) * dtype.size();
        let right =
            usize::from(pack[1]) * block[0].next_multiple_of(tile.columns()) * block[1] * dtype.size();
        let sums = usize::from(!sink.is_direct()) * group * block[0] * dtype.size();
        let left_stride = if column_blocks > 1 { left } else { 0 };
        let sums_stride = if depth > plan.block[1] { sums } else { 0 };
        let parts = [
            left.max(groups * left_stride),
            right,
            sums.max(groups * column_blocks * sums_stride),
            sink.scratch,
        ];
        Tiled { kernel, sink, dtype, pack, block, left_stride, sums_stride, parts }
    }

    /// The bytes of scratch memory that a task needs.
    pub fn scratch(&self) -> usize {
        scratch_bytes(&self.parts)
    }

    /// Computes a task, whose depth is counted in steps.
    pub fn run(&self, task: &Task, loaders: [&dyn Loader; 2], scratch: &mut [u8]) {
        let (tile, dtype) = (self.kernel.tile(), self.dtype);
        let [left_buffer, right_buffer, sums_buffer, registers] = carve(scratch, self.parts);
        let left_packing = match self.pack[0] {
            false => Packing::None,
            true if loaders[0].prefers_lines() => Packing::Lines,
            true => Packing::Panels(2 * tile.rows),
        };
        let width = tile.columns().min(task.columns.len().next_multiple_of(tile.lanes));
        let right_packing = if self.pack[1] { Packing::Panels(width) } else { Packing::None };

        for steps in chunks(task.depth.clone(), self.block[1]) {
            let mut sums_start = 0;
            for columns in chunks(task.columns.clone(), self.block[0]) {
                let right = Operand {
                    loader: loaders[1],
                    packing: right_packing,
                    dtype,
                    lines: columns.clone(),
                    steps: steps.clone(),
                };
                right.pack(right_buffer);
                for (group, rows) in chunks(task.rows.clone(), GROUP * tile.rows).enumerate() {
                    let left = Operand {
                        loader: loaders[0],
                        packing: left_packing,
                        dtype,
                        lines: rows.clone(),
                        steps: steps.clone(),
                    };
                    let left_buffer = &mut left_buffer[group * self.left_stride..];
                    if columns.start == task.columns.start {
                        left.pack(left_buffer);
                    }
                    let (sums_buffer, shape) = (&mut sums_buffer[sums_start..], [rows.len(), columns.len()]);
                    sums_start += self.sums_stride;
                    let part = Task { rows, columns: columns.clone(), ..task.clone() };
                    // SAFETY: tasks are disjoint, and this is a part of ours.
                    let direct = unsafe { self.sink.direct(&part) };
                    let is_finishing = steps.end == task.depth.end && direct.is_none();
                    // SAFETY: as above.
                    let destination = unsafe { self.sink.destination(&part) }.filter(|_| is_finishing);
                    let mut sums =
                        direct.unwrap_or_else(|| MatrixMut::new(sums_buffer, dtype, shape, shape[1]));

                    for rows in chunks(0..shape[0], tile.rows) {
                        let is_last = part.rows.start + rows.end == task.rows.end;
                        let next_left = if is_last { 0 } else { left.panel_stride(tile.rows) };
                        let left = left.panel(left_buffer, rows.clone());
                        for columns in chunks(0..shape[1], width) {
                            let padded = columns.start..(columns.end + tile.lanes - 1) & !(tile.lanes - 1);
                            let destination =
                                destination.map(|whole| whole.part(rows.clone(), columns.clone()));
                            let (right, sums) =
                                (right.panel(right_buffer, padded), sums.part_mut(rows.clone(), columns));
                            let accumulate = steps.start > task.depth.start;
                            self.kernel.multiply(&mut Call {
                                left,
                                right,
                                sums,
                                accumulate,
                                next_left,
                                destination,
                            });
                        }
                    }
                    if is_finishing {
                        // SAFETY: as above.
                        unsafe { self.sink.finish(&part, sums_buffer, registers) };
                    }
                }
            }
        }
    }
}
