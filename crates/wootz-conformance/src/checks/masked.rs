//! Block-masked products.

use wootz_kernel::{DType, Kernel, MaskedMatmul, Scalar, Shape, View};

use crate::case::Case;
use crate::draw::{Data, Draw, FactorRecipe, Placement, SPOILERS};
use crate::trial::Standard;
use crate::{Trial, reference};

/// Whether there is a mask for `a`, for `b` and for the output.
const MIXES: [[bool; 3]; 7] = [
    [true, true, true],
    [false, true, false],
    [false, false, true],
    [true, false, false],
    [true, true, false],
    [false, true, true],
    [true, false, true],
];

/// Which blocks are on.
#[derive(Clone, Copy)]
enum Pattern {
    /// Each with this chance.
    Random(f64),
    Causal,
    Banded,
}

impl Pattern {
    fn any(draw: &mut Draw, [rows, columns]: [usize; 2]) -> Pattern {
        if rows > 1 && columns > 1 && draw.one_in(3) {
            return draw.pick(&[Self::Causal, Self::Banded]);
        }
        Self::Random(if draw.one_in(20) {
            0.0
        } else {
            draw.pick(&[0.2, 0.5, 0.5, 0.5, 0.7, 0.7, 0.95, 1.0])
        })
    }

    fn is_on(self, draw: &mut Draw, [rows, columns]: [usize; 2], row: usize, column: usize) -> bool {
        let diagonal = row * columns / rows;
        match self {
            Self::Random(chance) => draw.rng.f64() < chance,
            Self::Causal => column <= diagonal,
            Self::Banded => column.abs_diff(diagonal) <= columns / 4,
        }
    }
}

/// `shape`, with one axis in `chances` cut down to be broadcast.
fn stored(draw: &mut Draw, shape: &[usize], chances: usize) -> Shape {
    shape.iter().map(|&length| if draw.one_in(chances) { 1 } else { length }).collect()
}

fn mask(draw: &mut Draw, recipe: FactorRecipe, dtype: DType, batch: &Shape, blocks: [usize; 2]) -> View {
    let matrix = stored(draw, &blocks, 10);
    let (shape, matrix) = (stored(draw, batch, 3).followed_by(&matrix), [matrix[0], matrix[1]]);
    // Powers of two keep a sum of integers exact.
    let scales = if recipe.data == Data::Whole { [1.0, -1.0, 0.5, 2.0] } else { [1.0, -0.7, 0.3, 1.9] };
    let pattern = Pattern::any(draw, matrix);
    let entry = |i: usize| {
        let is_on = pattern.is_on(draw, matrix, i / matrix[1] % matrix[0], i % matrix[1]);
        Scalar::Float(if is_on { draw.pick(&scales) } else { draw.pick(&[0.0, 0.0, -0.0]) })
    };
    let entries: Vec<_> = (0..shape.size()).map(entry).collect();
    let placement = if draw.rng.bool() { Placement::DENSE } else { draw.placement() };
    let view = draw.arena.place(dtype, &shape, placement, &entries);
    view.with_layout(view.layout.broadcast(&batch.followed_by(&blocks)))
}

/// For each block of `a` and of `b`, in how many of its products with a block of the other it takes part.
fn uses(draw: &Draw, masks: &[Option<View>; 3], matrices: usize, [m, n, k]: [usize; 3]) -> [Vec<usize>; 2] {
    let entries = masks
        .each_ref()
        .map(|mask| mask.as_ref().map(|mask| reference::elements(mask, &draw.arena.buffers[mask.buffer])));
    let is_on = |mask: usize, i: usize| entries[mask].as_ref().is_none_or(|entries| entries[i].real() != 0.0);
    let mut uses = [vec![0; matrices * m * k], vec![0; matrices * k * n]];
    for output in (0..matrices * m * n).filter(|&output| is_on(2, output)) {
        for depth in 0..k {
            let (a, b) = (output / n * k + depth, (output / (m * n) * k + depth) * n + output % n);
            if is_on(0, a) && is_on(1, b) {
                uses[0][a] += 1;
                uses[1][b] += 1;
            }
        }
    }
    uses
}

fn case(draw: &mut Draw, recipe: FactorRecipe, batch: Shape, sizes: [usize; 3]) -> Case {
    let (block, [m, n, k]) = (draw.pick(&[32, 64]), recipe.rounded(draw, sizes));
    let (mix, matrices) = (draw.in_step(&MIXES), [[m, k], [k, n], [m, n]]);
    let (blocks, bool_in_six) = (|length: usize| length.div_ceil(block), draw.pick(&[6, 6, 0, 3]));
    // Masks that leave no work show little else, so they are rare.
    let may_be_idle = draw.one_in(4);
    let (masks, uses) = loop {
        let masks = [0, 1, 2].map(|which| {
            let dtype = if draw.rng.usize(..6) < bool_in_six { DType::Bool } else { recipe.dtype };
            mix[which].then(|| mask(draw, recipe, dtype, &batch, matrices[which].map(blocks)))
        });
        let uses = uses(draw, &masks, batch.size(), [m, n, k].map(blocks));
        if may_be_idle || uses[0].iter().any(|&count| count > 0) {
            break (masks, uses);
        }
        draw.arena.buffers.clear();
    };

    let spoils_used_blocks = draw.rng.bool();
    let [a, b] = [0, 1].map(|which| {
        let [rows, columns] = matrices[which];
        let uses_at = |p, i, j| uses[which][(p * blocks(rows) + i / block) * blocks(columns) + j / block];
        let stored = stored(draw, &batch, 3);
        let view =
            recipe.operand(draw, which, [&stored, &batch], [rows, columns], |p, i, j| uses_at(p, i, j) > 0);
        // A spoiler in a block that only some outputs use must reach those, and no others.
        let is_partly_used = |&i: &usize| {
            let uses = uses_at(i / (rows * columns), i / columns % rows, i % columns);
            spoils_used_blocks && (1..blocks([n, m][which])).contains(&uses)
        };
        let tries: Vec<_> = (0..100).map(|_| draw.rng.usize(..view.layout.size())).collect();
        for element in tries.into_iter().filter(is_partly_used).take([m, n][which].div_ceil(16).min(6)) {
            let spoiler = Scalar::Float(draw.pick(&SPOILERS));
            draw.arena.overwrite(&view, element, spoiler);
        }
        view
    });
    let (factors, [a_mask, b_mask, output_mask]) = (recipe.factors(draw, a, b), masks);
    draw.finish(Kernel::MaskedMatmul(MaskedMatmul { factors, block, a_mask, b_mask, output_mask }))
}

/// Masked products with one to a few rows or columns, in every layout and with every mix of masks.
pub fn thin_masked_products(trial: &mut Trial, dtypes: &[DType]) {
    trial.cases(28, Standard::Reference, |draw| {
        let recipe = FactorRecipe::new(draw, dtypes);
        let batch = Shape::from(draw.pick::<&[usize]>(&[&[], &[], &[], &[], &[3], &[2, 3]]));
        let [long, k] = draw.pick(&[[200, 200], [700, 700], [700, 700], [130, 6000], [5000, 140]]);
        let [long, k] =
            [long, k].map(|most| draw.long_length(draw.budget(most / batch.size().isqrt()).max(130)));
        let few = draw.pick(&[1, 1, 1, 1, 1, 1, 2, 3, 4, 8, 9]);
        let sizes = if draw.rng.bool() { [long, few, k] } else { [few, long, k] };
        case(draw, recipe, batch, sizes)
    });
}

/// Masked products of several tiles likewise: ragged, deep, long, batched and large.
pub fn masked_products(trial: &mut Trial, dtypes: &[DType]) {
    // How many cases, their batch, and the most that `m`, `n` and `k` are.
    let families: [(usize, &[usize], [usize; 3]); 7] = [
        (11, &[], [330, 330, 400]),
        (2, &[], [40, 90, 60]),
        (2, &[], [130, 130, 4800]),
        (1, &[], [4500, 130, 100]),
        (3, &[2, 3], [170, 170, 200]),
        (1, &[150], [70, 70, 100]),
        (1, &[], [700, 700, 700]),
    ];
    for (count, batch, most) in families {
        trial.cases(count, Standard::Reference, |draw| {
            let recipe = FactorRecipe::new(draw, dtypes);
            let batch = batch.iter().map(|&length| draw.budget(length).max(2)).collect();
            let sizes = most.map(|most| draw.long_length(draw.budget(most).max(most.min(170))));
            case(draw, recipe, batch, sizes)
        });
    }
}
