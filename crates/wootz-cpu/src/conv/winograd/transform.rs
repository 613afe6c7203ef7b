//! The three transforms. Each goes down the columns and then along the rows, by the same rule for one axis:
//!
//! | Point | Inputs | Taps | First output | Second output |
//! | --- | --- | --- | --- | --- |
//! | 0 | d₀ − d₂ | g₀ | + | |
//! | 1 | d₁ + d₂ | (g₀ + g₁ + g₂) / 2 | + | + |
//! | 2 | d₂ − d₁ | (g₀ − g₁ + g₂) / 2 | + | − |
//! | 3 | d₃ − d₁ | g₂ | | + |
//!
//! So no output depends on an input outside its window, and small integers stay exact.

use super::POINTS;
use crate::data::{Matrix, MatrixMut};
use crate::runtime::chunks;
use crate::simd::{MAX_LANES, Simd};

/// Operands whose squares sum to less than this cannot make a point overflow.
const MOST_ENERGY: f32 = 1e30;
/// A tap whose squares sum to less than this share of its filter's counts as left out.
const LEAST_SHARE: f32 = 1.0 / 1024.0;

/// Takes a row for each channel of each tap to a row for each channel of each point, whose shares of `points` are equal.
/// Both are dense. Tells whether every filter is of moderate size, and uses all taps.
pub fn filters<S: Simd>(simd: S, taps: Matrix, points: MatrixMut) -> bool {
    let (width, mut points) = (taps.shape()[1], points.flattened());
    let (taps, points) = (taps.flattened().expect("it is dense").row::<f32>(0), points.row_mut::<f32>(0));
    let (tap_pitch, point_pitch) = (taps.len() / 9, points.len() / POINTS);
    assert!(tap_pitch <= point_pitch && tap_pitch.is_multiple_of(width) && width.is_multiple_of(S::LANES));
    simd.run(
        #[inline(always)]
        move || {
            let (zero, mut is_fit) = (simd.splat(0.0), true);
            for lane in (0..width).step_by(S::LANES) {
                let mut energies = [zero; 9];
                for first in (lane..tap_pitch).step_by(width) {
                    let (mut filter, mut columns) = ([zero; 9], [[zero; 4]; 3]);
                    for (tap, (weight, energy)) in filter.iter_mut().zip(&mut energies).enumerate() {
                        let at = tap * tap_pitch + first;
                        // SAFETY: by the assertion, a whole vector from `first` on is within a tap's share.
                        *weight = simd.load(unsafe { taps.get_unchecked(at..at + S::LANES) });
                        *energy = simd.mul_add(*weight, *weight, *energy);
                    }
                    for (index, column) in columns.iter_mut().enumerate() {
                        *column = spread_taps(simd, [filter[index], filter[3 + index], filter[6 + index]]);
                    }
                    for row in 0..4 {
                        let values = spread_taps(simd, across(&columns, row));
                        for (column, value) in values.into_iter().enumerate() {
                            let at = (4 * row + column) * point_pitch + first;
                            // SAFETY: as above, since a point's share is no smaller.
                            simd.store(value, unsafe { points.get_unchecked_mut(at..at + S::LANES) });
                        }
                    }
                }
                let mut total = zero;
                for energy in energies {
                    total = simd.add(total, energy);
                }
                let totals = lanes(simd, total);
                for energy in energies {
                    for (energy, total) in lanes(simd, energy).into_iter().zip(totals) {
                        is_fit &= (total < MOST_ENERGY) & (energy >= total * LEAST_SHARE);
                    }
                }
            }
            is_fit
        },
    )
}

/// Takes the channels at these `starts` of a patch to those of each point. Tells whether all are of moderate size.
pub fn inputs<S: Simd>(simd: S, patch: &[f32], starts: &[[usize; 4]; 4], points: &mut [f32]) -> bool {
    simd.run(
        #[inline(always)]
        move || {
            let (zero, channels) = (simd.splat(0.0), points.len() / POINTS);
            assert!(starts.as_flattened().iter().all(|start| start + channels <= patch.len()));
            let mut energies = [zero; 4];
            for part in chunks(0..channels, S::LANES) {
                let mut columns = [[zero; 4]; 4];
                for (index, (column, energy)) in columns.iter_mut().zip(&mut energies).enumerate() {
                    for (input, starts) in column.iter_mut().zip(starts) {
                        // SAFETY: by the assertion, the patch has all channels from each start on.
                        *input = simd.load(unsafe {
                            patch.get_unchecked(starts[index]..).get_unchecked(part.clone())
                        });
                        *energy = simd.mul_add(*input, *input, *energy);
                    }
                    *column = spread_inputs(simd, *column);
                }
                for row in 0..4 {
                    for (column, value) in spread_inputs(simd, across(&columns, row)).into_iter().enumerate()
                    {
                        // SAFETY: each of the points has all channels.
                        let into = unsafe {
                            points
                                .get_unchecked_mut((4 * row + column) * channels..)
                                .get_unchecked_mut(part.clone())
                        };
                        simd.store(value, into);
                    }
                }
            }
            let total = simd.add(simd.add(energies[0], energies[1]), simd.add(energies[2], energies[3]));
            lanes(simd, total).into_iter().fold(true, |is_fit, energy| is_fit & (energy < MOST_ENERGY))
        },
    )
}

/// Takes the sums of each point, in whole vectors, to those of the pixels that exist; or adds them to those.
pub fn outputs<S: Simd>(simd: S, points: &[f32], mut pixels: [Option<&mut [f32]>; 4], accumulate: bool) {
    simd.run(
        #[inline(always)]
        move || {
            let (zero, width) = (simd.splat(0.0), points.len() / POINTS);
            for first in (0..width / S::LANES).map(|vector| vector * S::LANES) {
                let mut columns = [[zero; 2]; 4];
                for (index, column) in columns.iter_mut().enumerate() {
                    let mut sums = [zero; 4];
                    for (row, sum) in sums.iter_mut().enumerate() {
                        let at = (4 * row + index) * width + first;
                        // SAFETY: each of the points has `width` sums, and this vector is among them.
                        *sum = simd.load(unsafe { points.get_unchecked(at..at + S::LANES) });
                    }
                    *column = collect(simd, sums);
                }
                let values = [collect(simd, across(&columns, 0)), collect(simd, across(&columns, 1))];
                for (pixel, &value) in pixels.iter_mut().zip(values.as_flattened()) {
                    match pixel.as_mut().map(|sums| &mut sums[first..]) {
                        Some(sums) if sums.len() >= S::LANES => {
                            simd.write(value, &mut sums[..S::LANES], accumulate)
                        }
                        Some(sums) => simd.write(value, sums, accumulate),
                        None => {}
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn spread_taps<S: Simd>(simd: S, [g0, g1, g2]: [S::Vector; 3]) -> [S::Vector; 4] {
    let half = simd.splat(0.5);
    let outer = simd.mul_add(simd.add(g0, g2), half, simd.splat(-0.0));
    [g0, simd.mul_add(g1, half, outer), simd.mul_add(g1, simd.splat(-0.5), outer), g2]
}

#[inline(always)]
fn spread_inputs<S: Simd>(simd: S, [d0, d1, d2, d3]: [S::Vector; 4]) -> [S::Vector; 4] {
    [minus(simd, d0, d2), simd.add(d1, d2), minus(simd, d2, d1), minus(simd, d3, d1)]
}

/// The middle points meet first, which cancels most. Then no sum on the way can exceed the direct sum's bound.
#[inline(always)]
fn collect<S: Simd>(simd: S, [m0, m1, m2, m3]: [S::Vector; 4]) -> [S::Vector; 2] {
    [simd.add(simd.add(m1, m2), m0), simd.add(minus(simd, m1, m2), m3)]
}

#[inline(always)]
fn across<T: Copy, const ROWS: usize, const COLUMNS: usize>(
    columns: &[[T; ROWS]; COLUMNS],
    row: usize,
) -> [T; COLUMNS] {
    std::array::from_fn(|column| columns[column][row])
}

#[inline(always)]
fn minus<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    simd.mul_add(b, simd.splat(-1.0), a)
}

/// The lanes of a vector, and then zeros.
#[inline(always)]
fn lanes<S: Simd>(simd: S, vector: S::Vector) -> [f32; MAX_LANES] {
    let mut lanes = [0.0; MAX_LANES];
    simd.store(vector, &mut lanes);
    lanes
}
