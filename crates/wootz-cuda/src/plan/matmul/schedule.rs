//! The host's side of schedule.cuh.

use std::fmt;

use wootz_kernel::{Error, Result};

use super::product::Product;
use crate::launch::Args;
use crate::plan::space::NARROW_LIMIT;

/// K in `count` parts, none empty, of which all but the last are `depth` deep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Splits {
    pub count: usize,
    pub depth: usize,
}

impl Splits {
    /// No split is shallower, or the partial sums would outweigh the operands.
    const LEAST_DEPTH: usize = 256;

    /// About `wanted` parts, each a multiple of `block` deep.
    pub fn new(k: usize, wanted: usize, block: usize) -> Splits {
        let depth = k.div_ceil(wanted).next_multiple_of(block).min(k);
        Splits { count: k.div_ceil(depth), depth }
    }

    /// No split, and those that fill half, all or twice the `slots` for blocks, if `tiles` alone cannot.
    pub fn candidates(
        product: &Product,
        tiles: usize,
        slots: usize,
        block: usize,
    ) -> impl Iterator<Item = Splits> {
        let k = product.a.depth;
        let most =
            if tiles < slots { (k / Self::LEAST_DEPTH).min(NARROW_LIMIT / product.output_size()) } else { 1 };
        let wanted = [slots / 2, slots, 2 * slots].into_iter().filter(move |_| most > 1);
        let split = wanted.map(move |blocks| Splits::new(k, (blocks / tiles).clamp(1, most), block));
        let mut last = 1;
        let distinct = split.filter(move |splits| splits.count > std::mem::replace(&mut last, splits.count));
        [Splits { count: 1, depth: k }].into_iter().chain(distinct)
    }

    /// Writes the `DenseWalk`.
    pub fn write(self, product: &Product, args: &mut Args) {
        args.align(8).narrow(product.a.depth).narrow(self.depth);
    }
}

/// The end of a plan's description.
impl fmt::Display for Splits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count > 1 { write!(f, ", K in {} splits", self.count) } else { Ok(()) }
    }
}

/// The tiles of all planes, in the order of `TileOrder`.
pub struct TileOrder {
    pub rows: usize,
    pub columns: usize,
    pub batches: usize,
    pub splits: usize,
    /// The rows of tiles in a band.
    pub band: usize,
}

impl TileOrder {
    pub fn size(&self) -> usize {
        self.rows * self.columns * self.batches * self.splits
    }

    pub fn write(&self, args: &mut Args) -> Result<()> {
        let &TileOrder { rows, columns, batches, .. } = self;
        if self.size() >= NARROW_LIMIT {
            return Err(Error::invalid("matmul", format!("{} tiles are too many for CUDA", self.size())));
        }
        let band = self.band.min(rows);
        args.divisor(rows * columns)
            .divisor(band * columns)
            .divisor(band)
            .divisor((rows - 1) % band + 1)
            .divisor(batches);
        args.narrow(columns).narrow(rows / band).narrow(self.size()).align(8);
        Ok(())
    }
}
