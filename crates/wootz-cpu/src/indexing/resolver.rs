//! From index arrays to checked offsets.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use wootz_kernel::{Bounds, Error, Indices, Layout, Result};

use crate::data::{Array, Block, Walk};
use crate::expr::BLOCK;
use crate::number::with_number;
use crate::runtime::{Launch, List, chunks};
use crate::simd::{AnySimd, Target, with_simd};

/// The offset of a position that has an index out of range.
pub const SKIPPED: isize = isize::MIN;

/// The index arrays of a kernel.
pub struct Resolver<'a> {
    simd: AnySimd,
    /// The offset of each position if every index is 0.
    base: Walk,
    start: isize,
    arrays: SmallVec<[(Array<'a>, Bounds, isize); 2]>,
    /// The first position with an index out of range, and its error.
    fault: Mutex<Option<(usize, Error)>>,
}

impl<'a> Resolver<'a> {
    /// Moves the offsets of `base` by `indices`.
    pub fn new<'i>(launch: &Launch<'a>, base: Walk, indices: impl IntoIterator<Item = &'i Indices>) -> Self {
        let arrays =
            indices.into_iter().map(|each| (Array::new(launch, &each.values), each.bounds, each.step));
        Resolver { simd: launch.simd, base, start: 0, arrays: arrays.collect(), fault: Mutex::new(None) }
    }

    /// Adds `start` to every offset.
    pub fn starting_at(self, start: usize) -> Self {
        Resolver { start: start as isize, ..self }
    }

    /// How many positions there are.
    pub fn positions(&self) -> usize {
        self.base.size()
    }

    /// The offset of each of some positions, or [`SKIPPED`]. Both buffers hold 8 bytes for each.
    pub fn resolve<'o>(&self, positions: Range<usize>, spare: &mut [u8], into: &'o mut [u8]) -> &'o [isize] {
        let offsets = &mut cast_slice_mut(into)[..positions.len()];
        let block = Block::run(positions.clone());
        self.base.offsets(self.start, positions.clone(), offsets);
        let mut all_fit = true;
        for &(ref array, bounds, step) in &self.arrays {
            let indices = array.read(self.simd, block, array.dtype(), spare);
            all_fit &= with_number!(integer array.dtype(), T => with_simd!(self.simd, simd => {
                advance::<T>(simd, cast_slice(indices), bounds, step, offsets)
            }));
        }
        if !all_fit {
            self.skip_faults(positions, offsets);
        }
        offsets
    }

    /// Asks for the indices of some positions, which may lie beyond the last.
    pub fn prefetch(&self, positions: Range<usize>) {
        self.arrays.iter().for_each(|(array, ..)| array.prefetch(positions.clone()));
    }

    #[cold]
    fn skip_faults(&self, positions: Range<usize>, offsets: &mut [isize]) {
        let mut first = None;
        for (position, offset) in positions.zip(offsets) {
            let error = self.arrays.iter().find_map(|(array, bounds, _)| {
                bounds
                    .resolve(with_number!(integer array.dtype(), T => array.get::<T>(position).into()))
                    .err()
            });
            if let Some(error) = error {
                *offset = SKIPPED;
                first.get_or_insert((position, error));
            }
        }
        let mut fault = self.fault.lock().unwrap_or_else(PoisonError::into_inner);
        *fault = fault.take().into_iter().chain(first).min_by_key(|fault| fault.0);
    }

    /// Whether an index out of range was met.
    pub fn has_skipped(&self) -> bool {
        self.fault.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    /// The error of the first index out of range that was met.
    pub fn verdict(self) -> Result<()> {
        let fault = self.fault.into_inner().unwrap_or_else(PoisonError::into_inner);
        fault.map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// How far some index arrays move each position, or [`SKIPPED`]; and the error of the first that is.
pub fn resolve_all<'a>(launch: &Launch<'a>, indices: &[Indices]) -> Result<(List<'a, isize>, Result<()>)> {
    let count = indices[0].values.layout.size();
    let resolver =
        Resolver::new(launch, Walk::new(&Layout::contiguous(&[]).broadcast(&[count]), 0..1), indices);
    let (mut offsets, mut spare) = (List::of(launch.memory, repeat_n(0, count))?, [0_u64; BLOCK]);
    for positions in chunks(0..count, BLOCK) {
        let into = cast_slice_mut(&mut offsets[positions.clone()]);
        resolver.resolve(positions, cast_slice_mut(&mut spare), into);
    }
    Ok((offsets, resolver.verdict()))
}

/// Moves offsets along one axis, and tells whether every index was in range.
fn advance<T: Copy + TryInto<i64>>(
    target: impl Target,
    indices: &[T],
    bounds: Bounds,
    step: isize,
    offsets: &mut [isize],
) -> bool {
    let end = if bounds.wraps { bounds.length as i64 } else { 0 };
    let furthest = target.run(
        #[inline(always)]
        move || {
            let mut furthest = 0;
            for (offset, &index) in offsets.iter_mut().zip(indices) {
                let index = index.try_into().unwrap_or(i64::MAX);
                let place = index + if index < 0 { end } else { 0 };
                // A negative place counts as a huge one.
                furthest = furthest.max(place as u64);
                *offset = offset.wrapping_add((place as isize).wrapping_mul(step));
            }
            furthest
        },
    );
    furthest <= bounds.last() as u64
}
