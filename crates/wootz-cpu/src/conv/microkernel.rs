//! The innermost loop: the matrix product's, with a left side that is found through two tables.

use std::ops::Range;
use std::slice::Chunks;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::Pod;
use wootz_kernel::DType;

use crate::data::Matrix;
use crate::matmul::Update;
use crate::runtime::chunks;
use crate::simd::{AnySimd, Lanes, Plain, prefetch, with_simd};

/// The most rows that any tile has.
const MAX_ROWS: usize = 8;
/// How many steps ahead the right panel is fetched from the second-level cache.
const AHEAD: usize = 8;
/// The steps between two rounds of fetching what is upcoming.
const STRETCH: usize = 64;

/// The tiles that fit the registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiles {
    /// The columns in a vector.
    pub lanes: usize,
    /// The most vectors in a row.
    pub vectors: usize,
    /// The most vectors in a tile.
    sums: usize,
}

impl Tiles {
    /// With 32 registers there is room for four vectors, which divide the usual numbers of filters.
    pub const fn new(lanes: usize, rows: usize, vectors: usize) -> Tiles {
        Tiles { lanes, vectors: if vectors == 3 { 4 } else { vectors }, sums: rows * vectors }
    }

    /// The rows of a tile of this many vectors. There is also a loop for half as many.
    pub const fn rows(self, vectors: usize) -> usize {
        if self.sums / vectors < MAX_ROWS { self.sums / vectors } else { MAX_ROWS }
    }
}

/// Some of a matrix's rows, which are dense.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The matrix.
    pub matrix: Matrix<'a>,
    /// The index of each.
    pub places: &'a [u32],
}

impl<'a> Rows<'a> {
    /// One of them.
    ///
    /// # Safety
    ///
    /// It is writable, and nothing else uses it while the slice lives.
    pub unsafe fn row_mut<T: Pod>(&self, index: usize) -> &'a mut [T] {
        let place = self.places[index] as usize;
        let length = self.matrix.row::<T>(place).len();
        // SAFETY: `row` checked the bounds, and the caller promises the rest.
        unsafe { std::slice::from_raw_parts_mut(self.matrix.address::<T>(place, 0).cast_mut(), length) }
    }

    /// Some of their columns.
    pub fn columns(self, columns: Range<usize>) -> Self {
        Rows { matrix: self.matrix.part(0..self.matrix.shape()[0], columns), ..self }
    }
}

/// `sums[line, column] = Σ left[lines[line] + steps[step]] · right[step · pitch + column]`.
pub struct Call<'a> {
    /// A patch.
    pub left: &'a [u8],
    /// An offset in `left` for each row of the sums.
    pub lines: &'a [u32],
    /// What each step adds to that.
    pub steps: &'a [u32],
    /// Whether a vector lies at each offset, one factor for each lane; or else one factor for all.
    pub is_lanewise: bool,
    /// For each step, the vectors that cover a row of the sums.
    pub right: &'a [u8],
    /// The elements from one step of `right` to the next. Only if lanewise may there be more than those.
    pub pitch: usize,
    /// No wider than a tile.
    pub sums: Rows<'a>,
    /// How the product gets into them.
    pub update: Update,
    /// Where the sums end up, which is fetched meanwhile. Only a hint.
    pub destination: Option<Rows<'a>>,
    /// More cache lines to fetch meanwhile.
    pub upcoming: &'a [*const u8],
}

/// Multiplies windows by a panel.
pub trait Microkernel: Sync {
    /// What one call computes at a time.
    fn tiles(&self) -> Tiles;

    /// Every element is summed from zero in the order of the steps.
    ///
    /// # Safety
    ///
    /// The rows of `call.sums` are writable, and nothing else uses them meanwhile; or if they are streamed, until
    /// this thread has called [`fence_streams`](crate::simd::fence_streams).
    unsafe fn multiply(&self, call: &Call);
}

/// The microkernel for sums of `dtype`; or, given `pairs`, the one that multiplies pairs of `bfloat16`.
pub fn microkernel(simd: AnySimd, dtype: DType, pairs: bool) -> Box<dyn Microkernel> {
    match (simd, dtype) {
        #[cfg(target_arch = "x86_64")]
        (AnySimd::Avx512(_, Some(lanes)), _) if pairs => Box::new(lanes),
        _ if pairs => unreachable!("the planner knows whether there are pairs"),
        (_, DType::F32) => with_simd!(simd, simd => Box::new(simd)),
        _ => with_simd!(simd, simd => Box::new(Plain::<_, f64, 4>::new(simd))),
    }
}

/// The microkernel for pairs of `bfloat16` that keeps subnormal numbers.
pub fn widening_pairs(simd: AnySimd) -> Box<dyn Microkernel> {
    match simd {
        #[cfg(target_arch = "x86_64")]
        AnySimd::Avx512(_, Some(lanes)) => Box::new(lanes.widening()),
        _ => unreachable!("the planner knows whether there are pairs"),
    }
}

const fn tiles<L: Lanes>() -> Tiles {
    Tiles::new(L::LANES, L::TILE_ROWS, L::TILE_VECTORS)
}

impl<L: Lanes> Microkernel for L {
    fn tiles(&self) -> Tiles {
        tiles::<L>()
    }

    unsafe fn multiply(&self, call: &Call) {
        let vectors = call.sums.matrix.shape()[1].div_ceil(L::LANES);
        let multiply = match call.is_lanewise {
            false => with_vectors::<L, false>(vectors),
            true if const { size_of::<L::Element>() == 4 } => with_vectors::<L, true>(vectors),
            true => unreachable!("float64 has only tiles"),
        };
        // SAFETY: the caller's promise.
        unsafe { multiply(*self, call) };
    }
}

fn with_vectors<L: Lanes, const LANEWISE: bool>(vectors: usize) -> unsafe fn(L, &Call) {
    match vectors {
        1 => multiply_lines::<L, LANEWISE, 1>,
        2 => multiply_lines::<L, LANEWISE, 2>,
        3 if const { tiles::<L>().vectors > 2 } => multiply_lines::<L, LANEWISE, 3>,
        4 if const { tiles::<L>().vectors > 2 } => multiply_lines::<L, LANEWISE, 4>,
        _ => unreachable!("{vectors} vectors do not fit a tile"),
    }
}

/// # Safety
///
/// As for [`Microkernel::multiply`].
unsafe fn multiply_lines<L: Lanes, const LANEWISE: bool, const VECTORS: usize>(lanes: L, call: &Call) {
    lanes.run(
        #[inline(always)]
        move || {
            let (size, Rows { matrix: sums, places }) = (size_of::<L::Element>(), call.sums);
            let most = |table: &[u32]| table.iter().fold(0, |most, &entry| most.max(entry)) as usize;
            let reach = most(call.lines) + most(call.steps) + if LANEWISE { L::LANES } else { 1 };
            assert!(reach * size <= call.left.len());
            assert!(VECTORS * L::LANES == call.pitch || (LANEWISE && VECTORS * L::LANES < call.pitch));
            assert!(
                (call.steps.len().saturating_sub(1) * call.pitch + VECTORS * L::LANES) * size
                    <= call.right.len()
            );
            assert!(
                [call.left, call.right].iter().all(|side| side.as_ptr().cast::<L::Element>().is_aligned())
            );
            assert!(sums.dtype().size() == size && sums.has_dense_rows());
            assert!(sums.shape()[1].div_ceil(L::LANES) == VECTORS);
            assert!(places.len() == call.lines.len() && most(places) < sums.shape()[0]);

            let height = const { tiles::<L>().rows(VECTORS) };
            // A little at a time, as a burst of prefetches would stall the loop.
            let stretches = places.len().div_ceil(height) * call.steps.len().div_ceil(STRETCH).max(1);
            let upcoming = &mut call.upcoming.chunks(call.upcoming.len().div_ceil(stretches).max(1));
            let width = VECTORS * size_of::<L::Vector>();
            let update = if call.update == Update::Stream && !sums.has_whole_lines() {
                Update::Set
            } else {
                call.update
            };
            let destination = call
                .destination
                .filter(|_| update != Update::Stream)
                .map(|rows| (rows.places, rows.matrix.row_starts()));
            for rows in chunks(0..places.len(), height) {
                if let Some((places, starts)) = &destination {
                    places[rows.clone()]
                        .iter()
                        .take(height)
                        .for_each(|&place| starts.prefetch(place as usize, width));
                }
                let tables = [&call.lines[rows.clone()], &places[rows.clone()]];
                // SAFETY: the assertions above, and the caller's promise. The same call twice, so that each
                // height is a constant.
                unsafe {
                    if rows.len() > height / 2 {
                        multiply_tile::<L, LANEWISE, VECTORS>(lanes, height, call, tables, update, upcoming);
                    } else {
                        multiply_tile::<L, LANEWISE, VECTORS>(
                            lanes,
                            height / 2,
                            call,
                            tables,
                            update,
                            upcoming,
                        );
                    }
                }
            }
        },
    );
}

/// Needs `height · VECTORS + VECTORS + 1` registers: up to 29 of 32 for AVX-512 and NEON, 15 of 16 for AVX2.
///
/// # Safety
///
/// As for [`multiply_lines`], whose assertions hold; and `lines` and `places` are from the call's. Rows that
/// are streamed start on cache lines.
#[inline(always)]
unsafe fn multiply_tile<L: Lanes, const LANEWISE: bool, const VECTORS: usize>(
    lanes: L,
    height: usize,
    call: &Call,
    [lines, places]: [&[u32]; 2],
    update: Update,
    upcoming: &mut Chunks<*const u8>,
) {
    // Missing rows repeat the last one, and are not stored.
    let mut starts = [call.left.as_ptr().cast::<L::Element>(); MAX_ROWS];
    for (row, start) in starts.iter_mut().enumerate().take(height) {
        *start = start.wrapping_add(lines[row.min(lines.len() - 1)] as usize);
    }
    // Hides that the rows share a base, from which each address would be computed anew at every step.
    let starts = std::hint::black_box(starts);
    let mut tile = [[lanes.splat(L::Element::default()); VECTORS]; MAX_ROWS];
    let mut right = call.right.as_ptr().cast::<L::Element>();
    let pitch = if LANEWISE { call.pitch } else { VECTORS * L::LANES };
    let unrolled = if LANEWISE { 1 } else { L::UNROLLED };
    for steps in call.steps.chunks(STRETCH) {
        upcoming.next().unwrap_or_default().iter().for_each(|&line| prefetch::<2>(line));
        let (turns, rest) = steps.split_at(steps.len() - steps.len() % unrolled);
        for turn in turns.chunks_exact(unrolled) {
            for &step in turn {
                // SAFETY: a line's offset and a step's are together within `left`, and `right` has every step.
                unsafe { add_step::<L, LANEWISE, VECTORS>(lanes, &mut tile[..height], &starts, step, right) };
                right = right.wrapping_add(pitch);
            }
        }
        for &step in rest {
            // SAFETY: as above.
            unsafe { add_step::<L, LANEWISE, VECTORS>(lanes, &mut tile[..height], &starts, step, right) };
            right = right.wrapping_add(pitch);
        }
    }

    let (sums, accumulate) = (call.sums.matrix, update == Update::Add);
    let row = |place: u32, length: usize| {
        // SAFETY: it is given no more than a row of the sums, which is dense and which the caller promises is ours.
        unsafe {
            std::slice::from_raw_parts_mut(sums.address::<L::Element>(place as usize, 0).cast_mut(), length)
        }
    };
    let is_whole = [places.len(), sums.shape()[1]] == [height, VECTORS * L::LANES];
    if is_whole && update == Update::Stream {
        for index in 0..height {
            let out = row(places[index], VECTORS * L::LANES);
            for vector in 0..VECTORS {
                // SAFETY: rows start on cache lines, and the caller promises the fence.
                unsafe { lanes.stream(tile[index][vector], &mut out[vector * L::LANES..][..L::LANES]) };
            }
        }
    } else if is_whole {
        for index in 0..height {
            let out = row(places[index], VECTORS * L::LANES);
            for vector in 0..VECTORS {
                lanes.write(tile[index][vector], &mut out[vector * L::LANES..][..L::LANES], accumulate);
            }
        }
    } else {
        // Indexing a copy leaves the tile itself in registers.
        for (&place, vectors) in places.iter().zip(&std::hint::black_box(tile)) {
            for (out, &vector) in row(place, sums.shape()[1]).chunks_mut(L::LANES).zip(vectors) {
                lanes.write(vector, out, accumulate);
            }
        }
    }
}

/// Adds the products of one step.
///
/// # Safety
///
/// A factor lies `step` after each start, and `VECTORS` whole vectors lie at `right`.
#[inline(always)]
unsafe fn add_step<L: Lanes, const LANEWISE: bool, const VECTORS: usize>(
    lanes: L,
    tile: &mut [[L::Vector; VECTORS]],
    starts: &[*const L::Element; MAX_ROWS],
    step: u32,
    right: *const L::Element,
) {
    // SAFETY: it is given only the vectors that the caller promises.
    let vector_at = |first: *const L::Element| unsafe { std::slice::from_raw_parts(first, L::LANES) };
    let mut vectors = tile[0];
    for (index, vector) in vectors.iter_mut().enumerate() {
        let first = right.wrapping_add(index * L::LANES);
        *vector = lanes.load(vector_at(first));
        // A step that is short enough to unroll has no time for this.
        if !LANEWISE && L::UNROLLED == 1 && (index * size_of::<L::Vector>()).is_multiple_of(64) {
            prefetch::<1>(first.wrapping_add(AHEAD * VECTORS * L::LANES).cast());
        }
    }
    for (sums, start) in tile.iter_mut().zip(starts) {
        if LANEWISE && VECTORS > 2 {
            // Otherwise the compiler loads every row's factor first, for which there are too few registers.
            compiler_fence(Ordering::SeqCst);
        }
        let at = start.wrapping_add(step as usize);
        // SAFETY: the caller's promise.
        let factor = if LANEWISE { lanes.load(vector_at(at)) } else { lanes.splat(unsafe { *at }) };
        for (sum, &vector) in sums.iter_mut().zip(&vectors) {
            *sum = lanes.mul_add(factor, vector, *sum);
        }
    }
}
