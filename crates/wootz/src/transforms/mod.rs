//! Function transforms. Each records what a function does to its inputs, and replays that by the
//! primitives' rules, which are ordinary ops: so transforms compose in any order.

mod compile;
mod cotangent;
mod custom;
mod derivatives;
mod integers;
mod record;
#[cfg(test)]
mod rules_test;
mod tape;
mod vmap;

pub use compile::{Compiled, Signature, compile, compile_enabled, set_compile_enabled};
pub use custom::{CustomFunction, checkpoint, custom_function};
pub use derivatives::{grad, jvp, value_and_grad, vjp};
pub use vmap::vmap;
