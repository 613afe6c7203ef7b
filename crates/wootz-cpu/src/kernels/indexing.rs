//! Gathering and scattering rows.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use wootz_kernel::{Error, Gather, Result, Scatter, View};

use super::for_each_unit;
use crate::data::{Array, Block};
use crate::expr::BLOCK;
use crate::number::{Number, with_number};
use crate::runtime::{Launch, carve, chunks, piece, scratch_bytes};

/// The row of a position that has an index out of range.
const SKIPPED: usize = usize::MAX;
/// The bytes of the widest index or element.
const WIDEST: usize = 8;

/// Index arrays, each with the length of its axis.
struct Indices<'a> {
    launch: &'a Launch<'a>,
    arrays: SmallVec<[(Array<'a>, usize); 2]>,
    positions: usize,
    /// The first position with an index out of range, and its error.
    fault: Mutex<Option<(usize, Error)>>,
}

impl<'a> Indices<'a> {
    fn new(launch: &'a Launch<'a>, indices: &[View], table: &View) -> Self {
        let arrays =
            indices.iter().map(|view| Array::new(launch, view)).zip(table.layout.shape.iter().copied());
        Indices {
            launch,
            arrays: arrays.collect(),
            positions: indices[0].layout.size(),
            fault: Mutex::new(None),
        }
    }

    /// The row that each of some positions names, counted through all indexed axes.
    fn rows<'r>(&self, positions: Range<usize>, spare: &mut [u8], rows: &'r mut [u8]) -> &'r [usize] {
        let rows = &mut cast_slice_mut(rows)[..positions.len()];
        rows.fill(0);
        for (array, length) in &self.arrays {
            let indices = array.read(self.launch.simd, Block::run(positions.clone()), array.dtype(), spare);
            let first_bad =
                with_number!(integer array.dtype(), T => descend::<T>(cast_slice(indices), *length, rows));
            if let Some((place, index)) = first_bad {
                let mut fault = self.fault.lock().unwrap_or_else(PoisonError::into_inner);
                if fault.as_ref().is_none_or(|earliest| positions.start + place < earliest.0) {
                    *fault = Some((positions.start + place, Error::Index { index, length: *length }));
                }
            }
        }
        rows
    }

    fn verdict(self) -> Result<()> {
        self.fault
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// Takes `rows` down one axis. Returns the first index that is out of range, with its place.
fn descend<T: Copy + Into<i128>>(indices: &[T], length: usize, rows: &mut [usize]) -> Option<(usize, i128)> {
    let mut first_bad = None;
    for (place, (row, &index)) in rows.iter_mut().zip(indices).enumerate() {
        let index: i128 = index.into();
        let from_start = if index < 0 { index + length as i128 } else { index };
        if !(0..length as i128).contains(&from_start) {
            first_bad.get_or_insert((place, index));
            *row = SKIPPED;
        } else if *row != SKIPPED {
            *row = *row * length + from_start as usize;
        }
    }
    first_bad
}

fn row_length(table: &View, indexed_axes: usize) -> usize {
    table.layout.shape[indexed_axes..].iter().product()
}

/// Runs a [`Gather`].
pub fn gather(launch: &Launch, gather: &Gather) -> Result<()> {
    let indices = Indices::new(launch, &gather.indices, &gather.source);
    let (source, output) = (Array::new(launch, &gather.source), Array::new(launch, &gather.output));
    let (length, dtype) = (row_length(&gather.source, gather.indices.len()), source.dtype());
    let together = (16 * BLOCK / length).clamp(1, BLOCK).min(indices.positions);
    let parts = [together * WIDEST; 2];
    for_each_unit(launch, indices.positions.div_ceil(together), scratch_bytes(&parts), |unit, scratch| {
        let (positions, [spare, rows]) = (piece(unit, together, indices.positions), carve(scratch, parts));
        // SAFETY: the positions of each unit are one task's.
        let out = unsafe { output.claim(positions.start * length..positions.end * length) };
        let rows = indices.rows(positions, spare, rows);
        if length == 1 {
            return with_number!(bits dtype, T => pick::<T>(&source, rows, cast_slice_mut(out)));
        }
        for (&row, out) in
            rows.iter().zip(out.chunks_exact_mut(length * dtype.size())).filter(|(row, _)| **row != SKIPPED)
        {
            let block = Block::run(row * length..(row + 1) * length);
            match source.borrow(block) {
                Some(values) if values.len() == out.len() => out.copy_from_slice(values),
                _ => source.copy_out(launch.simd, block, dtype, out),
            }
        }
    })?;
    indices.verdict()
}

fn pick<T: Pod>(source: &Array, rows: &[usize], out: &mut [T]) {
    for (&row, out) in rows.iter().zip(out).filter(|(row, _)| **row != SKIPPED) {
        *out = source.get(row);
    }
}

/// Runs a [`Scatter`], in order on one thread.
pub fn scatter(launch: &Launch, scatter: &Scatter) -> Result<()> {
    let indices = Indices::new(launch, &scatter.indices, &scatter.target);
    let (target, updates) = (Array::new(launch, &scatter.target), Array::new(launch, &scatter.updates));
    let (length, dtype) = (row_length(&scatter.target, scatter.indices.len()), target.dtype());
    let parts = [BLOCK * WIDEST; 2];
    launch.for_each(1, scratch_bytes(&parts), &|_, scratch| {
        // SAFETY: this is the only task.
        let (table, [spare, rows]) = (unsafe { target.claim(0..target.walk().size()) }, carve(scratch, parts));
        for positions in chunks(0..indices.positions, (BLOCK / length).max(1)) {
            let rows = indices.rows(positions.clone(), spare, rows);
            for columns in chunks(0..length, BLOCK) {
                let values = updates.read(launch.simd, Block::of(positions.clone(), columns.clone(), length), dtype, spare);
                with_number!(any dtype, T => add_rows::<T>(cast_slice_mut(table), length, rows, columns, cast_slice(values)));
            }
        }
    })?;
    indices.verdict()
}

fn add_rows<T: Number>(table: &mut [T], length: usize, rows: &[usize], columns: Range<usize>, updates: &[T]) {
    for (&row, updates) in
        rows.iter().zip(updates.chunks_exact(columns.len())).filter(|(row, _)| **row != SKIPPED)
    {
        let elements = table[row * length + columns.start..].iter_mut();
        elements.zip(updates).for_each(|(element, &update)| *element = element.plus(update));
    }
}
