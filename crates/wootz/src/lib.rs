//! Lazy arrays with automatic fusion and composable transforms, on any CPU or GPU.
//!
//! An op fixes its result's shape and dtype and computes nothing. Work happens in [`eval`], or when a
//! value is read, and neighbouring ops then share a kernel.
//!
//! ```
//! use wootz::{Array, DType, explain, grad, ones};
//!
//! let x = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let layer = |w: &Array| (x.matmul(w)? + 0.5).tanh();
//! let w = ones(&[2, 3], DType::F32)? * 0.1;
//! w.eval()?;
//!
//! let y = layer(&w)?;
//! assert_eq!(explain(&y)?.kernels.len(), 1); // the sum and the tanh are the product's epilogue
//!
//! let slope = grad(|w: &Array| layer(w)?.sum(..))(&w)?;
//! assert_eq!(slope.shape(), &[2, 3]);
//! # Ok::<(), wootz::Error>(())
//! ```
//!
//! Functions and methods return [`Result`]. Operators panic instead, with the same message.

mod array;
mod device;
mod display;
pub mod distributed;
pub mod dlpack;
mod eval;
mod graph;
mod host;
#[cfg(test)]
mod hostile_test;
pub mod io;
pub mod linalg;
pub mod nn;
mod ops;
pub mod optim;
pub mod random;
mod storage;
mod transforms;
mod tree;

pub use array::Array;
pub use device::{Device, DeviceScope};
pub use eval::{Explanation, KernelReport, async_eval, eval, explain, set_interrupt_handler};
pub use host::HostView;
pub use ops::*;
pub use storage::buffer_bytes;
pub use transforms::{
    Compiled, CustomFunction, Signature, checkpoint, compile, compile_enabled, custom_function, grad, jvp,
    set_compile_enabled, value_and_grad, vjp, vmap,
};
pub use tree::{Path, Tree};
pub use wootz_cuda::add_nvrtc_folder;
pub use wootz_kernel::{
    DType, Element, Error, Kind, MemoryLimits, MemoryUsage, Result, Scalar, ScatterOp, Shape, bf16, c64, f16,
};

/// Runs the manual's Rust examples.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../../docs/training.md")]
    struct Training;
    #[doc = include_str!("../../../docs/adding-an-op.md")]
    struct AddingAnOp;
}
