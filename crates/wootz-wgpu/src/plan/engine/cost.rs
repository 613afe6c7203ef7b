//! Ranks tilings, and splits k where the tiles alone would leave the adapter idle.
//!
//! Times are in cycles of a multiprocessor, after measurements on an H200.

use super::tiling::Loop;
use super::{Plan, Product, Tiling};
use crate::Gpu;

/// What a multiprocessor does in a cycle: multiply-adds, those of `float16` cooperative matrices, and bytes from memory.
const MULTIPLY_ADDS: f64 = 110.0;
const COOPERATIVE_MULTIPLY_ADDS: f64 = 900.0;
const BYTES: f64 = 14.0;
/// The bytes that it can read in a cycle while the others leave the memory free.
const BYTES_ALONE: f64 = 45.0;
/// The elements that it brings to workgroup memory in a cycle, and the bytes that it reads from there.
const STAGED: f64 = 16.0;
const WORKGROUP_BYTES: f64 = 512.0;
/// The barriers of a step, a step that waits for memory, and a further dispatch.
const BARRIERS: f64 = 80.0;
const LATENCY: f64 = 900.0;
const DISPATCH: f64 = 30_000.0;

impl Product {
    /// The best few plans, the best first.
    pub fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        self.ranked(gpu, self.tilings(gpu))
    }

    /// As [`plans`](Product::plans), among these tilings.
    pub fn ranked(&self, gpu: &Gpu, tilings: impl IntoIterator<Item = Tiling>) -> Vec<Plan> {
        let cheaper = |x: &(f64, Plan), y: &(f64, Plan)| x.0.total_cmp(&y.0);
        let best_split = |tiling: Tiling| {
            let most = (8 * gpu.cores / self.tiles(&tiling)).min(self.k / (4 * tiling.depth));
            let fits = |parts| 4 * self.partial_shape(parts).iter().product::<usize>() <= gpu.binding_bytes;
            let splits =
                (0..).map(|power| 1 << power).take_while(|&parts| parts == 1 || parts <= most && fits(parts));
            splits
                .map(|parts| Plan { tiling, parts })
                .map(|plan| (self.cycles(&plan, gpu), plan))
                .min_by(cheaper)
        };
        let mut tilings: Vec<_> = tilings.into_iter().collect();
        if tilings.iter().any(Tiling::is_thin) {
            tilings.retain(Tiling::is_thin);
        }
        let mut plans: Vec<_> = tilings.into_iter().filter_map(best_split).collect();
        plans.sort_by(cheaper);
        plans.into_iter().map(|(_, plan)| plan).take(5).collect()
    }

    /// An estimate of a plan's time.
    pub fn cycles(&self, &Plan { tiling, parts }: &Plan, gpu: &Gpu) -> f64 {
        let [rows, columns, depth] = [tiling.rows, tiling.columns, tiling.depth].map(|length| length as f64);
        let all_groups = self.tiles(&tiling) * parts;
        let terms = rows * columns * depth;
        let staging = (rows + columns) * depth / STAGED + BARRIERS;
        let sharing = |counts: [usize; 2]| 1.0 / counts[0] as f64 + 1.0 / counts[1] as f64;
        // The cycles of a step, and how many threads a multiprocessor has registers for.
        let (step, resident) = match tiling.main {
            Loop::Registers(blocks) => {
                let step = terms / MULTIPLY_ADDS + staging + terms * sharing(blocks) / WORKGROUP_BYTES;
                (step, if blocks[0] * blocks[1] >= 4 { 512 } else { 768 })
            }
            Loop::Cooperative(fragments, factors) => {
                let rate = if factors.size() == 2 { COOPERATIVE_MULTIPLY_ADDS } else { 2.0 * MULTIPLY_ADDS };
                (terms / rate + staging + terms * sharing(fragments) / 4.0 / WORKGROUP_BYTES, 384)
            }
            Loop::Dots | Loop::Columns => {
                // Memory is shared by the multiprocessors that have work. Each asks for whole lines of 128 bytes.
                let size = self.runs[1].bits as f64 / 8.0;
                let neighbours = if tiling.main == Loop::Dots { depth } else { columns } * size;
                let busy = (all_groups as f64 / gpu.cores as f64).min(1.0);
                let per_byte = f64::hypot(busy / BYTES, (128.0 / neighbours).max(1.0) / BYTES_ALONE);
                (f64::max(columns * depth * size * per_byte, terms / MULTIPLY_ADDS), 1024)
            }
        };
        let groups = all_groups.div_ceil(gpu.cores);
        let waves = groups.div_ceil(resident / tiling.threads) as f64;
        let steps = self.k.div_ceil(tiling.depth).div_ceil(parts) as f64;
        let ending = rows * columns * 4.0 / BYTES + tiling.threads as f64;
        let (work, waiting) = (groups as f64 * (steps * step + ending), waves * (steps + 2.0) * LATENCY);
        let partial_bytes = 4 * self.partial_shape(parts).iter().product::<usize>();
        let adding =
            if parts > 1 { DISPATCH + partial_bytes as f64 / (BYTES * gpu.cores as f64) } else { 0.0 };
        work.hypot(waiting) + adding
    }
}

#[cfg(test)]
mod tests {
    use wootz_kernel::DType;

    use super::*;
    use crate::plan::engine::Runs;

    fn best([m, n, k]: [usize; 3]) -> Plan {
        let runs = [Runs { is_along_k: true, quads: 1, bits: 32 }; 2];
        Product { matrices: 1, m, n, k, dtype: DType::F32, runs }.plans(&Gpu::APPLE)[0]
    }

    #[test]
    fn only_a_small_output_with_a_long_sum_splits_k() {
        assert!(best([64, 64, 65_536]).parts > 1);
        assert_eq!(best([64, 64, 64]).parts, 1);
        assert_eq!(best([1, 4096, 4096]).parts, 1);
        assert_eq!(best([4096, 4096, 65_536]).parts, 1);
    }
}
