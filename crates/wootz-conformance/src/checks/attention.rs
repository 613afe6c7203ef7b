//! Attention and its gradient.

use wootz_kernel::DType::{BF16, Bool, F16, F32, F64};
use wootz_kernel::{
    Attended, Attention, AttentionGradient, AttentionShape, Band, DType, Kernel, Scalar, View,
};

use crate::case::Case;
use crate::draw::{Data, Draw, Placement, Spacing};
use crate::trial::Standard;
use crate::{Trial, reference};

/// A dtype, the depth of keys and the width of values: what a back end compiles a kernel for.
pub type Head = (DType, usize, usize);

/// The heads that most language models have.
pub const HALF_HEADS: &[Head] = &[(BF16, 128, 128), (BF16, 64, 64), (F16, 64, 64)];
/// The same in single precision, with and without TF32.
pub const FLOAT_HEADS: &[Head] = &[(F32, 64, 64), (F32, 128, 128)];
/// The narrowest and the widest, unequal ones, and ones that fill no vector.
pub const ODD_HEADS: &[Head] = &[
    (BF16, 16, 16),
    (BF16, 256, 256),
    (F16, 80, 80),
    (BF16, 192, 128),
    (F16, 1, 255),
    (F32, 33, 7),
    (F32, 256, 200),
    (F64, 20, 50),
];
/// Some of each.
pub const MIXED_HEADS: &[Head] =
    &[(BF16, 128, 128), (F16, 64, 64), (F32, 64, 64), (BF16, 72, 256), (F64, 19, 3)];

/// The most terms of a case's products, roughly.
const WORK: usize = 30_000_000;

/// Sequences of one query to several tiles, under every kind of band and mask.
pub fn attentions(trial: &mut Trial, heads: &[Head]) {
    trial.cases(24, Standard::Reference, |draw| {
        let attended = sequences(draw, heads, WORK);
        forward(draw, attended)
    });
}

/// One or a few queries against a long cache, where the keys have to be split to keep a device busy.
pub fn decodings(trial: &mut Trial, heads: &[Head]) {
    trial.cases(20, Standard::Reference, |draw| {
        let head = draw.in_turn(heads);
        let most_keys = draw.pick(&[60, 700, 2500, 5000]);
        let keys = draw.long_length(draw.budget(most_keys));
        let lengths = [draw.pick(&[1, 1, 1, 2, 4, 7]), keys];
        let attended = operands(draw, head, lengths, WORK / 4);
        forward(draw, attended)
    });
}

/// Gradients, from the statistics that the reference gives and any row sums.
pub fn attention_gradients(trial: &mut Trial, heads: &[Head]) {
    trial.cases(16, Standard::Reference, |draw| {
        let attended = sequences(draw, heads, WORK * 2 / 3);
        let (dtype, [result, pairs]) = (attended.q.dtype, result_shapes(&attended));
        // Only the number of outputs matters to the reference.
        let forward = Attention { attended: attended.clone(), outputs: vec![attended.q.clone(); 2] };
        let results =
            reference::run(&Kernel::Attention(forward), &draw.arena.buffers).expect("it has no indices");
        let values: Vec<_> = results[1].iter().map(|estimate| estimate.value).collect();
        let statistics = draw.arena.place(dtype.widened(), &pairs, Placement::DENSE, &values);
        let row_sums = draw.placed(Data::Fractions, dtype.widened(), &result[..3], Placement::DENSE);
        let cotangent = input(draw, dtype, result);
        let outputs = [&attended.q, &attended.k, &attended.v].map(|view| {
            let shape = view.layout.shape[..].try_into().expect("it has four axes");
            output(draw, dtype, shape)
        });
        let gradient = AttentionGradient { attended, cotangent, statistics, row_sums, outputs };
        draw.finish(Kernel::AttentionGradient(gradient))
    });
}

fn forward(draw: &mut Draw, attended: Attended) -> Case {
    let (dtype, [result, pairs]) = (attended.q.dtype, result_shapes(&attended));
    let mut outputs = vec![output(draw, dtype, result)];
    if !draw.one_in(4) {
        outputs.push(draw.arena.reserve(dtype.widened(), &pairs, Placement::DENSE));
    }
    draw.finish(Kernel::Attention(Attention { attended, outputs }))
}

/// Of the result, and of the statistics.
fn result_shapes(attended: &Attended) -> [[usize; 4]; 2] {
    let shape = attended.shape();
    [shape.width, 2].map(|last| [shape.batch, shape.heads(), shape.queries, last])
}

fn sequences(draw: &mut Draw, heads: &[Head], work: usize) -> Attended {
    let head @ (_, depth, width) = draw.in_turn(heads);
    let longest = (draw.budget(work) / (depth + width)).isqrt().min(600);
    let keys = if draw.one_in(3) { draw.length(longest) } else { draw.long_length(longest) };
    let queries = if draw.rng.bool() { keys } else { draw.length(longest) };
    operands(draw, head, [queries, keys], work)
}

fn operands(
    draw: &mut Draw,
    (dtype, depth, width): Head,
    [queries, keys]: [usize; 2],
    work: usize,
) -> Attended {
    let mut room = (draw.budget(work) / (queries.max(4) * keys * (depth + width))).max(2);
    let [group, key_heads, batch] = [&[1, 1, 2, 3, 4, 8][..], &[1, 2, 3], &[1, 2, 3]].map(|counts| {
        let count = draw.pick(counts).min(room);
        room /= count;
        count
    });
    let band = band(draw, queries, keys);
    let shape = AttentionShape { batch, key_heads, group, queries, keys, depth, width, band };
    // Scores spread over a few units, so that a handful of keys outweigh the rest. Some spread widely.
    let scale = draw.pick(&[6.0, 6.0, 6.0, 6.0, 1.0, 150.0, -6.0, 0.0]) / (depth as f64).sqrt();
    Attended {
        q: input(draw, dtype, [batch, shape.heads(), queries, depth]),
        k: input(draw, dtype, [batch, key_heads, keys, depth]),
        v: input(draw, dtype, [batch, key_heads, keys, width]),
        scale,
        band,
        mask: match draw.rng.usize(..5) {
            0 => Some(mask(draw, Bool, &shape)),
            1 => Some(mask(draw, dtype, &shape)),
            _ => None,
        },
        allow_tf32: dtype == F32 && scale.abs() < 2.0 && draw.one_in(3),
    }
}

/// Causal, unlimited, a causal window, or a window on both sides.
fn band(draw: &mut Draw, queries: usize, keys: usize) -> Band {
    let reach = draw.length(keys) - 1;
    let (behind, ahead) = draw.pick(&[
        (keys, 0),
        (keys, 0),
        (keys, 0),
        (keys, queries),
        (keys, queries),
        (reach, 0),
        (reach, reach),
    ]);
    Band { behind: behind.min(keys - 1), ahead: ahead.clamp(queries.saturating_sub(keys), queries - 1) }
}

/// Each row hides keys at random, at its start, at its end, or all of them. Any axis may be broadcast.
fn mask(draw: &mut Draw, dtype: DType, shape: &AttentionShape) -> View {
    let whole = [shape.batch, shape.heads(), shape.queries, shape.keys];
    let mut stored = whole;
    for (length, chances) in stored.iter_mut().zip([2, 2, 3, 10]) {
        if draw.one_in(chances) {
            *length = 1;
        }
    }
    let hidden = draw.pick(&[f64::NEG_INFINITY, -3e38, -1000.0]);
    let mut values = Vec::new();
    for _ in 0..stored[..3].iter().product::<usize>() {
        let (style, cut) = (draw.rng.usize(..8), draw.rng.usize(..stored[3]));
        values.extend((0..stored[3]).map(|key| {
            let keeps = match style {
                0 => false,
                1 | 2 => key >= cut,
                3 => key <= cut,
                _ => !draw.one_in(3),
            };
            match dtype {
                Bool => Scalar::Bool(keeps),
                _ => Scalar::Float(if keeps { 4.0 * draw.rng.f64() - 2.0 } else { hidden }),
            }
        }));
    }
    let view = draw.array_of(dtype, &stored, &values);
    view.with_layout(view.layout.broadcast(&whole))
}

/// Mostly as models have them, and now and then anyhow.
fn input(draw: &mut Draw, dtype: DType, shape: [usize; 4]) -> View {
    if draw.one_in(6) {
        return draw.array(Data::Fractions, dtype, &shape);
    }
    let placement = Placement { spacing: draw.pick(&[Spacing::Dense, Spacing::Aligned]), transposed: false };
    in_either_order(draw, shape, |draw, stored| draw.placed(Data::Fractions, dtype, stored, placement))
}

fn output(draw: &mut Draw, dtype: DType, shape: [usize; 4]) -> View {
    use Spacing::*;
    let placement =
        Placement { spacing: draw.pick(&[Dense, Dense, Dense, Dense, Aligned, Ragged]), transposed: false };
    in_either_order(draw, shape, |draw, stored| draw.arena.reserve(dtype, stored, placement))
}

/// An array that is stored head by head, or token by token.
fn in_either_order(draw: &mut Draw, shape: [usize; 4], store: impl Fn(&mut Draw, &[usize]) -> View) -> View {
    let order = draw.pick(&[[0, 1, 2, 3], [0, 2, 1, 3]]);
    let view = store(draw, &order.map(|axis| shape[axis]));
    view.with_layout(view.layout.select(order))
}
