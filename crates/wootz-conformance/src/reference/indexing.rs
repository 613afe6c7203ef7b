//! Gather and scatter.

use wootz_kernel::{BinaryOp, Error, Gather, Result, Scalar, Scatter, View};

use super::operations::binary;
use super::{Estimate, read};

/// The row-major position in `table` of each element that `indices` pick.
fn positions(table: &View, indices: &[View], buffers: &[Vec<u8>]) -> Result<Vec<usize>> {
    let (indexed, row) = table.layout.shape.split_at(indices.len());
    let width: usize = row.iter().product();
    let indices: Vec<_> = indices.iter().map(|view| read(view, buffers)).collect();
    let mut positions = Vec::new();
    for place in 0..indices[0].len() {
        let mut row = 0;
        for (array, &length) in indices.iter().zip(indexed) {
            let Scalar::Int(index) = array[place] else { unreachable!("indices are integers") };
            if !(-(length as i128)..length as i128).contains(&index) {
                return Err(Error::Index { index, length });
            }
            row = row * length + index.rem_euclid(length as i128) as usize;
        }
        positions.extend(row * width..(row + 1) * width);
    }
    Ok(positions)
}

pub fn gather(gather: &Gather, buffers: &[Vec<u8>]) -> Result<Vec<Estimate>> {
    let source = read(&gather.source, buffers);
    let positions = positions(&gather.source, &gather.indices, buffers)?;
    Ok(positions.into_iter().map(|position| Estimate::exactly(source[position])).collect())
}

pub fn scatter(scatter: &Scatter, buffers: &[Vec<u8>]) -> Result<Vec<Estimate>> {
    let (mut target, dtype) = (read(&scatter.target, buffers), scatter.target.dtype);
    let positions = positions(&scatter.target, &scatter.indices, buffers)?;
    for (position, update) in positions.into_iter().zip(read(&scatter.updates, buffers)) {
        target[position] = binary(BinaryOp::Add, target[position], update, dtype).value.cast(dtype);
    }
    Ok(target.into_iter().map(Estimate::exactly).collect())
}
