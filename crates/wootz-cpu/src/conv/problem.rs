//! What the planners are told: a convolution, and a processor.

use num_integer::gcd;
use wootz_kernel::{ConvShape, DType};

use super::microkernel::{Tiles, microkernel};
use super::phase::{Partition, Spacing};
use crate::Cpu;
use crate::matmul::useful_threads;

/// A convolution as the planner sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    /// Its sizes.
    pub shape: ConvShape,
    /// The operands' dtype.
    pub dtype: DType,
    /// Whether it is the weight gradient that is wanted.
    pub is_gradient: bool,
    /// Whether the channels of an input pixel follow each other.
    pub has_dense_pixels: bool,
}

impl Problem {
    /// The number of phases.
    pub fn phases(&self) -> usize {
        if self.is_gradient { Partition::Taps } else { Partition::Outputs }.phases(&self.shape).count()
    }

    /// The box of all pixels of the largest phase.
    pub fn pixels(&self) -> [usize; 4] {
        let [depth, height, width] = self.shape.axes.map(|axis| Spacing::of(&axis).most[0]);
        [self.shape.batch, depth, height, width]
    }

    /// The taps of the largest phase.
    pub fn taps(&self) -> [usize; 3] {
        self.shape.axes.map(|axis| Spacing::of(&axis).most[1])
    }
}

/// What the planner knows of a processor, for one dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// The threads that may be used.
    pub threads: usize,
    /// The bytes of a core's second-level cache.
    pub cache: usize,
    /// The bytes of the third-level cache, if it is known.
    pub shared_cache: Option<usize>,
    /// The microkernel's tiles.
    pub tiles: Tiles,
    /// Whether there is a `bfloat16` dot product that beats widening.
    pub pairs: bool,
}

impl Machine {
    /// Describes `cpu` for operands of `dtype`.
    pub fn new(cpu: &Cpu, dtype: DType) -> Machine {
        let tiles = microkernel(cpu.simd, dtype.widened(), false).tiles();
        Machine {
            threads: cpu.threads,
            cache: cpu.core.cache,
            shared_cache: cpu.core.shared_cache,
            tiles,
            pairs: cpu.multiplies_pairs(dtype),
        }
    }

    /// Numbers of threads that might share work of these cycles, each with a number of parts for its pixels.
    /// The work is `tasks` tasks before those are cut.
    pub fn teams(&self, cycles: f64, tasks: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let useful = useful_threads(cycles).min(self.threads);
        // Fewer threads may be quicker than all of them, and several tasks for each than one.
        [useful, useful / 3].into_iter().filter(|&threads| threads > 1).flat_map(move |threads| {
            let even = threads / gcd(threads, tasks);
            [1, threads.div_ceil(tasks), even, 2 * even, 4 * even, 8 * even].map(|parts| [threads, parts])
        })
    }
}
