//! Arrays of any layout, addressed by position in row-major order.
//!
//! Kernels cut up positions, never memory, so the order of their work does not depend on strides.

use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;
use wootz_kernel::{DType, Layout, Memory, View};

use super::{Matrix, MatrixMut, copy};
use crate::runtime::{Allocation, Launch};
use crate::simd::{AnySimd, prefetch};

/// The runs of a transposed array that share a cache line, if it is of `float32`.
pub const ACROSS: usize = 16;

/// A rectangle of positions, which does not wrap around: `start % pitch + columns <= pitch` if it has
/// several rows. Its values are held densely, row after row.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The first position.
    pub start: usize,
    /// The number of runs.
    pub rows: usize,
    /// The positions in each run.
    pub columns: usize,
    /// From the start of one run to the start of the next.
    pub pitch: usize,
}

impl Block {
    /// Consecutive positions.
    pub fn run(positions: Range<usize>) -> Block {
        Block { start: positions.start, rows: 1, columns: positions.len(), pitch: positions.len() }
    }

    /// A part of a matrix of positions whose rows are `pitch` long.
    pub fn of(rows: Range<usize>, columns: Range<usize>, pitch: usize) -> Block {
        Block { start: rows.start * pitch + columns.start, rows: rows.len(), columns: columns.len(), pitch }
    }

    /// The number of positions.
    pub fn size(&self) -> usize {
        self.rows * self.columns
    }

    fn is_run(&self) -> bool {
        self.rows == 1 || self.columns == self.pitch
    }
}

/// A part of a block over which strides are constant.
pub struct Patch {
    /// How many of the block's values come before it.
    pub at: usize,
    /// The offset of its first element.
    pub offset: isize,
    /// Its rows and columns.
    pub shape: [usize; 2],
    /// The steps between them.
    pub strides: [isize; 2],
}

/// The map from positions to offsets, in the fewest axes.
pub struct Walk {
    /// Lengths and strides, innermost first; at least one.
    axes: SmallVec<[(usize, isize); 4]>,
    size: usize,
}

impl Walk {
    /// Through these axes of `layout`, outermost first, from offset 0.
    #[inline]
    pub fn new(layout: &Layout, order: impl DoubleEndedIterator<Item = usize>) -> Walk {
        let (shape, strides) = (&layout.shape[..], &layout.strides[..]);
        let (mut axes, mut size) = (SmallVec::new(), 1);
        let mut open = (1, 1);
        for (length, stride) in order.rev().map(|axis| (shape[axis], strides[axis])) {
            size *= length;
            if length == 1 || stride == open.0 as isize * open.1 {
                open.0 *= length;
            } else if let finished @ (2.., _) = std::mem::replace(&mut open, (length, stride)) {
                axes.push(finished);
            }
        }
        axes.push(open);
        Walk { axes, size }
    }

    /// The number of positions.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The length and stride of the longest runs with a constant stride.
    pub fn innermost(&self) -> (usize, isize) {
        self.axes[0]
    }

    /// Whether neighbours in memory lie across runs and not along them. Then [`ACROSS`] runs are best read
    /// together.
    pub fn is_transposed(&self) -> bool {
        matches!(self.axes[..], [(_, along), (_, 1), ..] if along.unsigned_abs() > 1)
    }

    /// The offset of a position.
    #[inline]
    pub fn offset(&self, mut position: usize) -> isize {
        assert!(position < self.size);
        let mut offset = 0;
        for &(length, stride) in &self.axes {
            if position < length {
                return offset + position as isize * stride;
            }
            offset += (position % length) as isize * stride;
            position /= length;
        }
        offset
    }

    /// The offsets of consecutive positions, plus `start`.
    pub fn offsets(&self, start: isize, positions: Range<usize>, into: &mut [isize]) {
        self.patches(Block::run(positions), &mut |Patch { at, offset, shape, strides }| {
            for (row, into) in into[at..].chunks_exact_mut(shape[1]).take(shape[0]).enumerate() {
                let first = start + offset + row as isize * strides[0];
                match strides[1] {
                    0 => into.fill(first),
                    step => into.iter_mut().zip(0..).for_each(|(into, column)| *into = first + column * step),
                }
            }
        });
    }

    /// The first offset and the stride of a block that lies in one innermost run.
    #[inline]
    fn run(&self, block: Block) -> Option<(isize, isize)> {
        let (length, stride) = self.innermost();
        let first = if block.start < length { block.start } else { block.start % length };
        (block.is_run() && first + block.size() <= length).then(|| (self.offset(block.start), stride))
    }

    /// Cuts a block into patches, each of which is a dense range of the block's values.
    pub fn patches(&self, block: Block, visit: &mut dyn FnMut(Patch)) {
        assert!(block.start + (block.rows - 1) * block.pitch + block.columns <= self.size);
        let (length, stride) = self.innermost();
        let Some(&(height, row_stride)) = self.axes.get(1) else {
            let (shape, strides) = ([block.rows, block.columns], [block.pitch as isize * stride, stride]);
            return visit(Patch { at: 0, offset: self.offset(block.start), shape, strides });
        };
        let mut at = 0;
        while at < block.size() {
            let (position, left) = match block.is_run() {
                true => (block.start + at, block.size() - at),
                false => (
                    block.start + at / block.columns * block.pitch + at % block.columns,
                    block.columns - at % block.columns,
                ),
            };
            let columns = left.min(length - position % length);
            let (alike, step) = match columns {
                _ if columns == length && block.is_run() => (left / length, 1),
                _ if columns == block.columns && block.pitch.is_multiple_of(length) => {
                    ((block.size() - at) / columns, block.pitch / length)
                }
                _ if columns == length => (left / length, 1),
                _ => (1, 1),
            };
            let rows = alike.min((height - position / length % height).div_ceil(step));
            visit(Patch {
                at,
                offset: self.offset(position),
                shape: [rows, columns],
                strides: [row_stride * step as isize, stride],
            });
            at += rows * columns;
        }
    }
}

/// An operand of a launch.
///
/// Reading is safe, since only a task that owns some positions may write them, which is `unsafe`.
pub struct Array<'a> {
    origin: *mut u8,
    dtype: DType,
    walk: Walk,
    borrows: PhantomData<&'a [u8]>,
}

// SAFETY: through a shared array one can only read, or promise to be alone.
unsafe impl Sync for Array<'_> {}

impl<'a> Array<'a> {
    /// A view in row-major order.
    pub fn new(launch: &Launch<'a>, view: &View) -> Self {
        Self::in_order(launch, view, 0..view.layout.rank())
    }

    /// These axes of a view, outermost first. The others stay at index 0.
    #[inline]
    pub fn in_order(launch: &Launch<'a>, view: &View, order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let walk = Walk::new(&view.layout, order);
        Array { origin: launch.origin(view), dtype: view.dtype, walk, borrows: PhantomData }
    }

    /// The first element of every `step` in an allocation.
    pub fn every(step: usize, allocation: &'a Allocation, dtype: DType) -> Self {
        let walk = Walk::new(&Layout::contiguous(&[allocation.size() / dtype.size() / step, step]), 0..1);
        Array { origin: allocation.start(), dtype, walk, borrows: PhantomData }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements lie.
    pub fn walk(&self) -> &Walk {
        &self.walk
    }

    /// The address of the element at `offset` from the first.
    #[inline]
    fn address(&self, offset: isize) -> *mut u8 {
        self.origin.wrapping_offset(offset * self.dtype.size() as isize)
    }

    /// One element.
    #[inline]
    pub fn get<T: bytemuck::Pod>(&self, position: usize) -> T {
        assert!(size_of::<T>() == self.dtype.size());
        // SAFETY: `offset` checks the position, and any bits are a `T`.
        unsafe { *self.address(self.walk.offset(position)).cast() }
    }

    /// The memory of a block, if its elements follow each other there.
    #[inline]
    pub fn locate(&self, block: Block) -> Option<*mut [u8]> {
        let (offset, stride) = self.walk.run(block)?;
        let bytes =
            std::ptr::slice_from_raw_parts_mut(self.address(offset), block.size() * self.dtype.size());
        (stride == 1 || block.size() == 1).then_some(bytes)
    }

    /// The values of a block without a copy, if they are dense; or its one value, if that is repeated.
    #[inline]
    pub fn borrow(&self, block: Block) -> Option<&'a [u8]> {
        let (offset, stride) = match self.walk.axes[..] {
            [(_, 0)] => (0, 0),
            _ => self.walk.run(block)?,
        };
        let count = if stride == 0 { 1 } else { block.size() };
        // SAFETY: `run` checked that these are elements of the array.
        (stride == 1 || count == 1)
            .then(|| unsafe { std::slice::from_raw_parts(self.address(offset), count * self.dtype.size()) })
    }

    /// The matrix that starts at a position.
    ///
    /// # Safety
    ///
    /// Its axes are among those that this array left out of its view.
    #[inline]
    pub unsafe fn matrix_at(&self, position: usize, shape: [usize; 2], strides: [isize; 2]) -> Matrix<'a> {
        // SAFETY: `offset` checks the position, so by the caller's promise these are elements of the view.
        unsafe { Matrix::from_raw(self.address(self.walk.offset(position)), self.dtype, shape, strides) }
    }

    fn patch(&self, patch: &Patch) -> Matrix<'a> {
        // SAFETY: the patch comes from this array's walk, which checks its bounds.
        unsafe { Matrix::from_raw(self.address(patch.offset), self.dtype, patch.shape, patch.strides) }
    }

    /// Copies a block into `values` of `dtype`, which is this array's own or its widened one.
    pub fn copy_out(&self, simd: AnySimd, block: Block, dtype: DType, values: &mut [u8]) {
        self.walk.patches(block, &mut |patch| {
            let into =
                MatrixMut::new(&mut values[patch.at * dtype.size()..], dtype, patch.shape, patch.shape[1]);
            copy(simd, self.patch(&patch), into);
        });
    }

    /// The values of a block as `dtype`: in place if possible, else copied to the start of `spare`.
    pub fn read<'v>(&'v self, simd: AnySimd, block: Block, dtype: DType, spare: &'v mut [u8]) -> &'v [u8] {
        let bytes = block.size() * dtype.size();
        self.borrow(block).filter(|values| values.len() == bytes).unwrap_or_else(|| {
            self.copy_out(simd, block, dtype, spare);
            &spare[..bytes]
        })
    }

    /// Brings the values at some positions into cache, if they lie side by side. Positions may lie beyond the last.
    pub fn prefetch(&self, positions: Range<usize>) {
        let existing = positions.start..positions.end.min(self.walk.size());
        if !existing.is_empty()
            && let Some(bytes) = self.borrow(Block::run(existing))
        {
            bytes.chunks(64).for_each(|line| prefetch::<2>(line.as_ptr()));
        }
    }

    /// Writes the values of a block.
    ///
    /// # Safety
    ///
    /// The array is an output, and nothing else uses these positions meanwhile.
    pub unsafe fn write(&self, simd: AnySimd, block: Block, values: &[u8]) {
        self.walk.patches(block, &mut |patch| {
            let from =
                Matrix::new(&values[patch.at * self.dtype.size()..], self.dtype, patch.shape, patch.shape[1]);
            // SAFETY: the caller's promise; and the elements of an output are distinct.
            copy(simd, from, unsafe { MatrixMut::assume_exclusive(self.patch(&patch)) });
        });
    }

    /// Some elements of a contiguous output.
    ///
    /// # Safety
    ///
    /// Nothing else uses these positions while the slice lives.
    pub unsafe fn claim(&self, positions: Range<usize>) -> &'a mut [u8] {
        // SAFETY: `locate` checked the bounds, and the caller promises the rest.
        unsafe { &mut *self.locate(Block::run(positions)).expect("the output is contiguous") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_cover_a_block_in_order() {
        let dense = Layout::contiguous(&[3, 4, 1, 5]);
        let layouts = [
            dense.select([1, 0, 2, 3]),
            dense.select([3, 2, 1, 0]),
            dense.select([0, 3]).broadcast(&[4, 3, 5]),
            dense,
        ];
        let blocks = [
            Block::run(0..60),
            Block::run(7..49),
            Block::of(1..11, 1..4, 5),
            Block::of(1..20, 1..3, 3),
            Block::of(0..3, 3..19, 20),
            Block::of(0..6, 5..10, 10),
            Block::of(0..4, 6..9, 15),
        ];
        for (layout, block) in layouts.iter().flat_map(|layout| blocks.map(|block| (layout, block))) {
            let mut got = Vec::new();
            Walk::new(layout, 0..layout.rank()).patches(
                block,
                &mut |Patch { at, offset, shape, strides }| {
                    assert_eq!(at, got.len());
                    for row in 0..shape[0] as isize {
                        got.extend(
                            (0..shape[1] as isize)
                                .map(|column| offset + row * strides[0] + column * strides[1]),
                        );
                    }
                },
            );
            let positions = (0..block.size())
                .map(|at| block.start + at / block.columns * block.pitch + at % block.columns);
            let want: Vec<_> = positions.map(|position| layout.offset_of(position) as isize).collect();
            assert_eq!(got, want, "{block:?} of {layout:?}");
        }
    }
}
