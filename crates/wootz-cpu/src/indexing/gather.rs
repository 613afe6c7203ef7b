//! Gathering rows.

use wootz_kernel::{Gather, Result};

use super::Resolver;
use super::rows::Rows;
use crate::data::{Array, Walk};
use crate::expr::BLOCK;
use crate::kernels::for_each_unit;
use crate::runtime::{Launch, carve, piece, scratch_bytes};

/// The most elements that a unit of work copies.
const UNIT: usize = 32 * BLOCK;

/// Runs a [`Gather`].
pub fn gather(launch: &Launch, gather: &Gather) -> Result<()> {
    let rank = gather.indices[0].values.layout.rank();
    let resolver = Resolver::new(launch, Walk::new(&gather.source.layout, 0..rank), &gather.indices);
    let (source, output) = (Rows::new(launch, &gather.source, rank), Array::new(launch, &gather.output));
    let (count, width) = (resolver.positions(), source.width());
    // A unit is some whole rows, or a strip of one.
    let (together, strips) = ((UNIT / width).clamp(1, BLOCK).min(count), width.div_ceil(UNIT));
    let parts = [together * size_of::<u64>(); 2];
    for_each_unit(launch, count.div_ceil(together) * strips, scratch_bytes(&parts), |unit, scratch| {
        let (positions, columns) = (piece(unit / strips, together, count), piece(unit % strips, UNIT, width));
        let elements = positions.start * width + columns.start..(positions.end - 1) * width + columns.end;
        let [spare, offsets] = carve(scratch, parts);
        let offsets = resolver.resolve(positions, spare, offsets);
        // SAFETY: indices in range keep the source inside its buffer, and each unit is one task's.
        unsafe { source.read(offsets, columns, output.claim(elements)) };
    })?;
    resolver.verdict()
}
