//! Products of matrices that indices pick.

use wootz_kernel::{Bounds, DType, GatheredMatmul, Indices, Kernel, Scalar, Shape, View};

use crate::case::Case;
use crate::draw::{Data, Draw, FactorRecipe, IndexRecipe, Spread};
use crate::trial::Standard;
use crate::{Trial, reference};

/// The most positions and the most matrices of `b`, then the most that `m`, `n` and `k` are.
type Sizes = [usize; 5];

const SIZES: [Sizes; 7] = [
    [900, 9, 1, 300, 200],  // tokens among a few experts: runs longer and shorter than a tile
    [8, 6, 1, 400, 500],    // one step of decoding
    [100, 12, 9, 150, 150], // a few rows, so that tiles cut through positions
    [6, 4, 280, 280, 200],  // several tiles at each position
    [6000, 400, 1, 24, 40], // more runs than a device has processors
    [150, 40, 1, 140, 300], // runs of a few rows
    [30, 3, 40, 40, 2500],  // long sums
];

pub(super) fn sizes(draw: &mut Draw) -> Sizes {
    draw.in_step(&SIZES).map(|most| draw.long_length(draw.budget(most).max(most.min(70))))
}

/// How the indices of `b` fall, and whether they are called sorted.
pub(super) fn order(draw: &mut Draw) -> (Spread, bool) {
    let spread = if draw.rng.bool() { Spread::Sorted } else { draw.pick(&Spread::ALL) };
    (spread, if spread == Spread::Sorted { !draw.one_in(5) } else { draw.rng.bool() })
}

/// A product to draw.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub factors: FactorRecipe,
    pub is_flawed: bool,
    /// Whether each operand has the same elements in all of its matrices.
    pub is_repetitive: bool,
}

impl Recipe {
    /// A list of matrices, of which those that are not used are spoilt.
    fn list(self, draw: &mut Draw, operand: usize, is_used: &[bool], matrix: [usize; 2]) -> View {
        let (Recipe { factors, .. }, list) = (self, Shape::from([is_used.len()]));
        if !self.is_repetitive {
            return factors.operand(draw, operand, [&list, &list], matrix, |place, _, _| is_used[place]);
        }
        let values: Vec<Scalar> = draw.values(Data::Fractions, factors.dtype, matrix[0] * matrix[1]);
        factors.place(draw, operand, &list.followed_by(&matrix), &values.repeat(is_used.len()))
    }

    /// The indices of an operand that picks among `count` matrices, with no step yet, and which of those they use.
    pub fn indices(
        self,
        draw: &mut Draw,
        operand: usize,
        positions: usize,
        count: usize,
        spread: Spread,
    ) -> (Indices, Vec<bool>) {
        let recipe = if self.factors.is_awkward || self.is_flawed {
            IndexRecipe { spread, ..IndexRecipe::any(draw, self.is_flawed) }
        } else {
            IndexRecipe { dtype: DType::U32, ..IndexRecipe::plain(spread) }
        };
        let bounds = Bounds { wraps: !draw.one_in(4), ..Bounds::of(operand, count) };
        let indices = recipe.draw(draw, &[positions], bounds, 0);
        let mut is_used = vec![false; count];
        let values = reference::integers(&indices.values, &draw.arena.buffers);
        values.into_iter().flat_map(|index| bounds.resolve(index)).for_each(|place| is_used[place] = true);
        (indices, is_used)
    }

    /// An operand that picks among `count` matrices.
    fn indexed(
        self,
        draw: &mut Draw,
        operand: usize,
        shape: [usize; 3],
        count: usize,
        spread: Spread,
    ) -> (View, Indices) {
        let (indices, is_used) = self.indices(draw, operand, shape[0], count, spread);
        let mut view = self.list(draw, operand, &is_used, [shape[1], shape[2]]);
        let step = std::mem::take(&mut view.layout.strides[0]);
        view.layout.shape[0] = shape[0];
        (view, Indices { step, ..indices })
    }

    /// `a`, which may be indexed, or the same at every position.
    pub fn left_operand(self, draw: &mut Draw, [positions, m, k]: [usize; 3]) -> (View, Option<Indices>) {
        match draw.rng.usize(..8) {
            0 | 1 => {
                let count = draw.length(positions);
                let (a, indices) = self.indexed(draw, 0, [positions, m, k], count, Spread::Uniform);
                (a, Some(indices))
            }
            2 => {
                let shared = self.list(draw, 0, &[true], [m, k]);
                (shared.with_layout(shared.layout.broadcast(&[positions, m, k])), None)
            }
            _ => (self.list(draw, 0, &vec![true; positions], [m, k]), None),
        }
    }

    fn case(self, draw: &mut Draw) -> Case {
        let [positions, count, m, n, k] = sizes(draw);
        let [m, n, k] = self.factors.rounded(draw, [m, n, k]);
        let (a, a_indices) = self.left_operand(draw, [positions, m, k]);
        let (spread, is_sorted) = order(draw);
        let (b, b_indices) = self.indexed(draw, 1, [positions, k, n], count, spread);
        let factors = self.factors.factors(draw, a, b);
        let case =
            draw.finish(Kernel::GatheredMatmul(GatheredMatmul { factors, a_indices, b_indices, is_sorted }));
        Case { period: self.is_repetitive.then_some(m * n), ..case }
    }
}

/// Gathered products in every layout: sorted, unsorted and falsely called sorted, of one row to many.
///
/// Equal operands give equal bits, in runs of any length.
pub fn gathered_products(trial: &mut Trial, dtypes: &[DType]) {
    for (count, is_flawed, is_repetitive) in [(21, false, false), (4, false, true), (3, true, false)] {
        trial.cases(count, Standard::Reference, |draw| {
            Recipe { factors: FactorRecipe::new(draw, dtypes), is_flawed, is_repetitive }.case(draw)
        });
    }
}
