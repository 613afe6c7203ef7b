//! Plans for scan.cuh. They look at the extents alone, which fixes the order of combining.

use std::fmt;

use smallvec::smallvec;
use wootz_kernel::{DType, Formula, Layout, Result, Scan, ScanOp, View};

use super::formula::{Bound, Signature};
use super::render::type_name;
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

const THREADS: usize = 128;
/// Two more launches pay once they save each thread this many steps.
const SPLIT_STEPS: usize = 256;

#[derive(Clone, Copy)]
pub struct ScanPlan {
    lanes: usize,
    segment_length: usize,
    segments: usize,
}

impl Job for &Scan {
    type Plan = ScanPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<ScanPlan> {
        let [outer, length, inner] = self.extents();
        let lanes = if inner == 1 && length > 8 { 32 } else { 1 };
        let whole = ScanPlan { lanes, segment_length: length, segments: 1 };
        let (steps, spare) = (length / lanes, gpu.sms * 2048 / (outer * inner * lanes));
        if steps <= SPLIT_STEPS || spare < 3 {
            return smallvec![whole];
        }
        let segment_length = length.div_ceil(spare.min(steps / 16)).next_multiple_of(4 * lanes);
        smallvec![ScanPlan { lanes, segment_length, segments: length.div_ceil(segment_length) }, whole]
    }

    fn enqueue(self, plan: &ScanPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let ([outer, length, inner], formula) = (self.extents(), Formula::copy_of(self.input.clone()));
        let (jobs, source) =
            (outer * plan.segments * inner, Bound::source(&formula, &self.input.layout.shape));
        let variant = ScanVariant {
            op: self.op,
            dtype: self.input.dtype,
            formula: source.signature(1),
            lanes: plan.lanes,
        };
        let launch = |queue: &mut dyn Queue, output_carries_totals: [Option<&View>; 3]| {
            let mut args = Args::default();
            source.write(&mut args, queue);
            for view in output_carries_totals {
                args.pointer(view.map_or(0, |view| queue.start_of(view)));
            }
            args.wide(jobs).wide(length).wide(plan.segment_length).divisor(inner).divisor(plan.segments);
            args.narrow(self.reverse.into()).narrow(self.inclusive.into());
            queue.launch(&variant, Grid::new(jobs.div_ceil(THREADS / plan.lanes), THREADS), &mut args)
        };
        if plan.segments == 1 {
            return launch(queue, [Some(&self.output), None, None]);
        }

        let (dtype, layout) =
            (self.input.dtype.widened(), Layout::contiguous(&[outer, plan.segments, inner]));
        let input = View { buffer: queue.scratch(jobs * dtype.size())?, dtype, layout };
        let output = View { buffer: queue.scratch(jobs * dtype.size())?, ..input.clone() };
        let of_totals = Scan { op: self.op, input, axis: 1, reverse: false, inclusive: false, output };
        launch(queue, [None, None, Some(&of_totals.input)])?;
        of_totals.run(0, gpu, queue)?;
        launch(queue, [Some(&self.output), Some(&of_totals.output), None])
    }
}

impl fmt::Display for ScanPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let worker = if self.lanes == 1 { "thread" } else { "warp" };
        match self.segments {
            1 => write!(f, "a {worker} for each line"),
            segments => write!(f, "a {worker} for each of a line's {segments} segments"),
        }
    }
}

#[derive(Hash)]
struct ScanVariant<'a> {
    op: ScanOp,
    dtype: DType,
    formula: Signature<'a>,
    lanes: usize,
}

impl Variant for ScanVariant<'_> {
    const NAME: &'static str = "scan";
    const HEADER: &'static str = "scan.cuh";

    fn source(&self) -> String {
        let op = match self.op {
            ScanOp::Sum => "Add",
            ScanOp::Prod => "Mul",
            ScanOp::Max => "Max",
            ScanOp::Min => "Min",
            ScanOp::LogAddExp => "LogAddExp",
        };
        let (formula, element) = (self.formula.render(), type_name(self.dtype));
        format!("{formula}using Kernel = Scan<op::{op}, {element}, Formula, {}>;", self.lanes)
    }
}
