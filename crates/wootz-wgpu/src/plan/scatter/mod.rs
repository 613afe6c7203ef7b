//! Plans for `kernels/scatter/`. Each element of the output has one owner, so no value passes through an atomic.
//!
//! The choice of a plan looks at sizes alone, as strides and alignment must not change the order of a sum.

mod rows;

use std::{fmt, iter};

use wootz_kernel::{DType, Layout, Result, Scatter, ScatterOp, View};

use self::rows::{Rows, THREADS};
use super::sort::Radix;
use super::{Job, map};
use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

static SEARCH: File = wgsl!("scatter/search");
static CLAIM: File = wgsl!("scatter/claim");
static WINNERS: File = wgsl!("scatter/winners");
static RUNS: File = wgsl!("scatter/runs");

/// Beyond so many positions, one thread's search outlasts the dispatches of a sort. This and the next are estimates.
const MOST_SEARCHED: usize = 512;
/// The pairs of positions, times columns, that a multiprocessor compares meanwhile.
const COMPARED_BY_A_CORE: usize = 1 << 21;
/// A table of claims that is larger than the updates is still worth its memory up to this size.
const SMALL_TABLE_BYTES: usize = 16 << 20;
/// A block of a run has 2⁵ smaller ones.
const FAN_BITS: usize = 5;
const FAN: usize = 1 << FAN_BITS;

#[derive(Clone, Copy)]
pub enum ScatterPlan {
    Search,
    Claims,
    Runs,
}

/// A part of a run for each block but the first.
fn parts_shape(scatter: &Scatter) -> [usize; 2] {
    [(scatter.rows.size() - 1) / FAN, scatter.extents()[1]]
}

/// The size of the largest scratch buffer of the plan that every scatter has.
pub fn needed_scratch(scatter: &Scatter) -> usize {
    let [blocks, length] = parts_shape(scatter);
    (blocks * length * scatter.output.dtype.size().max(4)).max(4 * scatter.rows.size())
}

impl Job for Scatter {
    type Plan = ScatterPlan;

    fn plans(&self, gpu: &Gpu) -> Vec<ScatterPlan> {
        let (positions, size, table_bytes) =
            (self.rows.size(), self.updates.layout.size(), 4 * self.extents()[0]);
        let is_table_small = table_bytes <= SMALL_TABLE_BYTES.max(16 * size).min(gpu.binding_bytes);
        let mut plans =
            Vec::from_iter((self.op == ScatterOp::Set && is_table_small).then_some(ScatterPlan::Claims));
        plans.push(ScatterPlan::Runs);
        if positions <= MOST_SEARCHED {
            let is_best = positions * size <= COMPARED_BY_A_CORE * gpu.cores;
            plans.insert(if is_best { 0 } else { plans.len() }, ScatterPlan::Search);
        }
        plans
    }

    fn enqueue(&self, plan: &ScatterPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let targets = rows::find_targets(self, queue)?;
        let (rows, positions) = (Rows::new(self), self.rows.size());
        // All scratch memory comes first, so that running out of it leaves the output as it was.
        let copy_source = |queue: &mut dyn Queue| {
            let layout =
                Layout { offset: self.output.layout.offset, ..Layout::contiguous(&self.source.layout.shape) };
            if self.is_in_place() {
                Ok(())
            } else {
                map::copy(&self.source, &self.output.with_layout(layout), gpu, queue)
            }
        };
        match plan {
            ScatterPlan::Search => {
                copy_source(queue)?;
                queue.dispatch(&mut rows.shader(&SEARCH, &targets), rows.groups(positions))
            }
            ScatterPlan::Claims => {
                let claims = claim(&targets, self.extents()[0], queue)?;
                copy_source(queue)?;
                queue.dispatch(
                    rows.shader(&WINNERS, &targets).read("claims", &claims, 1),
                    rows.groups(positions),
                )
            }
            ScatterPlan::Runs => {
                let mut sorted = Radix::new(targets, gpu, queue)?;
                sorted.sort(self.extents()[0].ilog2() as usize + 1, queue)?;
                let parts = queue.scratch(rows.total_dtype(), &parts_shape(self))?;
                copy_source(queue)?;
                fold_runs(self, &rows, &sorted, &parts, queue)
            }
        }
    }
}

/// The last position that targets each of so many rows.
fn claim(targets: &View, rows: usize, queue: &mut dyn Queue) -> Result<View> {
    let (claims, positions) = (queue.scratch(DType::U32, &[rows])?, targets.layout.size());
    for is_first in [true, false] {
        let mut shader = Shader::new(&CLAIM, THREADS);
        shader.read("targets", targets, 1).atomics("claims", &claims);
        shader.arg("positions", positions).arg("rows", rows).arg("is_first", usize::from(is_first));
        queue.dispatch(&mut shader, positions.div_ceil(THREADS))?;
    }
    Ok(claims)
}

fn fold_runs(
    scatter: &Scatter,
    rows: &Rows,
    sorted: &Radix,
    parts: &View,
    queue: &mut dyn Queue,
) -> Result<()> {
    let positions = scatter.rows.size();
    // About one run for each thread, if the targets are spread evenly.
    let share = (positions / scatter.extents()[0]).clamp(1, FAN);
    let blocks =
        iter::successors(Some(FAN), |block| Some(block * FAN)).take_while(|&block| block < positions);
    let levels = blocks.map(|block| (block, (positions - 1) / block));
    levels.chain([(0, positions.div_ceil(share))]).try_for_each(|(block, items)| {
        let mut shader = rows.shader(&RUNS, &sorted.keys);
        shader.read("order", &sorted.places, 1).write("parts", parts, rows.width);
        shader.constant("FAN_BITS", FAN_BITS).arg("block", block).arg("share", share);
        queue.dispatch(&mut shader, rows.groups(items))
    })
}

impl fmt::Display for ScatterPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Search => "a search for equal targets",
            Self::Claims => "a table of the last position for each target",
            Self::Runs => "sorted by target, and folded in runs",
        })
    }
}
