//! Tests that need NVRTC but no GPU. `WOOTZ_NVRTC` says where it is.

mod attention;
#[cfg(unix)]
mod caching;
#[path = "../common/mod.rs"]
mod common;
mod compiling;
mod convolving;
mod gradients;
mod indexing;
mod narrow;
mod planning;
mod quantized;
mod scratch;
mod sparse;

use std::collections::HashSet;

use wootz_cuda::{Gpu, Program};
use wootz_kernel::Kernel;

/// The distinct programs of the first `plans` plans of each kernel.
fn programs(gpu: &Gpu, kernels: impl IntoIterator<Item = Kernel>, plans: usize) -> HashSet<Program> {
    let of_kernel = |kernel: Kernel| {
        (0..gpu.plans(&kernel).len().min(plans)).flat_map(move |plan| gpu.programs(&kernel, plan).unwrap())
    };
    kernels.into_iter().flat_map(of_kernel).collect()
}
