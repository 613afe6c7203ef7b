//! Boxes of indices, and the ways to go through them.

use std::ops::Range;

/// Equal cells that cover some axes; the last along each may be smaller.
#[derive(Clone, Copy)]
pub struct Grid<const N: usize> {
    /// The length of each axis.
    pub lengths: [usize; N],
    /// The size of a cell.
    pub cell: [usize; N],
}

impl<const N: usize> Grid<N> {
    /// The cells along an axis. An empty axis has one, which is empty.
    fn along(&self, axis: usize) -> usize {
        self.lengths[axis].div_ceil(self.cell[axis]).max(1)
    }

    /// The number of cells.
    pub fn count(&self) -> usize {
        (0..N).map(|axis| self.along(axis)).fold(1, usize::saturating_mul)
    }

    /// A cell, by its place in row-major order.
    pub fn get(&self, mut index: usize) -> [Range<usize>; N] {
        let mut cell = [const { 0..0 }; N];
        for axis in (0..N).rev() {
            let start = index % self.along(axis) * self.cell[axis];
            cell[axis] = start..self.lengths[axis].min(start + self.cell[axis]);
            index /= self.along(axis);
        }
        cell
    }
}

/// The points of a box, in row-major order.
pub fn points([outer, middle, inner]: [Range<usize>; 3]) -> impl Iterator<Item = [usize; 3]> {
    outer.flat_map(move |first| {
        let inner = inner.clone();
        middle.clone().flat_map(move |second| inner.clone().map(move |third| [first, second, third]))
    })
}

/// Fills `table` with the offsets of an array's elements, in row-major order.
pub fn tabulate(table: &mut Vec<u32>, first: usize, shape: [usize; 4], strides: [usize; 4]) {
    table.clear();
    for [a, b, c] in points([0..shape[0], 0..shape[1], 0..shape[2]]) {
        let start = first + a * strides[0] + b * strides[1] + c * strides[2];
        table.extend((0..shape[3] as u32).map(|index| start as u32 + index * strides[3] as u32));
    }
}

/// Cuts an increasing table into runs of entries that are `step` apart: their places, and the first entry.
pub fn runs(table: &[u32], step: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut start = 0;
    table.chunk_by(move |&before, &after| (after - before) as usize == step).map(move |run| {
        start += run.len();
        (start - run.len()..start, run[0] as usize)
    })
}
