//! The parts of the cost model that all paths share.
//!
//! Times are in cycles. Here and in each path, the constants were fitted to `examples/cuda_sweep.rs` on an H200.

use super::MatmulPlan;
use super::product::Product;
use crate::Gpu;

/// A further launch: the gap before it, and its first trip to memory.
const REPACK_LAUNCH: f64 = 4570.0;
const SUM_LAUNCH: f64 = 6310.0;
/// What each split adds to the chain of the sum.
const EACH_SPLIT: f64 = 19.7;
/// The share of the nominal bandwidth that kernels reach.
const BANDWIDTH_REACHED: f64 = 0.92;
/// How much faster partial sums move, as they stay in L2.
const PARTIALS_SPEEDUP: f64 = 1.31;

pub fn of_bytes(bytes: f64, gpu: &Gpu) -> f64 {
    bytes / (gpu.bandwidth * BANDWIDTH_REACHED)
}

/// The time to read each operand and to write the output once.
pub fn of_memory(product: &Product, gpu: &Gpu) -> f64 {
    let output = product.output_size() as f64 * product.dtype.size() as f64;
    of_bytes(product.bytes_of(&product.a) + product.bytes_of(&product.b) + output, gpu)
}

/// The time of work that waits for two things at once: the longer one's, and more when they are close.
pub fn overlapped(x: f64, y: f64) -> f64 {
    (x.powi(4) + y.powi(4)).sqrt().sqrt()
}

/// Likewise for work and its memory traffic, which is queued far ahead and so overlaps better.
pub fn with_memory(work: f64, memory: f64) -> f64 {
    overlapped(work * work, memory * memory).sqrt()
}

/// The time of the launches around the product itself: repacking, and the sum of splits.
pub fn of_helpers(product: &Product, plan: &MatmulPlan, gpu: &Gpu) -> f64 {
    let repacked = product.operands(false).into_iter().zip(plan.repacks).filter(|&(_, repacks)| repacks);
    let repacking: f64 = repacked.map(|(matrix, _)| of_repacking(product.bytes_of(matrix), gpu)).sum();
    repacking + of_summing(product, plan.splits.count, gpu)
}

pub fn of_repacking(bytes: f64, gpu: &Gpu) -> f64 {
    REPACK_LAUNCH + of_bytes(2.0 * bytes, gpu)
}

pub fn of_summing(product: &Product, splits: usize, gpu: &Gpu) -> f64 {
    if splits == 1 {
        return 0.0;
    }
    let partials = (splits * product.output_size() * product.dtype.widened().size()) as f64;
    SUM_LAUNCH + EACH_SPLIT * splits as f64 + of_bytes(2.0 * partials, gpu) / PARTIALS_SPEEDUP
}
