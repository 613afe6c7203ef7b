//! Reading rows from anywhere in an array.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use wootz_kernel::{DType, View};

use super::SKIPPED;
use crate::data::Walk;
use crate::number::with_number;
use crate::runtime::{Launch, chunks};
use crate::simd::prefetch;

const CACHE_LINE: usize = 64;
/// The cache lines that are asked for ahead of the row that is being read. Measured on AMD Zen 5.
const LINES_AHEAD: usize = 64;
/// The columns of a strided row whose offsets are worked out together.
const COLUMNS: usize = 256;

/// The rows of a view, each of which is named by the offset of its first element.
pub struct Rows {
    origin: *const u8,
    dtype: DType,
    row: Walk,
}

// SAFETY: it only reads.
unsafe impl Sync for Rows {}

impl Rows {
    /// A row is what lies along the axes from `first_axis` on.
    pub fn new(launch: &Launch, view: &View, first_axis: usize) -> Rows {
        let row = Walk::new(&view.layout, first_axis..view.layout.rank());
        Rows { origin: launch.origin(view), dtype: view.dtype, row }
    }

    /// The elements in a row.
    pub fn width(&self) -> usize {
        self.row.size()
    }

    /// Copies some columns of as many rows as fill `into`, and starts to fetch the rows after those. It passes over
    /// [`SKIPPED`] ones.
    ///
    /// # Safety
    ///
    /// Every other offset is that of a row in the view's buffer, whose columns nobody writes meanwhile.
    pub unsafe fn read(&self, offsets: &[isize], columns: Range<usize>, into: &mut [u8]) {
        let is_dense = self.row.innermost() == (self.width(), 1);
        // SAFETY: the caller's promise.
        unsafe {
            if columns.len() == 1 {
                with_number!(bits self.dtype, T => self.pick::<T>(offsets, columns.start, cast_slice_mut(into)))
            } else if is_dense && columns.len() > 4 {
                self.copy_dense(offsets, columns, into);
            } else {
                with_number!(bits self.dtype, T => self.copy_strided::<T>(offsets, columns, cast_slice_mut(into)))
            }
        }
    }

    unsafe fn pick<T: Pod>(&self, offsets: &[isize], column: usize, into: &mut [T]) {
        let origin = self.origin.cast::<T>().wrapping_offset(self.row.offset(column));
        for (at, (&offset, into)) in offsets.iter().zip(into).enumerate() {
            if let Some(&later) = offsets.get(at + LINES_AHEAD) {
                prefetch::<2>(origin.wrapping_offset(later).cast());
            }
            if offset != SKIPPED {
                // SAFETY: as promised to `read`.
                *into = unsafe { *origin.wrapping_offset(offset) };
            }
        }
    }

    unsafe fn copy_dense(&self, offsets: &[isize], columns: Range<usize>, into: &mut [u8]) {
        let size = self.dtype.size();
        let (origin, bytes) = (self.origin.wrapping_add(columns.start * size), columns.len() * size);
        let start = |offset: isize| origin.wrapping_offset(offset.wrapping_mul(size as isize));
        // Once a long row has been started, the hardware fetches the rest.
        let lines = bytes.div_ceil(CACHE_LINE).min(LINES_AHEAD / 4);
        let ahead = (LINES_AHEAD * CACHE_LINE / bytes).clamp(1, LINES_AHEAD);
        for (at, (&offset, into)) in offsets.iter().zip(into.chunks_exact_mut(bytes)).enumerate() {
            if let Some(&later) = offsets.get(at + ahead) {
                (0..lines).for_each(|line| prefetch::<2>(start(later).wrapping_add(line * CACHE_LINE)));
            }
            if offset != SKIPPED {
                // SAFETY: as promised to `read`.
                into.copy_from_slice(unsafe { std::slice::from_raw_parts(start(offset), bytes) });
            }
        }
    }

    unsafe fn copy_strided<T: Pod>(&self, offsets: &[isize], columns: Range<usize>, into: &mut [T]) {
        let mut steps = [0; COLUMNS];
        for some in chunks(columns.clone(), COLUMNS) {
            let (steps, first) = (&mut steps[..some.len()], some.start - columns.start);
            self.row.offsets(0, some, steps);
            let origin = self.origin.cast::<T>();
            for (at, (&offset, into)) in offsets.iter().zip(into.chunks_exact_mut(columns.len())).enumerate()
            {
                if let Some(&later) = offsets.get(at + LINES_AHEAD / 2) {
                    prefetch::<2>(origin.wrapping_offset(later.wrapping_add(steps[0])).cast());
                }
                if offset != SKIPPED {
                    for (into, &step) in into[first..].iter_mut().zip(&*steps) {
                        // SAFETY: as promised to `read`.
                        *into = unsafe { *origin.wrapping_offset(offset + step) };
                    }
                }
            }
        }
    }
}
