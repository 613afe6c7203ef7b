//! Plans for indexing.cuh.

use std::fmt;

use smallvec::smallvec;
use wootz_kernel::{DType, Gather, Kind, Layout, Result, Scatter, View};

use super::render::{index_name, type_name};
use super::space::{Access, NARROW_LIMIT, Space, vector_width};
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

/// All that the code of `Indices` depends on.
#[derive(Hash)]
struct IndicesType {
    wide: bool,
    rank: usize,
    count: usize,
}

impl fmt::Display for IndicesType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Indices<{}, {}, {}>", index_name(self.wide), self.rank, self.count)
    }
}

/// Writes the `Indices` into the leading axes of `table`. They and `other` are made wide together.
fn write_indices(
    indices: &[View],
    table: &Layout,
    other: &mut Space,
    args: &mut Args,
    queue: &mut dyn Queue,
) -> Result<IndicesType> {
    let mut space = Space::new(&indices[0].layout.shape, indices.iter().map(|view| view.layout.clone()));
    space.wide |= other.wide;
    other.wide = space.wide;
    space.write_axes(args);
    for ((view, layout), (length, step)) in indices.iter().zip(&space.layouts).zip(table.axes()) {
        space.write_operand(args, queue.start_of(view), &layout.strides);
        args.wide(length)
            .index(step, true)
            .narrow(view.dtype.size())
            .narrow((view.dtype.kind() == Kind::Signed).into());
    }
    args.pointer(queue.index_report(indices, &table.shape)?);
    Ok(IndicesType { wide: space.wide, rank: space.rank(), count: indices.len() })
}

pub struct GatherJob<'a> {
    gather: &'a Gather,
    row: Space,
}

#[derive(Clone, Copy)]
pub struct GatherPlan {
    width: usize,
}

impl<'a> GatherJob<'a> {
    pub fn new(gather: &'a Gather) -> GatherJob<'a> {
        let row = gather.source.layout.select(gather.indices.len()..gather.source.layout.rank());
        let mut row = Space::new(&row.shape.clone(), [row]);
        row.wide |= gather.output.layout.size() >= NARROW_LIMIT;
        GatherJob { gather, row }
    }
}

impl Job for GatherJob<'_> {
    type Plan = GatherPlan;

    fn plans(&self, _: &Gpu) -> Plans<GatherPlan> {
        let Gather { source, indices, output } = self.gather;
        let width = vector_width(source.dtype);
        let steps = source.layout.strides[..indices.len()].iter().map(|step| step.unsigned_abs());
        let is_packed = Access::of(&self.row.layouts[0], source.dtype, width) == Access::Packed
            && steps.chain([self.row.line_length(), output.layout.offset]).all(|n| n.is_multiple_of(width));
        is_packed.then_some(width).into_iter().chain([1]).map(|width| GatherPlan { width }).collect()
    }

    fn enqueue(mut self, &GatherPlan { width }: &GatherPlan, _: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        const THREADS: usize = 256;
        let Gather { source, indices, output } = self.gather;
        let (vectors, mut args) = (output.layout.size() / width, Args::default());
        let indices = write_indices(indices, &source.layout, &mut self.row, &mut args, queue)?;
        self.row.write_axes(&mut args);
        self.row.write_operand(&mut args, queue.start_of(source), &self.row.layouts[0].strides);
        args.pointer(queue.start_of(output)).wide(vectors).divisor(self.row.shape.size() / width);
        let variant = GatherVariant { bytes: source.dtype.size(), width, row_rank: self.row.rank(), indices };
        queue.launch(&variant, Grid::new(vectors.div_ceil(THREADS), THREADS), &mut args)
    }
}

impl fmt::Display for GatherPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a thread copies {} at a time", self.width)
    }
}

#[derive(Hash)]
struct GatherVariant {
    bytes: usize,
    width: usize,
    row_rank: usize,
    indices: IndicesType,
}

impl Variant for GatherVariant {
    const NAME: &'static str = "gather";
    const HEADER: &'static str = "indexing.cuh";

    fn source(&self) -> String {
        let Self { bytes, width, row_rank, indices } = self;
        format!(
            "using Kernel = Gather<u{}, {width}, {}, {row_rank}, {indices}>;",
            8 * bytes,
            index_name(indices.wide)
        )
    }
}

#[derive(Clone, Copy)]
pub struct ScatterPlan {
    owners: usize,
}

/// The shape of the indexed axes, and the length of a row.
fn split_target(scatter: &Scatter) -> (&[usize], usize) {
    let (indexed, row) = scatter.target.layout.shape.split_at(scatter.indices.len());
    (indexed, row.iter().product())
}

impl Job for &Scatter {
    type Plan = ScatterPlan;

    /// Enough owners to fill the card, as long as each can expect an update.
    fn plans(&self, gpu: &Gpu) -> Plans<ScatterPlan> {
        let (indexed, row_length) = split_target(self);
        let busy = self.indices[0].layout.size().min(indexed.iter().product());
        smallvec![ScatterPlan {
            owners: 1 << (16 * gpu.sms / row_length.div_ceil(32)).min(busy).max(1).ilog2()
        }]
    }

    fn enqueue(self, plan: &ScatterPlan, _: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let ((indexed, row_length), mut args) = (split_target(self), Args::default());
        let mut updates = Space::new(&self.updates.layout.shape, [self.updates.layout.clone()]);
        let indices =
            write_indices(&self.indices, &Layout::contiguous(indexed), &mut updates, &mut args, queue)?;
        updates.write_axes(&mut args);
        updates.write_operand(&mut args, queue.start_of(&self.updates), &updates.layouts[0].strides);
        args.pointer(queue.start_of(&self.target)).wide(self.indices[0].layout.size()).wide(row_length);
        let variant = ScatterVariant { dtype: self.target.dtype, rank: updates.rank(), indices };
        queue.launch(
            &variant,
            Grid { layers: plan.owners, ..Grid::new(row_length.div_ceil(32), 32) },
            &mut args,
        )
    }
}

impl fmt::Display for ScatterPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in order, with the rows dealt to {} owners", self.owners)
    }
}

#[derive(Hash)]
struct ScatterVariant {
    dtype: DType,
    rank: usize,
    indices: IndicesType,
}

impl Variant for ScatterVariant {
    const NAME: &'static str = "scatter";
    const HEADER: &'static str = "indexing.cuh";

    fn source(&self) -> String {
        let Self { dtype, rank, indices } = self;
        format!(
            "using Kernel = Scatter<{}, {}, {rank}, {indices}>;",
            type_name(*dtype),
            index_name(indices.wide)
        )
    }
}
