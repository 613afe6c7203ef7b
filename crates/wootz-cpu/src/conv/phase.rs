//! Phases: the parts of a convolution in which no tap meets an inserted zero.
//!
//! On a spread input, the taps that meet an element depend only on the output's index modulo a period. The
//! outputs of one remainder and those taps are an ordinary convolution of the input as it lies in memory.

use std::ops::Range;

use num_integer::gcd;
use wootz_kernel::{ConvAxis, ConvShape};

use super::grid::{Grid, tabulate};

/// A band of fewer pixels than this would waste more of its tile than it saves.
const THIN_BAND: usize = 6;

/// What the phases of an axis have in common. Each pair is for outputs, and for taps.
#[derive(Clone, Copy)]
pub struct Spacing {
    /// The distance between the members of a phase.
    pub period: [usize; 2],
    /// How far the input moves from one member to the next.
    pub advance: [usize; 2],
    /// The members of the largest phase.
    pub most: [usize; 2],
}

impl Spacing {
    /// That of an axis.
    pub fn of(axis: &ConvAxis) -> Spacing {
        let distances = [axis.stride, axis.kernel_dilation];
        let period = distances.map(|distance| axis.input_dilation / gcd(distance, axis.input_dilation));
        let advance = distances.map(|distance| distance / gcd(distance, axis.input_dilation));
        Spacing { period, advance, most: [axis.outputs.div_ceil(period[0]), axis.taps.div_ceil(period[1])] }
    }
}

/// Which side is divided among the phases. A member of the other side may be in none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Partition {
    /// The outputs, for the forward pass.
    Outputs,
    /// The taps, for the weight gradient.
    Taps,
}

impl Partition {
    /// Has a cell for each phase.
    pub fn phases(self, shape: &ConvShape) -> Grid<3> {
        let side = self as usize;
        let count = |axis: ConvAxis| Spacing::of(&axis).period[side].min([axis.outputs, axis.taps][side]);
        Grid { lengths: shape.axes.map(count), cell: [1; 3] }
    }
}

/// One phase along one axis. Each pair is for outputs, and for taps.
#[derive(Clone, Copy)]
pub struct PhaseAxis {
    /// The first member.
    pub first: [usize; 2],
    /// The number of members.
    pub count: [usize; 2],
    /// The input that the first tap meets at the first output. It may be padding.
    pub origin: isize,
    /// The distances between members.
    pub spacing: Spacing,
}

impl PhaseAxis {
    fn new(axis: &ConvAxis, partition: Partition, member: usize) -> PhaseAxis {
        let (spacing, lengths, other) =
            (Spacing::of(axis), [axis.outputs, axis.taps], 1 - partition as usize);
        let spread = |[output, tap]: [usize; 2]| {
            (output * axis.stride + tap * axis.kernel_dilation) as isize - axis.padding
        };
        let pair = |partner| if other == 1 { [member, partner] } else { [partner, member] };
        let meets = |&partner: &usize| spread(pair(partner)) % axis.input_dilation as isize == 0;
        let partner = (0..spacing.period[other].min(lengths[other])).find(meets);
        let first = pair(partner.unwrap_or(lengths[other]));
        let count = [0, 1].map(|side| (lengths[side] - first[side]).div_ceil(spacing.period[side]));
        PhaseAxis { first, count, origin: spread(first) / axis.input_dilation as isize, spacing }
    }

    /// Those of `taps`, counted from their first, that do not meet padding at `output`.
    pub fn inside(&self, output: usize, taps: &Range<usize>, inputs: usize) -> Range<usize> {
        let [stride, dilation] = self.spacing.advance;
        let first = self.origin + (output * stride + taps.start * dilation) as isize;
        let reaching = |input: isize| ((input - first).max(0) as usize).div_ceil(dilation).min(taps.len());
        Some(reaching(0)..reaching(inputs as isize)).filter(|inside| !inside.is_empty()).unwrap_or(0..0)
    }

    /// The input that a tap meets at an output, if that is [`inside`](Self::inside).
    pub fn input(&self, output: usize, tap: usize) -> usize {
        let [stride, dilation] = self.spacing.advance;
        (output * stride + tap * dilation).wrapping_add_signed(self.origin)
    }

    /// Cuts `outputs` into runs at which the same taps are inside, and gives those with each.
    pub fn runs(
        &self,
        mut outputs: Range<usize>,
        inputs: usize,
    ) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        std::iter::from_fn(move || {
            let (start, all) = (outputs.next()?, 0..self.count[1]);
            let taps = self.inside(start, &all, inputs);
            if taps == all && !all.is_empty() {
                let room = inputs - 1 - self.input(start, all.end - 1);
                outputs.start = outputs.end.min(start + room / self.spacing.advance[0] + 1);
            }
            Some((start..outputs.start, taps))
        })
    }
}

/// One phase of a convolution. Its pixels and taps are numbered from zero along each axis.
pub struct Phase<'a> {
    /// The whole convolution.
    pub shape: &'a ConvShape,
    /// Depth, height and width.
    pub axes: [PhaseAxis; 3],
}

impl<'a> Phase<'a> {
    /// One of [`Partition::phases`].
    pub fn new(shape: &'a ConvShape, partition: Partition, index: usize) -> Self {
        let members = partition.phases(shape).get(index);
        let axes = [0, 1, 2].map(|axis| PhaseAxis::new(&shape.axes[axis], partition, members[axis].start));
        Phase { shape, axes }
    }

    /// The part of a box of the largest phase's pixels that this one has, unless that is none.
    pub fn clip(&self, mut pixels: [Range<usize>; 4]) -> Option<[Range<usize>; 4]> {
        for (outputs, axis) in pixels[1..].iter_mut().zip(&self.axes) {
            outputs.end = outputs.end.min(axis.count[0]);
        }
        pixels.iter().all(|range| !range.is_empty()).then_some(pixels)
    }

    /// Where one of its taps lies in the filter.
    pub fn tap(&self, tap: [usize; 3]) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.axes[axis].first[1] + tap[axis] * self.axes[axis].spacing.period[1])
    }

    /// The row of the output matrix at which one of its pixels lies.
    pub fn place(&self, [image, pixel @ ..]: [usize; 4]) -> usize {
        (0..3).fold(image, |place, index| {
            let axis = &self.axes[index];
            place * self.shape.axes[index].outputs + axis.first[0] + pixel[index] * axis.spacing.period[0]
        })
    }

    /// Fills `table` with the places of a box of its pixels.
    pub fn places(&self, pixels: &[Range<usize>; 4], table: &mut Vec<u32>) {
        let (mut strides, mut size) = ([0; 4], 1);
        for (index, axis) in self.axes.iter().enumerate().rev() {
            strides[index + 1] = size * axis.spacing.period[0];
            size *= self.shape.axes[index].outputs;
        }
        strides[0] = size;
        let first = self.place(pixels.each_ref().map(|range| range.start));
        tabulate(table, first, pixels.each_ref().map(Range::len), strides);
    }

    /// Cuts a box's pixels into bands, each with the part of a block's `steps` that it needs. Along the
    /// outermost axis of the taps, those that meet padding come first or last, so they are simply left out.
    pub fn bands(
        &self,
        pixels: &[Range<usize>; 4],
        taps: &[Range<usize>; 3],
        steps: usize,
    ) -> Vec<[Range<usize>; 2]> {
        let axis = usize::from(taps[0].len() == 1);
        let count = |axes: &[Range<usize>]| axes.iter().map(Range::len).product::<usize>();
        let size = count(&pixels[axis + 2..]);
        if size < THIN_BAND || steps == 0 {
            return vec![[0..count(pixels), 0..steps]];
        }
        let (mut bands, each) = (Vec::<[Range<usize>; 2]>::new(), steps / taps[axis].len());
        for (index, output) in pixels[axis + 1].clone().cycle().take(count(&pixels[..axis + 2])).enumerate() {
            let inside = self.axes[axis].inside(output, &taps[axis], self.shape.axes[axis].inputs);
            let steps = inside.start * each..inside.end * each;
            match bands.last_mut() {
                Some([band, same]) if *same == steps => band.end += size,
                _ => bands.push([index * size..(index + 1) * size, steps]),
            }
        }
        bands
    }

    /// The distance between the places of neighbouring pixels.
    pub fn place_step(&self) -> usize {
        self.axes[2].spacing.period[0]
    }
}
