//! The host's side of masks.cuh.

use std::fmt;

use wootz_kernel::{DType, Result};

use super::super::product::{Matrix, Product};
use super::super::schedule::{Splits, TileOrder};
use super::items::{Cut, Items, carve};
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::render::type_name;

/// A block mask. An operand's has the operand's rows, and the output's has the output's columns as its depth.
#[derive(Clone, Hash)]
pub struct Mask {
    pub entries: Matrix,
    pub dtype: DType,
    pub block: usize,
}

/// Those of `a`, `b` and the output.
pub type Masks = [Option<Mask>; 3];

impl Mask {
    pub fn scales(&self) -> bool {
        self.dtype != DType::Bool
    }

    pub fn turned(&self) -> Mask {
        Mask { entries: self.entries.turned(), ..*self }
    }

    /// Writes a `Mask` or `NoMask`.
    pub fn write(mask: Option<&Mask>, product: &Product, args: &mut Args, queue: &dyn Queue) -> MaskType {
        let Some(Mask { entries, dtype, block }) = mask else {
            args.wide(0);
            return MaskType(None);
        };
        product.write_batches(
            entries,
            1,
            args.pointer(queue.address(entries.buffer, *dtype, entries.offset)),
        );
        args.index(entries.row_stride, true).index(entries.k_stride, true);
        args.narrow(entries.rows - 1).narrow(entries.depth - 1);
        MaskType(Some((*dtype, *block, product.batch.len())))
    }

    /// Enqueues a copy of the live blocks of `matrix`, times their entries, into aligned lines that run the same way.
    pub fn copy_live_blocks(
        &self,
        product: &Product,
        matrix: &Matrix,
        queue: &mut dyn Queue,
    ) -> Result<Matrix> {
        // The copy differs wherever the operand or its mask does.
        let strides = matrix.batch_strides.iter().zip(&self.entries.batch_strides);
        let varying = Matrix { batch_strides: strides.map(|(x, y)| x | y).collect(), ..*matrix };
        let copy = product.allocate_like(&varying, matrix.is_k_major(), queue)?;
        let [entries, from, to] =
            [&self.entries, matrix, &copy].map(|m| if matrix.is_k_major() { m.clone() } else { m.turned() });

        let mut args = Args::default();
        let mask = Mask::write(Some(&Mask { entries, ..*self }), product, &mut args, queue);
        for matrix in [&from, &to] {
            let first = queue.address(matrix.buffer, product.dtype, matrix.offset);
            product.write_batches(matrix, 1, args.pointer(first));
            args.index(matrix.row_stride, true);
        }
        args.index(from.k_stride, true);
        let (across, down) = (from.depth.div_ceil(self.block), from.rows.div_ceil(self.block));
        let mut blocks = across * down;
        for length in product.distinct_batch(&varying) {
            args.divisor(length);
            blocks *= length;
        }
        args.divisor(across).divisor(down).narrow(from.rows).narrow(from.depth);
        let variant =
            CopyVariant { dtype: product.dtype, mask, block: self.block, batch_rank: product.batch.len() };
        queue.launch(&variant, Grid::new(blocks, 256), &mut args)?;
        Ok(copy)
    }
}

/// All that the code of a mask depends on: its dtype, block and batch rank. It prints as the C++ type.
#[derive(Clone, Copy, Hash)]
pub struct MaskType(Option<(DType, usize, usize)>);

impl fmt::Display for MaskType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some((dtype, block, rank)) => write!(f, "Mask<{}, {block}, {rank}>", type_name(dtype)),
            None => f.write_str("NoMask"),
        }
    }
}

/// Enqueues the list of the tiles of `order`. They and the masks are of the transposed product if `swap`.
pub fn list_masked(
    product: &Product,
    (masks, swap): (&Masks, bool),
    cut: Cut,
    (order, splits): (&TileOrder, Splits),
    is_ordered: bool,
    queue: &mut dyn Queue,
) -> Result<Items> {
    const VISIT_BYTES: usize = 8;
    const THREADS: usize = 128;
    let items = Items::new(order.size(), is_ordered, queue)?;
    let mut length = if cut.has_visits { splits.depth.div_ceil(cut.depth) } else { 0 };
    let mut next_axis = |varies: bool, count: usize| {
        let stride = if varies { length } else { 0 };
        length *= if varies { count } else { 1 };
        stride
    };
    let [a, b, output] = masks.each_ref().map(Option::is_some);
    let (column_stride, row_stride) =
        (next_axis(b || output, order.columns), next_axis(a || output, order.rows));
    let plane_stride = next_axis(true, order.batches * order.splits);
    let [visits] = if cut.has_visits { carve([length * VISIT_BYTES], queue)? } else { [0] };

    let mut args = Args::default();
    let masks = masks.each_ref().map(|mask| Mask::write(mask.as_ref(), product, &mut args, queue));
    splits.write(product, &mut args);
    order.write(&mut args)?;
    items.write(&mut args);
    let [first, second] = product.operands(swap);
    args.pointer(visits).wide(plane_stride).wide(row_stride).wide(column_stride);
    args.narrow(first.rows).narrow(second.rows);
    queue.launch(
        &ListVariant { cut, masks },
        Grid::new(order.size().div_ceil(THREADS / 32), THREADS),
        &mut args,
    )?;
    items.enqueue_ordering(queue)?;
    Ok(items)
}

#[derive(Hash)]
struct ListVariant {
    cut: Cut,
    masks: [MaskType; 3],
}

impl Variant for ListVariant {
    const NAME: &'static str = "list_masked";
    const HEADER: &'static str = "masks.cuh";

    fn source(&self) -> String {
        let Self { cut, masks: [a, b, output] } = self;
        format!("using Kernel = ListMasked<{cut}, {a}, {b}, {output}>;")
    }
}

#[derive(Hash)]
struct CopyVariant {
    dtype: DType,
    mask: MaskType,
    block: usize,
    batch_rank: usize,
}

impl Variant for CopyVariant {
    const NAME: &'static str = "copy_live_blocks";
    const HEADER: &'static str = "masks.cuh";

    fn source(&self) -> String {
        let Self { dtype, mask, block, batch_rank } = self;
        format!("using Kernel = CopyLiveBlocks<{}, {mask}, {block}, {batch_rank}>;", type_name(*dtype))
    }
}
