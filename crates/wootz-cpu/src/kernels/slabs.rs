//! Cutting `[outer, length, inner]` into blocks, for the kernels that work along the middle axis.

use std::ops::Range;

use crate::data::Block;
use crate::expr::BLOCK;
use crate::runtime::piece;

/// The shape of a block: whole slabs if they are small, else some rows of some columns of one.
#[derive(Clone, Copy)]
pub struct Slabs {
    extents: [usize; 3],
    /// The most that a block holds along each axis.
    pub block: [usize; 3],
}

/// Some columns of some slabs, along their whole length. No other strip has a part in their totals.
pub struct Strip {
    /// Its part of the outer axis.
    pub slabs: Range<usize>,
    /// Its part of the inner axis.
    pub columns: Range<usize>,
}

impl Slabs {
    /// The cut depends on the extents alone.
    pub fn new(extents: [usize; 3]) -> Slabs {
        let [outer, length, inner] = extents;
        let columns = inner.min(BLOCK);
        let rows = length.min(BLOCK / columns);
        let slabs = (BLOCK / (length * inner)).clamp(1, outer);
        Slabs { extents, block: [slabs, rows, columns] }
    }

    /// The same cut along the middle axis, with at least `slabs` in a block. There must be one column.
    pub fn side_by_side(mut self, slabs: usize) -> Slabs {
        self.block[0] = self.block[0].max(slabs).min(self.extents[0]);
        self
    }

    /// The most positions in a block.
    pub fn capacity(&self) -> usize {
        self.block.iter().product()
    }

    /// The most totals in a strip.
    pub fn width(&self) -> usize {
        self.block[0] * self.block[2]
    }

    /// The number of strips.
    pub fn strips(&self) -> usize {
        self.extents[0].div_ceil(self.block[0]) * self.extents[2].div_ceil(self.block[2])
    }

    /// One of the strips.
    pub fn strip(&self, index: usize) -> Strip {
        let ([outer, _, inner], [slabs, _, columns]) = (self.extents, self.block);
        let across = inner.div_ceil(columns);
        Strip { slabs: piece(index / across, slabs, outer), columns: piece(index % across, columns, inner) }
    }

    /// The positions of some rows of a strip.
    pub fn positions(&self, strip: &Strip, rows: Range<usize>) -> Block {
        let [_, length, inner] = self.extents;
        if inner == 1 {
            return Block::of(strip.slabs.clone(), rows, length);
        }
        let rows = strip.slabs.start * length + rows.start..(strip.slabs.end - 1) * length + rows.end;
        Block::of(rows, strip.columns.clone(), inner)
    }
}
