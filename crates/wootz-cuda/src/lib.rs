//! The CUDA back end of wootz.
//!
//! A kernel description passes through three stages, of which only the last needs a GPU:
//!
//! 1. `plan` turns it and a [`Gpu`] into launches, each a variant of a template in `kernels/` with its
//!    arguments.
//! 2. `compile` turns a variant that has not been seen before into machine code, with NVRTC.
//! 3. `runtime` owns the device: its memory, its queue and the loaded code.

mod compile;
mod gpu;
mod launch;
mod plan;
mod runtime;

pub use compile::{Compiled, Compiler, Program, add_nvrtc_folder};
pub use gpu::{Estimate, Gpu};
pub use plan::costs::Costs;
pub use runtime::{Cuda, device_count};
