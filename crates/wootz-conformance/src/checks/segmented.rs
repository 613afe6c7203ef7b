//! Products over parts of K.

use wootz_kernel::{Bounds, DType, Kernel, SegmentedMatmul, Shape, View};

use crate::Trial;
use crate::case::Case;
use crate::draw::{Draw, FactorRecipe, Flaw, INDEX_DTYPES, Placement, range_of, spell};
use crate::trial::Standard;

/// The batch, and the most that `m`, `n` and `k` are.
const SIZES: [(&[usize], [usize; 3]); 7] = [
    (&[5], [280, 280, 700]),
    (&[9], [70, 140, 300]),
    (&[3], [40, 40, 6000]),
    (&[300], [24, 40, 1500]),
    (&[2, 3], [100, 70, 200]),
    (&[6], [1, 300, 500]),
    (&[], [150, 9, 400]),
];

/// The start and the end of `count` segments within `0..=k`.
fn segments(draw: &mut Draw, count: usize, k: usize) -> Vec<[usize; 2]> {
    let (gap, multiple) = (draw.pick(&[0, 1, 1, 3]), draw.pick(&[1, 1, 1, 8, 64]));
    let mut cuts: Vec<_> = (0..=count).map(|_| draw.rng.usize(..=k) / multiple * multiple).collect();
    cuts.sort_unstable();
    if count > 1 && draw.rng.bool() {
        (cuts[0], cuts[count]) = (0, k + gap);
    }
    // A gap puts what no segment uses just outside of each.
    let mut segments: Vec<_> = cuts.windows(2).map(|cut| [cut[0], cut[1].saturating_sub(gap)]).collect();
    for _ in 0..(count / 2).min(4) {
        let (which, other) = (draw.rng.usize(..count), draw.rng.usize(..count));
        let ([start, end], [_, other_end]) = (segments[which], segments[other]);
        let (empty, reversed, overlapping) = ([start, start], [end, start], [start, other_end]);
        segments[which] =
            draw.pick(&[empty, reversed, overlapping, overlapping, [k, k], [start, k.min(start + 1)]]);
    }
    if draw.one_in(3) {
        draw.rng.shuffle(&mut segments);
    }
    segments
}

fn case(draw: &mut Draw, recipe: FactorRecipe, flaw: Option<Flaw>) -> Case {
    let (batch, most) = draw.in_step(&SIZES);
    let batch: Shape = batch.iter().map(|&length| draw.budget(length).max(length.min(5))).collect();
    let sizes = most.map(|most| draw.long_length(draw.budget(most).max(most.min(140))));
    let [m, n, k] = recipe.rounded(draw, sizes);

    let is_plain = !recipe.is_awkward && flaw.is_none();
    let dtypes = [(); 2].map(|()| if is_plain { DType::U32 } else { draw.pick(&INDEX_DTYPES) });
    let reach = dtypes.iter().fold(k as i128, |reach, &dtype| reach.min(*range_of(dtype).end()));
    let segments = segments(draw, batch.size(), reach as usize);
    let bounds = Bounds { axis: 1, length: k, window: 0, wraps: false };
    let views: [View; 2] = if is_plain {
        // As users give them: the two columns of one array.
        let values = spell(draw, segments.as_flattened(), DType::U32, bounds, None);
        let pairs = draw.arena.place(DType::U32, &batch.followed_by(&[2]), Placement::DENSE, &values);
        let mut columns = [(); 2].map(|()| pairs.with_layout(pairs.layout.select(0..batch.len())));
        columns[1].layout.offset += 1;
        columns
    } else {
        [0, 1].map(|end| {
            let places: Vec<_> = segments.iter().map(|segment| segment[end]).collect();
            let values = spell(draw, &places, dtypes[end], bounds, flaw);
            draw.array_of(dtypes[end], &batch, &values)
        })
    };

    let is_used = |position: usize, depth| (segments[position][0]..segments[position][1]).contains(&depth);
    let shared: Shape = batch.iter().map(|_| 1).collect();
    let stored = [(); 2].map(|()| if batch.size() < 10 && draw.one_in(4) { &batch } else { &shared });
    let a =
        recipe.operand(draw, 0, [stored[0], &batch], [m, k], |position, _, depth| is_used(position, depth));
    let b =
        recipe.operand(draw, 1, [stored[1], &batch], [k, n], |position, depth, _| is_used(position, depth));
    let factors = recipe.factors(draw, a, b);
    draw.finish(Kernel::SegmentedMatmul(SegmentedMatmul { factors, segments: views }))
}

/// Segmented products in every layout, with segments that are empty, reversed, overlapping or out of range.
pub fn segmented_products(trial: &mut Trial, dtypes: &[DType]) {
    for (count, is_flawed) in [(24, false), (4, true)] {
        trial.cases(count, Standard::Reference, |draw| {
            let recipe = FactorRecipe::new(draw, dtypes);
            let flaw = is_flawed.then(|| draw.in_step(&Flaw::ALL));
            case(draw, recipe, flaw)
        });
    }
}
