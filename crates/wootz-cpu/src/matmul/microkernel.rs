//! The innermost loop: one tile of the result, summed in registers.

use wootz_kernel::DType;

use super::live::Live;
use crate::data::{Matrix, MatrixMut, RowStarts};
use crate::number::with_number;
use crate::simd::{AnySimd, Baseline, Complex, Lanes, Plain, Simd, prefetch, with_simd};

/// The most rows that any tile has.
const MAX_ROWS: usize = 8;
/// How many steps ahead a right panel is fetched from the second-level cache.
const AHEAD: isize = 8;
/// The steps in a cache line of the left panel.
const STRETCH: usize = 16;

/// The largest tile of a microkernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    /// Its rows. There is also a loop for half as many.
    pub rows: usize,
    /// The vectors in a row. There is also a loop for each smaller number.
    pub vectors: usize,
    /// The columns in a vector.
    pub lanes: usize,
}

impl Tile {
    /// Its columns.
    pub fn columns(&self) -> usize {
        self.vectors * self.lanes
    }

    /// Whether the lines of two left panels fill the vectors that would copy them side by side.
    pub fn can_interleave(&self) -> bool {
        (2 * self.rows).is_multiple_of(self.lanes)
    }

    /// The widest part of it whose columns divide the block of a mask.
    pub fn within_blocks(self) -> Tile {
        Tile { vectors: 1 << self.vectors.ilog2(), ..self }
    }
}

/// What becomes of some sums. Only [`Add`](Self::Add) reads them.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    /// They become the product.
    Set,
    /// The same, past the caches where whole lines are written.
    Stream,
    /// The product is added to them.
    Add,
}

/// `sums = left × rightᵀ`, over the live steps of two panels.
pub struct Call<'a> {
    /// A line for each row of `sums`, with any strides.
    pub left: Matrix<'a>,
    /// Dense across its lines, which are as many as fill the vectors that cover a row of `sums`.
    pub right: Matrix<'a>,
    /// The steps that take part. No other is read.
    pub live: Live,
    /// With dense rows.
    pub sums: MatrixMut<'a>,
    /// How the product gets into them.
    pub update: Update,
    /// The panel that comes after `left`, of which a share is fetched meanwhile. Only a hint.
    pub next_left: Option<Share>,
    /// Where an epilogue will write the tile, which is fetched meanwhile. Only a hint.
    pub destination: Option<RowStarts>,
}

/// One call's part in fetching a left panel. All in one call would come faster than memory delivers.
#[derive(Clone, Copy)]
pub struct Share {
    /// The offset to that panel from the present one.
    pub offset: isize,
    /// Which of the calls this is.
    pub index: usize,
    /// The calls that take turns with its cache lines.
    pub count: usize,
}

/// Multiplies two panels.
pub trait Microkernel: Sync {
    /// The most that one call computes.
    fn tile(&self) -> Tile;

    /// Every element is summed from zero in the order of the steps, whatever its place in the tile and the
    /// size of the tile.
    ///
    /// # Safety
    ///
    /// Sums that are streamed are not used until this thread has called [`fence_streams`](crate::simd::fence_streams).
    unsafe fn multiply(&self, call: &mut Call);
}

/// The microkernel for sums of `dtype`; or, given `pairs`, the one that multiplies pairs of `bfloat16`.
pub fn microkernel(simd: AnySimd, dtype: DType, pairs: bool) -> Box<dyn Microkernel> {
    match (simd, dtype) {
        #[cfg(target_arch = "x86_64")]
        (AnySimd::Avx512(_, Some(lanes)), _) if pairs => Box::new(lanes),
        _ if pairs => unreachable!("the planner knows whether there are pairs"),
        (_, DType::F32) => with_simd!(simd, simd => Box::new(simd)),
        (_, DType::F64) => with_simd!(simd, simd => double(simd)),
        (_, DType::C64) => with_simd!(simd, simd => Box::new(Complex(simd))),
        // Wrapping arithmetic is the same for signed integers.
        _ => with_number!(bits dtype, T => Box::new(Plain::<_, T, { 16 / size_of::<T>() }>::new(Baseline))),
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

fn double<S: Simd>(simd: S) -> Box<dyn Microkernel> {
    if const { S::LANES == 16 } {
        Box::new(Plain::<S, f64, 8>::new(simd))
    } else if const { S::LANES == 8 } {
        Box::new(Plain::<S, f64, 4>::new(simd))
    } else {
        Box::new(Plain::<S, f64, 2>::new(simd))
    }
}

impl<L: Lanes> Microkernel for L {
    fn tile(&self) -> Tile {
        Tile { rows: L::TILE_ROWS, vectors: L::TILE_VECTORS, lanes: L::LANES }
    }

    unsafe fn multiply(&self, call: &mut Call) {
        let shape = call.sums.view().shape();
        let multiply = match call.live == Live::ALL {
            true => choose_tile::<L, true>(shape),
            false => choose_tile::<L, false>(shape),
        };
        // SAFETY: the caller's promise.
        unsafe { multiply(*self, call) };
    }
}

/// A dense product is `WHOLE`, and gets loops of its own that keep no account of runs.
fn choose_tile<L: Lanes, const WHOLE: bool>([rows, columns]: [usize; 2]) -> unsafe fn(L, &mut Call) {
    match (rows <= L::TILE_ROWS / 2, columns.div_ceil(L::LANES)) {
        (true, 1) => multiply_tile::<L, true, 1, WHOLE>,
        (false, 1) => multiply_tile::<L, false, 1, WHOLE>,
        (true, 2) => multiply_tile::<L, true, 2, WHOLE>,
        (false, 2) => multiply_tile::<L, false, 2, WHOLE>,
        (true, 3) if const { WHOLE && L::TILE_VECTORS == 3 } => multiply_tile::<L, true, 3, true>,
        (false, 3) if const { WHOLE && L::TILE_VECTORS == 3 } => multiply_tile::<L, false, 3, true>,
        _ => unreachable!("{columns} columns do not fit a tile"),
    }
}

/// Needs `rows · VECTORS + VECTORS + 1` registers: 28 of 32 for AVX-512 and NEON, 15 of 16 for AVX2.
///
/// # Safety
///
/// As for [`Microkernel::multiply`].
unsafe fn multiply_tile<L: Lanes, const HALF: bool, const VECTORS: usize, const WHOLE: bool>(
    lanes: L,
    call: &mut Call,
) {
    lanes.run(
        #[inline(always)]
        move || {
            let height = if HALF { L::TILE_ROWS / 2 } else { L::TILE_ROWS };
            let (sums, [rows, columns]) = (call.sums.view(), call.sums.view().shape());
            assert!(call.left.shape()[0] == rows && rows <= height && columns > (VECTORS - 1) * L::LANES);
            assert!(sums.dtype().size() == size_of::<L::Element>() && sums.strides()[1] == 1);

            let tile = multiply_panels::<L, VECTORS, WHOLE>(lanes, height, call);
            let (is_whole, accumulate) =
                ([rows, columns] == [height, VECTORS * L::LANES], call.update == Update::Add);
            let out = |row: usize, index: usize| {
                let first = sums.address::<L::Element>(row, index * L::LANES).cast_mut();
                // SAFETY: it is given each vector of a whole tile once, and `call` holds `sums` exclusively.
                unsafe { std::slice::from_raw_parts_mut(first, L::LANES) }
            };
            if is_whole && call.update == Update::Stream && sums.has_whole_lines() {
                for (row, vectors) in tile.iter().enumerate().take(height) {
                    for (index, &vector) in vectors.iter().enumerate() {
                        // SAFETY: rows start on cache lines, and the caller promises the fence.
                        unsafe { lanes.stream(vector, out(row, index)) };
                    }
                }
            } else if is_whole {
                for (row, vectors) in tile.iter().enumerate().take(height) {
                    for (index, &vector) in vectors.iter().enumerate() {
                        lanes.write(vector, out(row, index), accumulate);
                    }
                }
            } else {
                // Indexing a copy leaves the tile itself in registers.
                for (row, vectors) in std::hint::black_box(tile).iter().enumerate().take(rows) {
                    for (out, &vector) in call.sums.row_mut(row).chunks_mut(L::LANES).zip(vectors) {
                        lanes.write(vector, out, accumulate);
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn multiply_panels<L: Lanes, const VECTORS: usize, const WHOLE: bool>(
    lanes: L,
    height: usize,
    call: &Call,
) -> [[L::Vector; VECTORS]; MAX_ROWS] {
    let Call { left, right, next_left, .. } = *call;
    let ([rows, depth], [left_step, right_step]) =
        (left.shape(), [left, right].map(|side| side.strides()[1]));
    assert!(right.shape() == [VECTORS * L::LANES, depth] && right.strides()[0] == 1);
    assert!([left.dtype().size(), right.dtype().size()] == [size_of::<L::Element>(); 2]);

    // Missing rows repeat the last one, and are not stored.
    let mut offsets = [0; MAX_ROWS];
    for (row, offset) in offsets.iter_mut().enumerate().take(height) {
        *offset = row.min(rows - 1) as isize * left.strides()[0];
    }
    let mut tile = [[lanes.splat(L::Element::default()); VECTORS]; MAX_ROWS];
    let per_stretch = if depth < MAX_ROWS * STRETCH { 2 } else { 1 };
    let mut unfetched = 0..if call.update == Update::Stream { 0 } else { rows };
    let (sums, width) = (call.sums.view().row_starts(), VECTORS * L::LANES * size_of::<L::Element>());
    let results = [sums, call.destination.unwrap_or(sums)];
    for run in if WHOLE { Live::ALL } else { call.live }.runs(depth) {
        let mut cursors = [left, right].map(|side| side.address::<L::Element>(0, run.start));
        let mut remaining = run.len();
        while remaining > 0 {
            // A little at a time, as a burst of prefetches would stall the loop.
            for row in unfetched.by_ref().take(per_stretch) {
                results.iter().for_each(|starts| starts.prefetch(row, width));
            }
            if let Some(next) = next_left {
                let first =
                    cursors[0].wrapping_offset(next.offset + (next.index * STRETCH) as isize * left_step);
                // Staggered, these cover the next panel's cache lines whichever way it is dense.
                let stagger = left.strides()[0] + 2 * left_step;
                (0..height as isize)
                    .for_each(|line| prefetch::<2>(first.wrapping_offset(line * stagger).cast()));
            }
            let mut steps = match next_left {
                _ if !unfetched.is_empty() => remaining.min(STRETCH),
                Some(next) => remaining.min(next.count * STRETCH),
                None => remaining,
            };
            remaining -= steps;
            // Dense panels need no prefetching, and their strides become part of the addresses.
            let dense = [1, (VECTORS * L::LANES) as isize];
            if L::UNROLLED > 1 && [left_step, right_step] == dense {
                for _ in 0..steps / L::UNROLLED {
                    for _ in 0..L::UNROLLED {
                        // SAFETY: by the assertions, both panels have every step of a run.
                        unsafe { add_step(lanes, &mut tile[..height], &offsets, &mut cursors, dense) };
                    }
                }
                steps %= L::UNROLLED;
            }
            for _ in 0..steps {
                let ahead = cursors[1].wrapping_offset(AHEAD * right_step).cast::<u8>();
                (0..width.div_ceil(64)).for_each(|line| prefetch::<1>(ahead.wrapping_add(64 * line)));
                // SAFETY: as above.
                unsafe {
                    add_step(lanes, &mut tile[..height], &offsets, &mut cursors, [left_step, right_step])
                };
            }
        }
    }
    tile
}

/// Adds the product of a column of the left panel and a row of the right one, and moves on to the next.
///
/// # Safety
///
/// The column has an element at each offset, and the row has `VECTORS` whole vectors.
#[inline(always)]
unsafe fn add_step<L: Lanes, const VECTORS: usize>(
    lanes: L,
    tile: &mut [[L::Vector; VECTORS]],
    offsets: &[isize; MAX_ROWS],
    [column, row]: &mut [*const L::Element; 2],
    [left_step, right_step]: [isize; 2],
) {
    let mut vectors = tile[0];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *vector = lanes.load(unsafe { std::slice::from_raw_parts(row.add(index * L::LANES), L::LANES) });
    }
    for (sums, &offset) in tile.iter_mut().zip(offsets) {
        // SAFETY: the caller's promise.
        let factor = lanes.splat(unsafe { *column.offset(offset) });
        for (sum, &vector) in sums.iter_mut().zip(&vectors) {
            *sum = lanes.mul_add(factor, vector, *sum);
        }
    }
    (*column, *row) = (column.wrapping_offset(left_step), row.wrapping_offset(right_step));
}
