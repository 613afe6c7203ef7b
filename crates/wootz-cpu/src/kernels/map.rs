//! Elementwise kernels: the choice of an order and of the shape of a block.

use std::cmp::Reverse;

use smallvec::SmallVec;
use wootz_kernel::{Map, Result};

use super::for_each_unit;
use crate::data::Block;
use crate::expr::{BLOCK, Program};
use crate::runtime::{Launch, piece};

/// The side of the square blocks in which a transposed operand is read.
const SQUARE: usize = BLOCK.isqrt();

/// Runs a [`Map`].
pub fn map(launch: &Launch, map: &Map) -> Result<()> {
    let layout = &map.outputs[0].layout;
    // Positions follow the first output through memory.
    let mut order: SmallVec<[usize; 8]> = (0..layout.rank()).filter(|&axis| layout.shape[axis] > 1).collect();
    order.sort_by_key(|&axis| Reverse(layout.strides[axis].unsigned_abs()));
    let across = transposed_axis(map, &order).map(|place| longest_if_short(&layout.shape, &order, place));
    if let Some(place) = across {
        let last = order.len() - 1;
        order[place..last].rotate_left(1);
    }

    let mut program = Program::new(launch, order.iter().copied());
    let results = program.formula(&map.formula, None);
    program.store(&results, &map.outputs);

    // Blocks keep within the runs that all operands share, or take whole ones.
    let size = layout.size();
    let width = program.operands().map(|walk| walk.innermost().0).min().unwrap_or(size);
    let height = size / width;
    let columns = width.min(if across.is_some() { SQUARE.max(BLOCK / height) } else { BLOCK });
    let (rows, blocks_in_row) = (height.min(BLOCK / columns), width.div_ceil(columns));
    let scratch = program.seal(rows * columns, None);
    for_each_unit(launch, height.div_ceil(rows) * blocks_in_row, scratch, |unit, scratch| {
        let rows = piece(unit / blocks_in_row, rows, height);
        let block = Block::of(rows, piece(unit % blocks_in_row, columns, width), width);
        // SAFETY: the blocks are disjoint, and each is one task's.
        unsafe { program.write(block, &[], scratch) };
    })
}

/// `place`, unless its axis and the last make too small a patch: then that of the longest other axis.
fn longest_if_short(shape: &[usize], order: &[usize], place: usize) -> usize {
    let (length, last) = (|place: usize| shape[order[place]], order.len() - 1);
    if length(place) * length(last) < SQUARE {
        (0..last).max_by_key(|&place| length(place)).unwrap_or(place)
    } else {
        place
    }
}

/// The place in `order` of an axis along which some operand is dense, while it strides along the last.
fn transposed_axis(map: &Map, order: &[usize]) -> Option<usize> {
    let (&last, others) = order.split_last()?;
    let strides = map.formula.arrays().chain(&map.outputs).map(|view| &view.layout.strides);
    strides
        .filter(|strides| strides[last].unsigned_abs() > 1)
        .find_map(|strides| others.iter().position(|&axis| strides[axis].unsigned_abs() == 1))
}
