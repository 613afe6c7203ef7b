//! The host's side of items.cuh and listing.cuh.

use std::fmt;

use wootz_kernel::{Error, Result};

use super::super::product::Product;
use super::super::schedule::TileOrder;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::indices::{IndexedSpace, IndicesType};
use crate::plan::space::NARROW_LIMIT;

pub const ITEM_BYTES: usize = 80;

/// The `Cuts` of items.cuh. It prints as that type.
#[derive(Clone, Copy, Hash)]
pub struct Cut {
    pub m: usize,
    pub n: usize,
    pub depth: usize,
    pub band: usize,
    pub strip: usize,
    pub has_visits: bool,
    pub is_packed: bool,
}

impl Cut {
    /// A tile of one band and one strip.
    pub fn whole(m: usize, n: usize, depth: usize) -> Cut {
        Cut { m, n, depth, band: m, strip: n, has_visits: false, is_packed: false }
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cut { m, n, depth, band, strip, has_visits, is_packed } = self;
        write!(f, "Cuts<{m}, {n}, {depth}, {band}, {strip}, {has_visits}, {is_packed}>")
    }
}

/// Scratch memory for arrays of these many bytes, and where each starts.
pub fn carve<const N: usize>(bytes: [usize; N], queue: &mut dyn Queue) -> Result<[u64; N]> {
    let bytes = bytes.map(|bytes| bytes.next_multiple_of(16));
    let buffer = queue.scratch(bytes.iter().sum())?;
    let mut end = queue.base(buffer);
    Ok(bytes.map(|bytes| {
        end += bytes as u64;
        end - bytes as u64
    }))
}

/// A list of tiles on the device.
pub struct Items {
    /// The addresses that make up `Items`.
    arrays: [u64; 4],
    is_ordered: bool,
    /// How many there probably are. Only a list of runs may have more.
    pub expected: usize,
}

impl Items {
    /// Room for `most` items. If `is_ordered`, there will be just that many, and the costly ones are taken first.
    pub fn new(most: usize, is_ordered: bool, queue: &mut dyn Queue) -> Result<Items> {
        if most >= NARROW_LIMIT {
            return Err(Error::invalid("matmul", format!("{most} tiles are too many for CUDA")));
        }
        let words = if is_ordered { 4 * most } else { 0 };
        let [tally, items, order, costs] = carve([16, most * ITEM_BYTES, words, words], queue)?;
        Ok(Items {
            arrays: [tally, items, if is_ordered { order } else { 0 }, costs],
            is_ordered,
            expected: most,
        })
    }

    pub fn write(&self, args: &mut Args) {
        for address in self.arrays {
            args.pointer(address);
        }
    }

    /// Follows the launch that writes the items.
    pub fn enqueue_ordering(&self, queue: &mut dyn Queue) -> Result<()> {
        if !self.is_ordered {
            return Ok(());
        }
        let mut args = Args::default();
        self.write(&mut args);
        queue.launch(&OrderVariant, Grid::new(1, 1024), args.narrow(self.expected))
    }
}

/// What the index arrays of a position pick.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Picks {
    Matrices,
    Depths,
}

/// Enqueues the list of every tile of `order`, for indices whose steps are 1.
pub fn list_positions(
    product: &Product,
    (picks, indices): (Picks, &IndexedSpace),
    cut: Cut,
    order: &TileOrder,
    is_ordered: bool,
    queue: &mut dyn Queue,
) -> Result<Items> {
    const THREADS: usize = 128;
    let (items, mut args) = (Items::new(order.size(), is_ordered, queue)?, Args::default());
    let report = indices.report(queue)?;
    indices.write(&mut args, queue, report);
    order.write(&mut args)?;
    items.write(&mut args);
    args.narrow(product.a.rows).narrow(product.a.depth).narrow(order.splits);
    let variant = PositionsVariant { cut, picks, indices: indices.signature() };
    queue.launch(&variant, Grid::new(order.size().div_ceil(THREADS), THREADS), &mut args)?;
    items.enqueue_ordering(queue)?;
    Ok(items)
}

/// Enqueues the list of the tiles of every run, for a `product` whose `a` holds the rows of all positions.
pub fn list_runs(
    product: &Product,
    indices: &IndexedSpace,
    cut: Cut,
    expected_runs: usize,
    queue: &mut dyn Queue,
) -> Result<Items> {
    const THREADS: usize = 256;
    let ([m, n, k], positions) = (product.sizes(), indices.space.shape.size());
    let (most_rows, columns) = (positions * (m / positions).div_ceil(cut.m), n.div_ceil(cut.n));
    let expected = (m / cut.m + expected_runs).min(most_rows) * columns;
    let items = Items { expected, ..Items::new(most_rows * columns, false, queue)? };
    let arrays @ [matrices, heads, ..] =
        carve([4 * positions, 4 * positions.div_ceil(32), 4 * positions, 16 * most_rows], queue)?;

    let (mut args, report) = (Args::default(), indices.report(queue)?);
    indices.write(&mut args, queue, report);
    args.pointer(matrices).pointer(heads).narrow(positions);
    queue.launch(
        &MarkVariant(indices.signature()),
        Grid::new(positions.div_ceil(THREADS), THREADS),
        &mut args,
    )?;

    let mut args = Args::default();
    for address in arrays {
        args.pointer(address);
    }
    items.write(&mut args);
    args.narrow(positions).narrow(m / positions).narrow(columns).narrow(k);
    queue.launch(&RunsVariant(cut), Grid::new(1, 1024), &mut args)?;
    Ok(items)
}

#[derive(Hash)]
struct OrderVariant;

impl Variant for OrderVariant {
    const NAME: &'static str = "order_items";
    const HEADER: &'static str = "listing.cuh";

    fn source(&self) -> String {
        "using Kernel = OrderItems;".into()
    }
}

#[derive(Hash)]
struct PositionsVariant {
    cut: Cut,
    picks: Picks,
    indices: IndicesType,
}

impl Variant for PositionsVariant {
    const NAME: &'static str = "list_positions";
    const HEADER: &'static str = "listing.cuh";

    fn source(&self) -> String {
        let Self { cut, picks, indices } = self;
        format!("using Kernel = ListPositions<{cut}, Picks{picks:?}<{indices}>>;")
    }
}

#[derive(Hash)]
struct MarkVariant(IndicesType);

impl Variant for MarkVariant {
    const NAME: &'static str = "mark_runs";
    const HEADER: &'static str = "listing.cuh";

    fn source(&self) -> String {
        format!("using Kernel = MarkRuns<{}>;", self.0)
    }
}

#[derive(Hash)]
struct RunsVariant(Cut);

impl Variant for RunsVariant {
    const NAME: &'static str = "list_runs";
    const HEADER: &'static str = "listing.cuh";

    fn source(&self) -> String {
        format!("using Kernel = ListRuns<{}>;", self.0)
    }
}
