//! The matrix product: a [`plan`] cuts it into independent tasks, each of which runs one of two main loops,
//! [`tiled`] or [`streamed`], into a [`sink`]. The [`sparse`] products give those loops other tasks, and the
//! [`quantized`] ones another operand.

pub mod cost;
mod live;
mod loader;
mod microkernel;
mod packing;
mod plan;
mod problem;
mod product;
pub mod quantized;
mod sink;
pub mod sparse;
mod streamed;
mod streams;
mod subnormal;
mod tiled;

use std::ops::Range;

pub use cost::useful_threads;
pub use live::Live;
pub use loader::{Loader, Paired, Strided};
pub use microkernel::{Call, Microkernel, Update, microkernel};
pub use packing::line_pitch;
pub use plan::{Machine, Method, Plan, cut, ranked_plan};
pub use problem::Problem;
pub use sink::Sink;
pub use streams::{FEW_ROWS, Stream};
pub use subnormal::LeastExponent;
use wootz_kernel::{Matmul, Result};

use self::product::Product;
use crate::runtime::Launch;

/// A part of one result, summed over a part of `k`.
#[derive(Clone)]
pub struct Task {
    /// Which of the sink's matrices.
    pub result: usize,
    /// Its rows.
    pub rows: Range<usize>,
    /// Its columns.
    pub columns: Range<usize>,
    /// The part of `k`, which means nothing to a sink.
    pub depth: Range<usize>,
}

/// Runs a [`Matmul`] by a plan for its [`Problem`].
pub fn matmul(launch: &Launch, matmul: &Matmul, problem: &Problem, plan: &Plan) -> Result<()> {
    Product::new(launch, matmul, None, problem, plan).run_all()
}
