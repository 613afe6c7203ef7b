//! The interpreter of elementwise expressions.
//!
//! A [`Program`] runs one step at a time over a block of values that fits the first-level cache, each step
//! through a precompiled vector loop. A fused operation and a lone one run the very same loop, and a loop's
//! tail does the same arithmetic as its body, so neither fusion nor position changes a bit.

mod binary;
mod cast;
mod loops;
pub mod math;
mod program;
mod run;
mod unary;

pub use cast::{cast, round_to_bf16};
pub use program::{Program, Step};

/// The values in a block: 4 KB of `float32`, so that a few blocks fit the first-level cache, and choosing
/// a loop costs far less than running it.
pub const BLOCK: usize = 1024;
