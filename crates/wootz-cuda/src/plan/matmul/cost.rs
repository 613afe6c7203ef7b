//! The parts of the cost model that all paths share. Times are in cycles.

use super::MatmulPlan;
use super::product::Product;
use crate::Gpu;

pub fn of_bytes(bytes: f64, gpu: &Gpu) -> f64 {
    bytes / (gpu.bandwidth * gpu.costs.shared.bandwidth_reached)
}

pub fn of_traffic(read: f64, written: f64, gpu: &Gpu) -> f64 {
    of_bytes(read + gpu.costs.shared.writing * written, gpu)
}

/// The time to read each operand and to write the output once.
pub fn of_memory(product: &Product, gpu: &Gpu) -> f64 {
    let output = product.output_size() as f64 * product.dtype.size() as f64;
    of_traffic(product.bytes_of(&product.a) + product.bytes_of(&product.b), output, gpu)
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
    let bytes = repacked.map(|(matrix, _)| product.bytes_of(matrix)).reduce(|a, b| a + b);
    bytes.map_or(0.0, |bytes| of_repacking(bytes, gpu)) + of_summing(product, plan.splits.count, gpu)
}

pub fn of_repacking(bytes: f64, gpu: &Gpu) -> f64 {
    gpu.costs.shared.repack_launch + of_bytes(gpu.costs.shared.repacking * bytes, gpu)
}

pub fn of_summing(product: &Product, splits: usize, gpu: &Gpu) -> f64 {
    if splits == 1 {
        return 0.0;
    }
    let partials = (splits * product.output_size() * product.dtype.widened().size()) as f64;
    let costs = &gpu.costs.shared;
    costs.sum_launch
        + costs.each_split * splits as f64
        + of_bytes(2.0 * partials, gpu) / costs.partials_speedup
}
