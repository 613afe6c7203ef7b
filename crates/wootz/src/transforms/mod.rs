//! Function transforms. Each records what a function does to its inputs, and replays that by the
//! primitives' rules, which are ordinary ops: so transforms compose in any order.

mod derivatives;
mod record;
#[cfg(test)]
mod rules_test;
mod tape;
mod vmap;

pub use derivatives::{grad, jvp, value_and_grad, vjp};
pub use vmap::vmap;
