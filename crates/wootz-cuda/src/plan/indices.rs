//! Index arrays, as indices.cuh wants them.

use std::fmt;

use smallvec::SmallVec;
use wootz_kernel::{DType, Indices, Layout, Result};

use super::render::{index_name, type_name};
use super::space::{NARROW_LIMIT, Space, reach};
use crate::launch::{Args, Queue};

/// Index arrays in one [`Space`] with the layouts of a kernel's other operands.
pub struct IndexedSpace<'a> {
    arrays: SmallVec<[&'a Indices; 2]>,
    /// Its layouts are those of the other operands, then those of the index arrays.
    pub space: Space,
}

impl<'a> IndexedSpace<'a> {
    /// `shape` is that of the index arrays, followed by any axes along which they repeat. `others` have that shape.
    pub fn new(
        shape: &[usize],
        arrays: impl IntoIterator<Item = &'a Indices>,
        others: impl IntoIterator<Item = Layout>,
    ) -> IndexedSpace<'a> {
        let arrays: SmallVec<[&Indices; 2]> = arrays.into_iter().collect();
        let repeated = arrays.iter().map(|array| array.repeated(shape));
        let mut space = Space::new(shape, others.into_iter().chain(repeated));
        let moves = arrays.iter().map(|array| array.bounds.length * array.step.unsigned_abs().max(1));
        let others = &space.layouts[..space.layouts.len() - arrays.len()];
        space.wide |= moves.sum::<usize>() + others.iter().map(reach).max().unwrap_or(0) >= NARROW_LIMIT;
        IndexedSpace { arrays, space }
    }

    /// The layouts of the index arrays.
    pub fn layouts(&self) -> &[Layout] {
        &self.space.layouts[self.space.layouts.len() - self.arrays.len()..]
    }

    /// The address at which kernels report a bad index. All the launches of a plan share one.
    pub fn report(&self, queue: &mut dyn Queue) -> Result<u64> {
        let arrays = self.arrays.iter().map(|array| (array.values.dtype, array.bounds));
        queue.index_report(&arrays.collect::<SmallVec<[_; 2]>>())
    }

    /// Writes the `Indices`.
    pub fn write(&self, args: &mut Args, queue: &dyn Queue, report: u64) {
        self.space.write_axes(args);
        for (Indices { values, bounds, step }, layout) in self.arrays.iter().zip(self.layouts()) {
            self.space.write_operand(args, queue.start_of(values), &layout.strides);
            args.wide(if bounds.wraps { bounds.length } else { 0 })
                .wide(bounds.last() + 1)
                .index(*step, true);
        }
        args.pointer(report);
    }

    pub fn signature(&self) -> IndicesType {
        let dtypes = self.arrays.iter().map(|array| array.values.dtype).collect();
        IndicesType { wide: self.space.wide, rank: self.space.rank(), dtypes }
    }
}

/// All that the code of `Indices` depends on. It prints as the C++ type.
#[derive(Clone, Hash)]
pub struct IndicesType {
    wide: bool,
    rank: usize,
    dtypes: SmallVec<[DType; 4]>,
}

impl fmt::Display for IndicesType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types: Vec<_> = self.dtypes.iter().map(|&dtype| type_name(dtype)).collect();
        write!(f, "Indices<{}, {}, {}>", index_name(self.wide), self.rank, types.join(", "))
    }
}
