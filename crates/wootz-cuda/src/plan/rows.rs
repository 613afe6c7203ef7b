//! Plans for rows.cuh. They look at the dtype and the extents alone, which fixes the order of the sums.

use std::fmt;

use smallvec::smallvec;
use wootz_kernel::{DType, Formula, Result, Rows, RowsOp, Scalar};

use super::formula::{Bound, Signature};
use super::render::type_name;
use super::space::{Access, NARROW_LIMIT, vector_width};
use super::team::Team;
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

#[derive(Clone, Copy)]
pub struct RowsPlan {
    group: usize,
    team: Team,
}

/// How many groups a thread keeps in registers.
fn held(group: usize) -> usize {
    if group == 1 { 8 } else { 4 }
}

/// The number of rows, and their length.
fn extents(rows: &Rows) -> (usize, usize) {
    let (&length, outer) = rows.input.layout.shape.split_last().expect("rows have an axis");
    (outer.iter().product(), length)
}

impl Job for &Rows {
    type Plan = RowsPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<RowsPlan> {
        let ((rows, length), width) = (extents(self), vector_width(self.input.dtype));
        let group = if length.is_multiple_of(width) { width } else { 1 };
        let team = |each| Team::adjacent((length / group).div_ceil(each).next_power_of_two().min(1024));
        let [busy, spread] = [held(group), 1].map(|each| RowsPlan { group, team: team(each) });
        // Few rows are bound by latency, which more threads to a row shorten.
        match rows * spread.team.size <= gpu.sms * 512 {
            _ if busy.team == spread.team => smallvec![busy],
            true => smallvec![spread, busy],
            false => smallvec![busy, spread],
        }
    }

    fn enqueue(self, &RowsPlan { group, team }: &RowsPlan, _: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let ((rows, length), dtype) = (extents(self), self.input.dtype);
        let formula = Formula::copy_of(self.input.clone());
        let mut source = Bound::source(&formula, &self.input.layout.shape);
        let vectors = || [&self.weight, &self.bias].into_iter().flatten();
        source.space.wide |= vectors().any(|view| view.layout.span().len() >= NARROW_LIMIT);
        let is_packed = self.output.layout.offset.is_multiple_of(group)
            && vectors().all(|view| Access::of(&view.layout, dtype, group) == Access::Packed);
        let (op, eps) = match self.op {
            RowsOp::Softmax => ("Softmax", 0.0),
            RowsOp::LogSumExp => ("LogSumExp", 0.0),
            RowsOp::RmsNorm { eps } => ("RmsNorm", eps),
            RowsOp::LayerNorm { eps } => ("LayerNorm", eps),
        };

        let mut args = Args::default();
        source.write(&mut args, queue);
        for vector in [&self.weight, &self.bias] {
            let (first, step) =
                vector.as_ref().map_or((0, 0), |view| (queue.start_of(view), view.layout.strides[0]));
            source.space.write_operand(&mut args, first, &[step]);
        }
        source.space.write_operand(&mut args, queue.start_of(&self.output), &[1]);
        team.write(args.wide(rows).wide(length).field(Scalar::Float(eps).to_bytes(dtype.widened())));
        let access = if is_packed { Access::Packed } else { Access::Strided };
        let variant = RowsVariant { op, dtype, formula: source.signature_for_groups(group), group, access };
        let threads = team.size.max(128);
        queue.launch(&variant, Grid::new(team.blocks(rows, threads), threads), &mut args)
    }
}

impl fmt::Display for RowsPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} threads to a row read {} at a time", self.team.size, self.group)
    }
}

#[derive(Hash)]
struct RowsVariant<'a> {
    op: &'static str,
    dtype: DType,
    formula: Signature<'a>,
    group: usize,
    access: Access,
}

impl Variant for RowsVariant<'_> {
    const NAME: &'static str = "rows";
    const HEADER: &'static str = "rows.cuh";

    fn source(&self) -> String {
        let Self { op, group, access, .. } = self;
        let (formula, element, held) = (self.formula.render(), type_name(self.dtype), held(*group));
        format!(
            "{formula}using Kernel = Rows<RowsOp::{op}, {element}, Formula, {group}, {held}, Access::{access:?}>;"
        )
    }
}
