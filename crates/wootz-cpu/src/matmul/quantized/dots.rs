//! A few rows times affine weights of 4 or 8 bits whose groups run along `k`: the loop that decodes a token.
//!
//! A lane holds a word of codes, and takes one *field* of it at a time. So codes never cross lanes: the rows of `x`
//! are put in that order instead, once for a task. A word lies within one group, whose scale multiplies the word's
//! sum of `x · code`, and whose bias multiplies the group's sum of `x`.

use std::array;
use std::ops::Range;
use std::slice::from_raw_parts;

use super::weights::{PackedMatrix, Terms};
use crate::data::Matrix;
use crate::matmul::streams::{FEW_ROWS, LINES, sum_lanes};
use crate::runtime::chunks;
use crate::simd::{AnySimd, MAX_LANES, Simd, prefetch, with_simd};

/// The most codes in a word.
const MOST_FIELDS: usize = 8;
/// The most words in a group.
const MOST_WORDS: usize = 32;
/// The fewest codes in a group.
const LEAST_GROUP: usize = 32;
/// At least how many bytes ahead the codes are fetched. Measured on AMD Zen 5.
const AHEAD: usize = 1024;

/// For groups of 4, 8, 16 and 32 words, the group of each word. A whole order can be read from any of them.
static GROUP_OF_WORD: [[u32; (MOST_WORDS + 1) * MAX_LANES]; 4] = {
    let (mut groups, mut index) = ([[0; (MOST_WORDS + 1) * MAX_LANES]; 4], 0);
    while index < 4 * groups[0].len() {
        let (size, word) = (index % 4, index / 4);
        groups[size][word] = (word / (4 << size)) as u32;
        index += 1;
    }
    groups
};

/// The floats of scratch memory that [`dots`] needs for an `x` of this shape.
pub fn arranged_floats(rows: usize, depth: usize) -> usize {
    rows * (padded_depth(depth) + (depth / LEAST_GROUP).next_multiple_of(MAX_LANES))
}

fn padded_depth(depth: usize) -> usize {
    depth.next_multiple_of(MOST_FIELDS * MAX_LANES)
}

/// Writes `x × wᵀ` densely to `out`, for a few dense rows of `float32`.
pub fn dots(simd: AnySimd, x: Matrix, w: PackedMatrix, out: &mut [f32], scratch: &mut [f32]) {
    with_simd!(simd, simd => match w.format.bits {
        4 => choose_rows::<_, 4>(simd, x, w, out, scratch),
        _ => choose_rows::<_, 8>(simd, x, w, out, scratch),
    });
}

fn choose_rows<S: Simd, const BITS: usize>(
    simd: S,
    x: Matrix,
    w: PackedMatrix,
    out: &mut [f32],
    scratch: &mut [f32],
) {
    let multiply = match x.shape()[0] {
        1 => multiply::<S, BITS, 1, LINES>,
        2 => multiply::<S, BITS, 2, LINES>,
        3 if const { S::TILE_ROWS * S::TILE_VECTORS > 16 } => multiply::<S, BITS, 3, LINES>,
        FEW_ROWS if const { S::TILE_ROWS * S::TILE_VECTORS > 16 } => multiply::<S, BITS, FEW_ROWS, LINES>,
        // With only 16 registers, more rows leave room for fewer lines.
        3 => multiply::<S, BITS, 3, 2>,
        FEW_ROWS => multiply::<S, BITS, FEW_ROWS, 2>,
        rows => unreachable!("{rows} rows are not a few"),
    };
    multiply(simd, arrange::<S, BITS>(simd, x, w.format.group_size, scratch), w, out);
}

/// The rows of `x`, padded with zeros.
#[derive(Clone, Copy)]
struct Arranged<'a> {
    /// `[vector of words, field, row, lane]`.
    values: &'a [f32],
    /// The sum of each group: `[vector of groups, row, lane]`.
    sums: &'a [f32],
}

fn arrange<'s, S: Simd, const BITS: usize>(
    simd: S,
    x: Matrix,
    group_size: usize,
    scratch: &'s mut [f32],
) -> Arranged<'s> {
    let [rows, depth] = x.shape();
    let (values, sums) = scratch[..arranged_floats(rows, depth)].split_at_mut(rows * padded_depth(depth));
    sums.fill(0.0);
    simd.run(
        #[inline(always)]
        || {
            let fields = 32 / BITS;
            for row in 0..rows {
                for (vector, some) in x.row::<f32>(row).chunks(fields * S::LANES).enumerate() {
                    let mut square = [simd.splat(0.0); MOST_FIELDS];
                    for (index, loaded) in square.iter_mut().enumerate().take(fields) {
                        *loaded = simd.load(some.get(index * S::LANES..).unwrap_or_default());
                    }
                    // Perfect shuffles turn `[lane, field]` into `[field, lane]`.
                    for _ in 0..S::LANES.ilog2() {
                        let before = square;
                        for at in 0..fields / 2 {
                            [square[2 * at], square[2 * at + 1]] =
                                simd.interleave(before[at], before[at + fields / 2]);
                        }
                    }
                    for (field, &shuffled) in square.iter().enumerate().take(fields) {
                        let first = ((vector * fields + field) * rows + row) * S::LANES;
                        simd.store(shuffled, &mut values[first..][..S::LANES]);
                    }
                }
                for (batch, some) in x.row::<f32>(row).chunks(LINES * group_size).enumerate() {
                    let mut totals = [simd.splat(0.0); LINES];
                    for (total, group) in totals.iter_mut().zip(some.chunks_exact(group_size)) {
                        for vector in group.chunks_exact(S::LANES) {
                            *total = simd.add(*total, simd.load(vector));
                        }
                    }
                    let group = batch * LINES;
                    let first = (group / S::LANES * rows + row) * S::LANES + group % S::LANES;
                    sums[first..][..LINES].copy_from_slice(&sum_lanes(simd, totals));
                }
            }
        },
    );
    Arranged { values, sums }
}

/// Reads `WIDTH` lines side by side. They are far apart, so that each reads on through memory from round to round.
fn multiply<S: Simd, const BITS: usize, const ROWS: usize, const WIDTH: usize>(
    simd: S,
    x: Arranged,
    w: PackedMatrix,
    out: &mut [f32],
) {
    let ([columns, words], groups) = (w.codes.shape(), w.scales.shape()[1]);
    let (group_words, step) = (w.format.group_size * BITS / 32, 32 / BITS * ROWS * S::LANES);
    assert!(words == groups * group_words && w.scales.shape()[0] == columns);
    assert!(x.values.len() >= words.div_ceil(S::LANES) * step);
    assert!(x.sums.len() >= groups.next_multiple_of(S::LANES) * ROWS);
    // Whole rows ahead, since what follows a part of a row may belong to another task.
    let rows_ahead = AHEAD.div_ceil(words * size_of::<u32>());
    let ahead = rows_ahead as isize * w.codes.strides()[0];
    let (terms, group_of_word) =
        (Terms::new(&w, 2 * rows_ahead), &GROUP_OF_WORD[group_words.ilog2() as usize - 2]);
    simd.run(
        #[inline(always)]
        move || {
            let rounds = columns.div_ceil(WIDTH);
            for round in 0..rounds {
                let lines: [usize; WIDTH] = array::from_fn(|line| (line * rounds + round).min(columns - 1));
                let codes = lines.map(|line| w.codes.address::<f32>(line, 0));
                let mut sums = [[simd.splat(0.0); LINES]; ROWS];
                for some in chunks(0..groups, S::LANES) {
                    let mut scales = [simd.splat(0.0); WIDTH];
                    // SAFETY: these are rows and groups of `w`.
                    let loaded = unsafe { terms.load(simd, lines, some.clone()) };
                    let totals = &x.sums[some.start * ROWS..][..ROWS * S::LANES];
                    for line in 0..WIDTH {
                        scales[line] = loaded[line][0];
                        for (row, sums) in sums.iter_mut().enumerate() {
                            let totals = simd.load(&totals[row * S::LANES..][..S::LANES]);
                            sums[line] = simd.mul_add(loaded[line][1], totals, sums[line]);
                        }
                    }
                    let (first, end) = (some.start * group_words, some.end * group_words);
                    let (stretch, mut start) = (Stretch { simd, x: x.values, codes, scales, ahead }, first);
                    let order = |start: usize| -> &[u32; MAX_LANES] {
                        let word = (start - first) % (MOST_WORDS * MAX_LANES);
                        group_of_word[word..].first_chunk().expect("the table is padded")
                    };
                    while start + S::LANES <= end {
                        // SAFETY: these are words of each row, and `x` covers them by the assertions.
                        unsafe {
                            stretch.add::<BITS, ROWS>(start..start + S::LANES, order(start), &mut sums)
                        };
                        start += S::LANES;
                    }
                    if start < end {
                        // SAFETY: as above.
                        unsafe { stretch.add::<BITS, ROWS>(start..end, order(start), &mut sums) };
                    }
                }
                for (row, sums) in sums.into_iter().enumerate() {
                    for (line, sum) in lines.into_iter().zip(sum_lanes(simd, sums)) {
                        out[row * columns + line] = sum;
                    }
                }
            }
        },
    );
}

/// One vector of groups, in each of some lines.
struct Stretch<'a, S: Simd, const WIDTH: usize> {
    simd: S,
    /// As [`Arranged::values`].
    x: &'a [f32],
    /// The first word of each line.
    codes: [*const f32; WIDTH],
    scales: [S::Vector; WIDTH],
    /// The words from one that is read to one that is fetched.
    ahead: isize,
}

impl<S: Simd, const WIDTH: usize> Stretch<'_, S, WIDTH> {
    /// Adds the products of a vector of words, or of the first part of one. `order` has the group of each.
    ///
    /// # Safety
    ///
    /// Each line has these words, and `x` has `ROWS` rows for their whole vector.
    #[inline(always)]
    unsafe fn add<const BITS: usize, const ROWS: usize>(
        &self,
        range: Range<usize>,
        order: &[u32; MAX_LANES],
        sums: &mut [[S::Vector; LINES]; ROWS],
    ) {
        let (simd, fields) = (self.simd, 32 / BITS);
        let mut words = [simd.splat(0.0); WIDTH];
        for (words, line) in words.iter_mut().zip(self.codes) {
            let first = line.wrapping_add(range.start);
            prefetch::<2>(first.wrapping_offset(self.ahead).cast());
            // SAFETY: the caller's promise.
            *words = simd.load(unsafe { from_raw_parts(first, range.end - range.start) });
        }
        let mut unscaled = [[simd.splat(0.0); ROWS]; WIDTH];
        for field in 0..fields {
            for (unscaled, &words) in unscaled.iter_mut().zip(&words) {
                let codes = simd.field::<BITS>(words, field);
                for (row, sum) in unscaled.iter_mut().enumerate() {
                    let first = range.start * fields * ROWS + (field * ROWS + row) * S::LANES;
                    // SAFETY: the caller's promise.
                    let x = simd.load(unsafe { self.x.get_unchecked(first..first + S::LANES) });
                    *sum = simd.mul_add(codes, x, *sum);
                }
            }
        }
        for (line, unscaled) in unscaled.into_iter().enumerate() {
            let scales = simd.permute(self.scales[line], order);
            for (sums, unscaled) in sums.iter_mut().zip(unscaled) {
                sums[line] = simd.mul_add(unscaled, scales, sums[line]);
            }
        }
    }
}
