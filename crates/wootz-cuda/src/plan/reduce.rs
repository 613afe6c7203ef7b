//! Plans for reduce.cuh. They look at the dtype and the extents alone, which fixes the order of combining.

use std::fmt;

use smallvec::smallvec;
use wootz_kernel::{DType, Reduce, ReduceOp, Result};

use super::formula::{Bound, Signature};
use super::render::type_name;
use super::space::vector_width;
use super::team::Team;
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

const THREADS: usize = 256;
/// A second launch pays once it saves each thread this many reads.
const SPLIT_STEPS: usize = 16;

#[derive(Clone, Copy)]
pub struct ReducePlan {
    group: usize,
    team: Team,
    segment_length: usize,
    segments: usize,
}

impl ReducePlan {
    fn new([outer, length, inner]: [usize; 3], group: usize, may_split: bool, gpu: &Gpu) -> ReducePlan {
        let step = if inner == 1 { group } else { 1 };
        let (steps, across, resident) = (length / step, inner.div_ceil(group), gpu.sms * 2048);
        let wanted = steps.div_ceil(4).next_power_of_two();
        let team = if inner == 1 {
            Team::adjacent(wanted.min(THREADS))
        } else {
            // Eight neighbouring threads read a whole cache line, and teams only make up for too few outputs.
            let most = THREADS / across.next_power_of_two().min(8);
            let size = wanted.min(most).min(resident.div_ceil(outer * across).next_power_of_two());
            Team { size, spacing: THREADS / size }
        };
        let each = steps / team.size;
        let spare = resident / (outer * across * team.size);
        let segments = if may_split && each > SPLIT_STEPS { spare.clamp(1, each / 8) } else { 1 };
        let segment_length = steps.div_ceil(segments) * step;
        ReducePlan { group, team, segment_length, segments: length.div_ceil(segment_length) }
    }

    /// Writes the arguments that follow the source.
    fn write(&self, [outer, length, inner]: [usize; 3], output: u64, args: &mut Args) -> Grid {
        let across = inner.div_ceil(self.group);
        let jobs = outer * self.segments * across;
        args.pointer(output).wide(jobs).wide(length).wide(self.segment_length);
        self.team.write(args.divisor(across).divisor(self.segments));
        Grid::new(self.team.blocks(jobs, THREADS), THREADS)
    }
}

impl Job for &Reduce {
    type Plan = ReducePlan;

    fn plans(&self, gpu: &Gpu) -> Plans<ReducePlan> {
        let (extents @ [_, length, inner], width) = (self.extents(), vector_width(self.dtype()));
        let group = if (if inner == 1 { length } else { inner }).is_multiple_of(width) { width } else { 1 };
        match ReducePlan::new(extents, group, true, gpu) {
            whole @ ReducePlan { segments: 1, .. } => smallvec![whole],
            split => smallvec![split, ReducePlan::new(extents, group, false, gpu)],
        }
    }

    fn enqueue(self, plan: &ReducePlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        const LARGEST_TOTAL: usize = 16;
        let extents @ [outer, _, inner] = self.extents();
        let (output, source) = (queue.start_of(&self.output), Bound::source(&self.prologue, &self.shape));
        let totals =
            (plan.segments > 1).then(|| queue.scratch(outer * plan.segments * inner * LARGEST_TOTAL));
        let totals = totals.transpose()?.map(|buffer| queue.base(buffer));

        let mut args = Args::default();
        source.write(&mut args, queue);
        let grid = plan.write(extents, totals.unwrap_or(output), &mut args);
        let formula = Some(source.signature_for_groups(plan.group));
        let first =
            ReduceVariant { op: self.op, dtype: self.dtype(), formula, group: plan.group, along: inner == 1 };
        queue.launch(&first, grid, &mut args)?;

        let Some(totals) = totals else { return Ok(()) };
        let (extents, mut args) = ([outer, plan.segments, inner], Args::default());
        let grid = ReducePlan::new(extents, 1, false, gpu).write(extents, output, args.pointer(totals));
        queue.launch(&ReduceVariant { formula: None, group: 1, ..first }, grid, &mut args)
    }
}

impl fmt::Display for ReducePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "teams of {} read {} at a time", self.team.size, self.group)?;
        if self.segments > 1 { write!(f, ", in {} segments", self.segments) } else { Ok(()) }
    }
}

#[derive(Hash)]
struct ReduceVariant<'a> {
    op: ReduceOp,
    dtype: DType,
    /// Without one, the source is the totals of segments.
    formula: Option<Signature<'a>>,
    group: usize,
    along: bool,
}

impl Variant for ReduceVariant<'_> {
    const NAME: &'static str = "reduce";
    const HEADER: &'static str = "reduce.cuh";

    fn source(&self) -> String {
        let (reducer, op) = match self.op {
            ReduceOp::Sum => ("Fold", "Add"),
            ReduceOp::Prod => ("Fold", "Mul"),
            ReduceOp::Max => ("Fold", "Max"),
            ReduceOp::Min => ("Fold", "Min"),
            ReduceOp::ArgMax => ("Search", "Max"),
            ReduceOp::ArgMin => ("Search", "Min"),
        };
        let (definition, source) =
            self.formula.as_ref().map_or((String::new(), "Totals"), |f| (f.render(), "Formula"));
        let (element, group, along) = (type_name(self.dtype), self.group, self.along);
        format!(
            "{definition}using Kernel = Reduce<{reducer}<op::{op}, {element}>, {source}, {group}, {along}>;"
        )
    }
}
