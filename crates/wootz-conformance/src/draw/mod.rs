//! The parts of a random case, biased towards what breaks kernels.

mod arena;
mod factors;
mod indices;
mod packed;
mod values;

pub use arena::{Arena, Placement, Spacing};
pub use factors::{FactorRecipe, SPOILERS};
use fastrand::Rng;
pub use indices::{Flaw, INDEX_DTYPES, IndexRecipe, Site, Spread, range_of, spell};
pub use packed::{Contents, PackedRecipe};
pub use values::{Data, ODD_NANS, special_values};
use wootz_kernel::{DType, Kernel, Scalar, Shape, View};

use crate::Effort;
use crate::case::Case;

/// The longest axis along which fractions repeat. Past it, the roundings of their sum are not random enough.
const LONGEST_REPEAT: usize = 1024;

/// The source of one case's choices, and the buffers that it has made so far.
pub struct Draw {
    pub rng: Rng,
    pub arena: Arena,
    turn: usize,
    effort: Effort,
}

impl Draw {
    /// `turn` counts up from one case of a check to the next.
    pub fn new(seed: u64, turn: usize, effort: Effort) -> Draw {
        let mut rng = Rng::with_seed(seed);
        Draw { arena: Arena::new(rng.u64(..)), rng, turn, effort }
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.rng.usize(..chances) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Goes through the choices from case to case, so that none is missed. A later call moves on once an
    /// earlier one has come round.
    pub fn in_turn<T: Copy>(&mut self, choices: &[T]) -> T {
        let choice = choices[self.turn % choices.len()];
        self.turn /= choices.len();
        choice
    }

    /// Goes through the choices too, but later calls move on with it. Lists whose lengths share no factor
    /// come to every combination.
    pub fn in_step<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.turn % choices.len()]
    }

    /// An amount of work, cut down for a quick run.
    pub fn budget(&self, amount: usize) -> usize {
        if self.effort == Effort::Quick { amount.div_ceil(12) } else { amount }
    }

    /// A length of at most `most`: tiny, or a few tiles of some size, give or take one.
    pub fn length(&mut self, most: usize) -> usize {
        let most = most.max(1);
        let length = match self.rng.usize(..10) {
            0 => 1,
            1 => self.rng.usize(2..10),
            2 | 3 => self.rng.usize(1..=most),
            _ => {
                let tile = 1 << self.rng.u32(most.ilog2() / 2..=most.ilog2());
                tile * self.rng.usize(1..=(most / tile).min(5)) + self.pick(&[0, 1, 1, 2]) - 1
            }
        };
        length.clamp(1, most)
    }

    /// A length from half of `most` up to it: half the time a multiple of 64, give or take one.
    pub fn long_length(&mut self, most: usize) -> usize {
        let length = self.rng.usize(most / 2..=most).max(1);
        if length > 64 && self.rng.bool() { length / 64 * 64 + self.pick(&[0, 1, 1, 2]) - 1 } else { length }
    }

    /// A shape of at most `size` elements.
    pub fn shape(&mut self, rank: usize, mut size: usize) -> Shape {
        let mut shape = Shape::default();
        for axes_left in (1..=rank).rev() {
            let fair_share = (size as f64).powf(1.0 / axes_left as f64) as usize;
            let length = self.length(size.min(3 * fair_share));
            size /= length;
            shape.push(length);
        }
        self.rng.shuffle(&mut shape);
        shape
    }

    /// Any placement; the plain ones, which fast paths need, half the time.
    pub fn placement(&mut self) -> Placement {
        use Spacing::*;
        let spacing = self.pick(&[Dense, Dense, Dense, Dense, Aligned, Aligned, Shifted, Ragged, Wild, Wild]);
        Placement { spacing, transposed: self.one_in(6) }
    }

    pub fn values(&mut self, data: Data, dtype: DType, count: usize) -> Vec<Scalar> {
        data.values(&mut self.rng, dtype, count)
    }

    /// Overwrites `count` of the values with any of `rare`.
    pub fn sprinkle(&mut self, values: &mut [Scalar], rare: &[Scalar], count: usize) {
        for _ in 0..count {
            values[self.rng.usize(..values.len())] = self.pick(rare);
        }
    }

    /// An array with these elements, placed anyhow.
    pub fn array_of(&mut self, dtype: DType, shape: &[usize], values: &[Scalar]) -> View {
        let placement = self.placement();
        self.arena.place(dtype, shape, placement, values)
    }

    /// An array of distinct elements.
    pub fn placed(&mut self, data: Data, dtype: DType, shape: &[usize], placement: Placement) -> View {
        let values = self.values(data, dtype, shape.iter().product());
        self.arena.place(dtype, shape, placement, &values)
    }

    /// An array that is placed anyhow, and now and then broadcast.
    pub fn array(&mut self, data: Data, dtype: DType, shape: &[usize]) -> View {
        let mut stored = Shape::from(shape);
        if self.one_in(4) {
            for length in stored.iter_mut() {
                if (data != Data::Fractions || *length <= LONGEST_REPEAT) && self.rng.bool() {
                    *length = 1;
                }
            }
        }
        let placement = self.placement();
        let view = self.placed(data, dtype, &stored, placement);
        if stored[..] == *shape { view } else { view.with_layout(view.layout.broadcast(shape)) }
    }

    /// An output with any strides.
    pub fn output(&mut self, dtype: DType, shape: &[usize]) -> View {
        let placement = if self.one_in(3) { Placement::DENSE } else { self.placement() };
        self.arena.reserve(dtype, shape, placement)
    }

    /// Row-major order, now and then from a misaligned start.
    pub fn contiguous(&mut self) -> Placement {
        Placement {
            spacing: if self.one_in(5) { Spacing::Shifted } else { Spacing::Dense },
            transposed: false,
        }
    }

    pub fn contiguous_output(&mut self, dtype: DType, shape: &[usize]) -> View {
        let placement = self.contiguous();
        self.arena.reserve(dtype, shape, placement)
    }

    pub fn finish(&mut self, kernel: Kernel) -> Case {
        self.arena.finish(kernel)
    }
}
