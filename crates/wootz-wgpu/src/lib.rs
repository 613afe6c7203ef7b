//! The back end for Metal, Vulkan and DirectX 12, through wgpu.
//!
//! A planner turns a kernel description and a [`Gpu`] into shaders: files of `kernels/` behind a few generated
//! declarations. The runtime compiles each once, and submits many dispatches together.

mod gpu;
mod operand;
mod plan;
mod runtime;
mod shader;
mod template;

pub use gpu::{Cooperative, Gpu};
pub use runtime::{Adapter, Wgpu, adapters, is_forked};
