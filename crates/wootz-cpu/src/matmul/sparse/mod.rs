//! Products that leave work out. Each is a schedule of tasks for the main loops of the dense product, and borrows
//! the plan of a dense product that is like it.

mod balance;
mod gathered;
mod masked;
mod masks;
mod scaling;
mod segmented;

pub use gathered::{gathered_matmul, gathered_plan};
pub use masked::{masked_matmul, masked_plan};
pub use masks::{Masks, Pattern};
pub use scaling::Scaled;
pub use segmented::{segmented_matmul, segmented_plan};

use super::{Machine, Plan, Problem, ranked_plan};

/// The plan of this rank among those of `problem` that are legal.
fn legal_plan(
    problem: &Problem,
    machine: &Machine,
    rank: usize,
    is_legal: impl Fn(&Plan) -> bool,
) -> Option<Plan> {
    (0..).map_while(|rank| ranked_plan(problem, machine, rank)).filter(is_legal).nth(rank)
}
