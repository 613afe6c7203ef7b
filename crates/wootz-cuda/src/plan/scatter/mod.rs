//! Plans for scattering: by a search of a few indices, into bins in shared memory, or by sorted runs.
//!
//! The methods group sums differently, so their costs look at [`Sizes`] alone. Layouts, and whether the kernel works
//! in place, only choose between forms of one method that give the same bits.

mod bins;
mod cost;
mod operands;
mod runs;
mod search;

use std::fmt;

use smallvec::SmallVec;
use wootz_kernel::{DType, Error, Result, Scatter, ScatterOp};

use self::bins::BinsPlan;
use self::runs::RunsPlan;
use self::search::SearchPlan;
use super::space::NARROW_LIMIT;
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::Queue;

/// What is done to elements of which type. It prints as the C++ operation.
#[derive(Clone, Copy, Hash)]
struct Rule {
    op: ScatterOp,
    /// For an assignment, the unsigned integer of the elements' size.
    dtype: DType,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.op {
            ScatterOp::Set => "op::Set",
            ScatterOp::Sum => "op::Add",
            ScatterOp::Prod => "op::Mul",
            ScatterOp::Max => "op::Max",
            ScatterOp::Min => "op::Min",
        })
    }
}

/// `count` rows of `width` elements update a table of `targets` such rows.
#[derive(Clone, Copy)]
struct Sizes {
    rule: Rule,
    count: usize,
    targets: usize,
    width: usize,
}

impl Sizes {
    fn of(scatter: &Scatter) -> Sizes {
        let ([targets, width], op, dtype) = (scatter.extents(), scatter.op, scatter.output.dtype);
        let rule = Rule { op, dtype: if op == ScatterOp::Set { dtype.as_bits() } else { dtype } };
        Sizes { rule, count: scatter.rows.size(), targets, width }
    }

    fn row_bytes(self) -> usize {
        self.width * self.rule.dtype.size()
    }
}

#[derive(Clone, Copy)]
pub enum ScatterPlan {
    Search(SearchPlan),
    Bins(BinsPlan),
    Runs(RunsPlan),
}

impl Job for &Scatter {
    type Plan = ScatterPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<ScatterPlan> {
        let (sizes, in_place) = (Sizes::of(self), self.is_in_place());
        let search =
            SearchPlan::new(sizes, in_place, gpu).map(|p| (p.cycles(sizes, gpu), ScatterPlan::Search(p)));
        let bins = BinsPlan::all(sizes).map(|p| (p.cycles(sizes, gpu), ScatterPlan::Bins(p)));
        let runs = RunsPlan::all(self, sizes, gpu).map(|p| (p.cycles(sizes, gpu), ScatterPlan::Runs(p)));
        let mut plans: SmallVec<[_; 8]> = search.into_iter().chain(bins).chain(runs).collect();
        // The forms of a method cost the same, and keep their order.
        plans.sort_by(|x, y| x.0.total_cmp(&y.0));
        plans.into_iter().map(|(_, plan)| plan).collect()
    }

    fn enqueue(self, plan: &ScatterPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let sizes = Sizes::of(self);
        if sizes.count >= NARROW_LIMIT {
            let reason =
                format!("{} positions are too many for CUDA, which takes under {NARROW_LIMIT}", sizes.count);
            return Err(Error::invalid("scatter", reason));
        }
        match plan {
            ScatterPlan::Search(plan) => plan.enqueue(self, sizes, gpu, queue),
            ScatterPlan::Bins(plan) => plan.enqueue(self, sizes, gpu, queue),
            ScatterPlan::Runs(plan) => plan.enqueue(self, sizes, gpu, queue),
        }
    }
}

impl fmt::Display for ScatterPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Search(plan) => plan.fmt(f),
            Self::Bins(plan) => plan.fmt(f),
            Self::Runs(plan) => plan.fmt(f),
        }
    }
}
