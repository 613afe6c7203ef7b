//! A convolution's operands as tensor maps, where TMA can address them: the loaders of wgmma_conv.cuh.

use num_integer::gcd;
use smallvec::SmallVec;
use wootz_kernel::{ConvShape, Layout, Result, View};

use super::phases::Phases;
use super::repack::is_aligned;
use crate::launch::{Args, Copies, Queue, TensorMap, WindowAxis};
use crate::plan::matmul::wgmma::DEPTH;

/// The width of a strip, in pixels.
pub const STRIP: usize = 8;
/// The elements that make up 16 bytes, on which every address and stride must lie.
const ALIGNMENT: usize = 8;

/// The channels that a step multiplies: as few as need no more steps than whole lines would.
pub fn channel_block(channels: usize) -> usize {
    channels.div_ceil(channels.div_ceil(DEPTH)).next_multiple_of(16)
}

/// A stride as a map takes it: forwards, and under 2⁴⁰ bytes. That of an axis of length 1 is unused.
fn map_stride((length, stride): (usize, isize)) -> Option<usize> {
    if length == 1 { Some(DEPTH) } else { (1..1 << 39).contains(&stride).then_some(stride as usize) }
}

pub fn takes_input(layout: &Layout) -> bool {
    is_aligned(layout, ALIGNMENT) && layout.axes().all(|axis| map_stride(axis).is_some())
}

/// The map of an input with `dims` spatial axes.
fn encode_input(input: &View, dims: usize, copies: Copies, queue: &dyn Queue) -> Result<[u64; 16]> {
    let layout = input.layout.select((4 - dims..5).rev().chain([0]));
    let strides = layout.axes().skip(1).map(|axis| map_stride(axis).expect("other inputs are repacked"));
    let strides: SmallVec<[usize; 4]> = strides.collect();
    queue.encode(&TensorMap {
        address: queue.start_of(input),
        lengths: &layout.shape,
        strides: &strides,
        copies,
    })
}

/// The corners of the windows of all `phases`, if im2col mode can express them.
///
/// The axes share 16 bits for each of the two bounds, which are signed, and 16 for a tap's shift.
/// Strides go up to 8.
pub fn window_axes(phases: &Phases) -> Option<SmallVec<[WindowAxis; 3]>> {
    let limit = 1 << (16 / phases.axes.len());
    let windows = phases.axes.iter().map(|axis| {
        let lower = axis.least_corner();
        let upper = lower + ((axis.outputs - 1) * axis.stride) as isize - (axis.whole.inputs - 1) as isize;
        let shifts = axis
            .phases
            .iter()
            .map(|phase| phase.corner - lower + (phase.taps.saturating_sub(1) * axis.dilation) as isize);
        let fits = [lower, upper].iter().all(|bound| (-limit / 2..limit / 2).contains(bound))
            && shifts.max()? < limit
            && axis.stride <= 8;
        fits.then_some(WindowAxis { lower, upper, stride: axis.stride })
    });
    windows.collect()
}

/// Writes the `Windows` for tiles of `rows` pixels.
pub fn write_windows(
    input: &View,
    phases: &Phases,
    rows: usize,
    args: &mut Args,
    queue: &dyn Queue,
) -> Result<()> {
    let axes = window_axes(phases).expect("other geometries get other plans");
    args.tensor_map(encode_input(input, axes.len(), Copies::Windows { count: rows, axes: &axes }, queue)?);
    for axis in &phases.axes {
        args.divisor(axis.outputs).narrow(axis.stride).index(axis.least_corner(), false);
    }
    args.align(64);
    Ok(())
}

/// Writes the `Strips` for tiles of `rows` pixels.
pub fn write_strips(
    input: &View,
    shape: &ConvShape,
    rows: usize,
    args: &mut Args,
    queue: &dyn Queue,
) -> Result<()> {
    let [depth, height, width] = shape.axes;
    args.tensor_map(encode_input(
        input,
        3,
        Copies::Boxes(&[DEPTH, STRIP, rows / STRIP + height.taps - 1]),
        queue,
    )?);
    args.divisor(width.outputs.div_ceil(STRIP)).divisor(depth.outputs);
    for axis in [width, height, depth] {
        args.index(-axis.padding, false);
    }
    args.align(64);
    Ok(())
}

/// A weight as equally spaced matrices of filters by channels, among them one for each group and tap.
pub struct Matrices {
    /// Whether a matrix runs along its channels. An input gradient's runs along its filters.
    pub k_major: bool,
    line_stride: usize,
    spacing: usize,
    count: usize,
    /// The matrix of the first group and tap. With reversed taps it is not the first in memory.
    first: usize,
    /// In matrices: from group to group, and from tap to tap along the width, height and depth.
    group_pitch: isize,
    tap_pitches: [isize; 3],
}

impl Matrices {
    pub fn of(weight: &Layout) -> Option<Matrices> {
        let k_major = is_aligned(weight, ALIGNMENT);
        if !k_major && !is_aligned(&weight.select([0, 5, 2, 3, 4, 1]), ALIGNMENT) {
            return None;
        }
        let lines = if k_major { 1 } else { 5 };
        let line_stride = map_stride((weight.shape[lines], weight.strides[lines]))?;
        let starts = weight.select([0, 4, 3, 2]);
        let strides = [0, 1, 2, 3].map(|axis| if starts.shape[axis] == 1 { 0 } else { starts.strides[axis] });
        let common = strides.iter().fold(0, |common, stride| gcd(common, stride.unsigned_abs()));
        let (spacing, span) =
            (if common == 0 { line_stride } else { map_stride((2, common as isize))? }, starts.span());
        let [group_pitch, tap_pitches @ ..] = strides.map(|stride| stride / spacing as isize);
        let (count, first) = ((span.len() - 1) / spacing + 1, (weight.offset - span.start) / spacing);
        (count < 1 << 31).then_some(Matrices {
            k_major,
            line_stride,
            spacing,
            count,
            first,
            group_pitch,
            tap_pitches,
        })
    }

    /// Writes the `FilterBlocks` for tiles of `rows` filters, which `parts` blocks fetch together.
    pub fn write(
        &self,
        weight: &View,
        (rows, parts): (usize, usize),
        args: &mut Args,
        queue: &dyn Queue,
    ) -> Result<()> {
        let (filters, channels) = (weight.layout.shape[1], weight.layout.shape[5]);
        let map = TensorMap {
            address: queue.address(
                weight.buffer,
                weight.dtype,
                weight.layout.offset - self.first * self.spacing,
            ),
            lengths: &if self.k_major {
                [channels, filters, self.count]
            } else {
                [filters, channels, self.count]
            },
            strides: &[self.line_stride, self.spacing],
            copies: Copies::Boxes(&[64, if self.k_major { rows } else { DEPTH } / parts]),
        };
        args.tensor_map(queue.encode(&map)?).divisor(self.count).wide(1);
        args.align(64).index(self.tap_pitches[1], false).align(64);
        Ok(())
    }

    /// Writes the `TapWalk` over the taps of `phases`, of whose steps a split takes at most `split_steps`.
    pub fn write_walk(&self, shape: &ConvShape, phases: &Phases, split_steps: usize, args: &mut Args) {
        phases.write(args);
        args.divisor(shape.channels.div_ceil(DEPTH));
        for (axis, pitch) in phases.axes.iter().zip(self.tap_pitches) {
            args.index(axis.least_corner(), false).narrow(axis.dilation);
            args.index(pitch, false).index(pitch * axis.tap_period as isize, false);
        }
        // The batches of a single group may be strips.
        let group_channels = if shape.groups == 1 { 0 } else { shape.channels };
        args.narrow(self.first).index(self.group_pitch, false).narrow(group_channels);
        args.narrow((shape.groups * shape.channels).next_multiple_of(DEPTH)).narrow(split_steps).align(8);
    }
}
