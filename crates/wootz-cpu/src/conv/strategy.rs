//! The planner: a pure function from a problem and a machine to every legal strategy, the cheapest first.

use std::fmt;

use super::problem::{Machine, Problem};
use super::{depthwise, plan};
use crate::Cpu;
use crate::plan::{Remembered, best_of_each_kind};

/// A main loop, with its plan.
#[derive(Clone, Copy)]
pub enum Strategy {
    /// The microkernel reads windows from patches.
    Patches(plan::Plan),
    /// Groups of one channel and one filter are read in place.
    Depthwise(depthwise::Plan),
}

impl Strategy {
    /// The one of this rank, the cheapest being 0.
    pub fn ranked(cpu: &Cpu, problem: &Problem, rank: usize) -> Option<Strategy> {
        thread_local!(static LATEST: Remembered<(Problem, Machine), Strategy> = const { Remembered::new() });
        let machine = Machine::new(cpu, problem.dtype);
        LATEST.with(|latest| latest.ranked((*problem, machine), rank, || strategies(problem, &machine)))
    }

    /// The threads that it uses.
    pub fn threads(&self) -> usize {
        match self {
            Self::Patches(plan) => plan.threads,
            Self::Depthwise(plan) => plan.threads,
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Patches(plan) => plan.fmt(f),
            Self::Depthwise(plan) => plan.fmt(f),
        }
    }
}

/// For each method, the best on one thread, and on several with and without cutting the pixels.
fn strategies(problem: &Problem, machine: &Machine) -> Vec<Strategy> {
    let patches = plan::costed(problem, machine).map(|(cost, plan)| (cost, Strategy::Patches(plan)));
    let in_place = depthwise::costed(problem, machine).map(|(cost, plan)| (cost, Strategy::Depthwise(plan)));
    best_of_each_kind(patches.chain(in_place), |strategy| {
        let (method, slides, splits) = match strategy {
            Strategy::Patches(plan) => (Some(plan.method), false, plan.splits(problem)),
            Strategy::Depthwise(plan) => (None, plan.slides, plan.splits(problem)),
        };
        (method, slides, (strategy.threads() > 1).then_some(splits > 1))
    })
}

#[cfg(test)]
mod tests {
    use wootz_kernel::{ConvAxis, ConvShape, DType};

    use super::*;
    use crate::conv::microkernel::Tiles;
    use crate::conv::patch::Patch;

    const SERVER: Machine = Machine {
        threads: 16,
        cache: 1 << 20,
        shared_cache: Some(32 << 20),
        tiles: Tiles::new(16, 8, 3),
        pairs: false,
    };

    /// 3 × 3 taps on square images.
    fn layer(batch: usize, side: usize, [groups, channels, filters]: [usize; 3]) -> Problem {
        let axis = ConvAxis { padding: 1, inputs: side, taps: 3, outputs: side, ..ConvAxis::ABSENT };
        let shape = ConvShape { batch, axes: [ConvAxis::ABSENT, axis, axis], groups, channels, filters };
        Problem { shape, dtype: DType::F32, is_gradient: false, has_dense_pixels: true }
    }

    #[test]
    fn vectors_go_along_whatever_fills_them() {
        let cases = [
            ([1, 64, 64], "winograd"),
            ([1, 3, 64], "tiles"),
            ([1, 64, 3], "dots"),
            ([32, 4, 4], "lanes"),
            ([96, 1, 1], "depthwise"),
        ];
        for (sizes, method) in cases {
            let choice = strategies(&layer(8, 56, sizes), &SERVER)[0].to_string();
            assert_eq!(choice.split(',').next(), Some(method), "{sizes:?}");
        }
    }

    #[test]
    fn one_image_or_a_small_gradient_occupies_every_thread() {
        let gradient = Problem { is_gradient: true, ..layer(32, 56, [1, 16, 16]) };
        for problem in
            [layer(1, 56, [1, 64, 64]), layer(1, 7, [1, 512, 512]), layer(1, 112, [96, 1, 1]), gradient]
        {
            assert_eq!(strategies(&problem, &SERVER)[0].threads(), 16, "{problem:?}");
        }
    }

    #[test]
    fn a_patch_fits_the_cache_whatever_the_sizes() {
        let far = ConvAxis {
            stride: 1000,
            kernel_dilation: 100_001,
            inputs: 1 << 30,
            taps: 5000,
            outputs: 9,
            ..ConvAxis::ABSENT
        };
        let mut sparse = layer(2, 1, [1, 100, 8]);
        sparse.shape.axes = [ConvAxis::ABSENT, far, far];
        sparse.shape.axes[1].taps = 3;
        for forward in
            [sparse, layer(1, 46_000, [1, 1 << 20, 4]), layer(i32::MAX as usize, 1, [1 << 20, 2, 2])]
        {
            for problem in [forward, Problem { is_gradient: true, ..forward }] {
                for (_, plan) in plan::costed(&problem, &SERVER) {
                    assert!(Patch::new(&problem, &plan).bytes() <= SERVER.cache, "{plan}");
                }
            }
        }
    }
}
