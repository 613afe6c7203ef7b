//! Gather and scatter.

use wootz_kernel::{DType, Gather, Kernel, Kind, Scalar, Scatter, Shape, View};

use super::dtypes_where;
use crate::Trial;
use crate::draw::{Data, Draw};
use crate::trial::Standard;

/// How many cases, and the most elements in the table and in the rows picked from it.
const SIZES: [(usize, usize); 2] = [(42, 6000), (4, 300_000)];

/// Gathers of every dtype, by indices of every dtype: negative, repeated and out of range.
pub fn gathers(trial: &mut Trial) {
    for (count, size) in SIZES {
        trial.cases(count, Standard::Reference, |draw| {
            let dtype = draw.in_turn(&DType::ALL);
            let Indexing { table, indices, picked } = indexing(draw, size);
            let source = draw.array(Data::Anything, dtype, &table);
            let output = draw.contiguous_output(dtype, &picked);
            draw.finish(Kernel::Gather(Gather { source, indices, output }))
        });
    }
}

/// Scatters likewise. Fractions show whether a row's updates are added in order.
pub fn scatters(trial: &mut Trial) {
    let mut dtypes = dtypes_where(|dtype| dtype != DType::Bool && !dtype.is_half());
    dtypes.extend([DType::F32; 3]);
    for (count, size) in SIZES {
        trial.cases(count, Standard::Reference, |draw| {
            let (dtype, placement) = (draw.in_turn(&dtypes), draw.contiguous());
            let Indexing { table, indices, picked } = indexing(draw, size);
            let target = draw.placed(Data::Fractions, dtype, &table, placement);
            let updates = draw.array(Data::Fractions, dtype, &picked);
            draw.finish(Kernel::Scatter(Scatter { target, indices, updates }))
        });
    }
}

struct Indexing {
    table: Shape,
    indices: Vec<View>,
    /// The shape of the indices, followed by a row's.
    picked: Shape,
}

fn indexing(draw: &mut Draw, size: usize) -> Indexing {
    let ranks = [draw.pick(&[0, 1, 1, 1, 2]), draw.pick(&[1, 1, 1, 2, 3]), draw.pick(&[0, 1, 1, 1, 2, 3])];
    let row = draw.shape(ranks[0], 600);
    let rows = (draw.budget(size) / row.size()).max(2);
    let (indexed, places) = (draw.shape(ranks[1], rows), draw.shape(ranks[2], rows));
    let out_of_range = draw.one_in(4);
    let indices = indexed.iter().map(|&length| index_array(draw, &places, length, out_of_range)).collect();
    Indexing { table: indexed.followed_by(&row), indices, picked: places.followed_by(&row) }
}

fn index_array(draw: &mut Draw, shape: &Shape, length: usize, out_of_range: bool) -> View {
    let dtype = if draw.one_in(3) { DType::I32 } else { draw.pick(&dtypes_where(DType::is_integer)) };
    let (bits, length) = (8 * dtype.size(), length as i128);
    let least = if dtype.kind() == Kind::Signed { -1_i128 << (bits - 1) } else { 0 };
    let greatest = least + (1 << bits) - 1;
    let (low, high) = (least.max(-length), greatest.min(length - 1));

    let mut stored = shape.clone();
    if !shape.is_empty() && draw.one_in(6) {
        stored[draw.rng.usize(..shape.len())] = 1;
    }
    let index = |_| if draw.one_in(4) { draw.pick(&[low, 0, high]) } else { draw.rng.i128(low..=high) };
    let mut values: Vec<_> = (0..stored.size()).map(index).map(Scalar::Int).collect();
    if out_of_range {
        // Several, so that the first must be found. 2³² is in range if it is cut down to 32 bits.
        for bad in [length, -length - 1, least, greatest, 1 << 32] {
            if (least..=greatest).contains(&bad) && draw.rng.bool() {
                values[draw.rng.usize(..stored.size())] = Scalar::Int(bad);
            }
        }
    }
    let view = draw.array_of(dtype, &stored, &values);
    view.with_layout(view.layout.broadcast(shape))
}
