//! Gather and scatter.

use wootz_kernel::{Bounds, Gather, Indices, Result, Scalar, ScanOp, Scatter, ScatterOp, View};

use super::totals::Total;
use super::{Estimate, copies, offsets, read};

/// The elements of an integer array.
pub fn integers(view: &View, buffers: &[Vec<u8>]) -> Vec<i128> {
    let integer = |x| if let Scalar::Int(x) = x { x } else { unreachable!("indices are integers") };
    read(view, buffers).into_iter().map(integer).collect()
}

/// The places that each array names. The error is the first by position, then by array.
pub fn places(arrays: &[(&View, Bounds)], buffers: &[Vec<u8>]) -> Result<Vec<Vec<usize>>> {
    let values: Vec<_> = arrays.iter().map(|(view, _)| integers(view, buffers)).collect();
    let mut places = vec![Vec::new(); arrays.len()];
    for position in 0..values[0].len() {
        for ((values, &(_, bounds)), places) in values.iter().zip(arrays).zip(&mut places) {
            // Back ends use `Bounds::resolve`, so the reference does without it.
            let (index, length) = (values[position], bounds.length as i128);
            let place = if index < 0 && bounds.wraps { index + length } else { index };
            if place < 0 || place + bounds.window as i128 > length {
                return Err(bounds.error(index));
            }
            places.push(place as usize);
        }
    }
    Ok(places)
}

/// How far the indices move an offset, at each position.
fn moves(indices: &[Indices], buffers: &[Vec<u8>]) -> Result<Vec<isize>> {
    let arrays: Vec<_> = indices.iter().map(|array| (&array.values, array.bounds)).collect();
    let places = places(&arrays, buffers)?;
    let at =
        |p: usize| places.iter().zip(indices).map(|(places, array)| places[p] as isize * array.step).sum();
    Ok((0..places[0].len()).map(at).collect())
}

pub fn gather(Gather { source, indices, .. }: &Gather, buffers: &[Vec<u8>]) -> Result<Vec<Estimate>> {
    let moves = moves(indices, buffers)?;
    let width = source.layout.size() / moves.len();
    let element = |(i, offset): (usize, usize)| {
        let moved = offset.wrapping_add_signed(moves[i / width]);
        Estimate::copy_of(&buffers[source.buffer][moved * source.dtype.size()..], source.dtype)
    };
    Ok(offsets(&source.layout).into_iter().enumerate().map(element).collect())
}

/// For each row of the output, the positions that update it, in order.
pub fn updaters(scatter: &Scatter, buffers: &[Vec<u8>]) -> Result<Vec<Vec<usize>>> {
    let (moves, mut updaters) = (moves(&scatter.indices, buffers)?, vec![Vec::new(); scatter.extents()[0]]);
    for (position, row) in offsets(&scatter.rows).into_iter().enumerate() {
        updaters[row.wrapping_add_signed(moves[position])].push(position);
    }
    Ok(updaters)
}

pub fn scatter(scatter: &Scatter, buffers: &[Vec<u8>]) -> Result<Vec<Estimate>> {
    let (updaters, [_, width]) = (updaters(scatter, buffers)?, scatter.extents());
    let updates = copies(&scatter.updates, buffers);
    let element = |(i, old): (usize, Estimate)| {
        let mut updates = updaters[i / width].iter().map(|position| updates[position * width + i % width]);
        let op = match scatter.op {
            _ if updates.len() == 0 => return old,
            ScatterOp::Set => return updates.next_back().unwrap_or(old),
            ScatterOp::Sum => ScanOp::Sum,
            ScatterOp::Prod => ScanOp::Prod,
            ScatterOp::Max => ScanOp::Max,
            ScatterOp::Min => ScanOp::Min,
        };
        let mut total = Total::new(op, scatter.output.dtype);
        [old].into_iter().chain(updates).for_each(|x| total.add(x.value));
        total.estimate()
    };
    Ok(copies(&scatter.source, buffers).into_iter().enumerate().map(element).collect())
}
