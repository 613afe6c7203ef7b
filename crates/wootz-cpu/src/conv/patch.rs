//! The patch: a copy of the inputs under a box of pixels, widened and with its padding written out.

use std::array;
use std::ops::Range;

use super::grid::tabulate;
use super::phase::{Phase, Spacing};
use super::plan::{Form, Method, Plan};
use super::problem::Problem;
use super::regroup::regroup;
use super::upcoming::Upcoming;
use crate::data::{Along, Matrix, MatrixMut, Tensor, copy};
use crate::matmul::{Loader, Paired, Strided, line_pitch};
use crate::simd::AnySimd;

/// A part of the weights.
pub struct Filters {
    /// Several only for [`Method::Lanes`].
    pub groups: Range<usize>,
    /// Of each group; all of them if there are several groups.
    pub filters: Range<usize>,
    /// Of a phase.
    pub taps: [Range<usize>; 3],
    /// Of each group.
    pub channels: Range<usize>,
}

impl Filters {
    /// Their output channels, where a group has `filters`.
    pub fn columns(&self, filters: usize) -> Range<usize> {
        self.groups.start * filters + self.filters.start..(self.groups.end - 1) * filters + self.filters.end
    }
}

/// One spatial axis of a patch.
#[derive(Clone, Copy)]
struct Span {
    /// The positions from one output to the next, and from one tap to the next.
    advance: [usize; 2],
    /// Whether each tap has its own copy of what it meets, as that is less than all that lies between.
    is_unrolled: bool,
    length: usize,
}

/// Positions of a span that hold evenly spaced inputs.
struct Run {
    positions: Range<usize>,
    /// The first input, which may be padding.
    first: isize,
    step: usize,
}

impl Span {
    fn new(Spacing { advance, .. }: Spacing, [outputs, taps]: [usize; 2]) -> Span {
        match (outputs - 1) * advance[0] + (taps - 1) * advance[1] + 1 {
            length if length <= outputs * taps => Span { advance, is_unrolled: false, length },
            _ => Span { advance: [1, outputs], is_unrolled: true, length: outputs * taps },
        }
    }

    /// What it must hold for some outputs and taps of a phase.
    fn runs(self, phase: &Phase, axis: usize, members: [&Range<usize>; 2]) -> impl Iterator<Item = Run> {
        let ([stride, dilation], [outputs, taps]) = (phase.axes[axis].spacing.advance, members);
        let first = phase.axes[axis].origin + (outputs.start * stride + taps.start * dilation) as isize;
        let (count, length, step) = match self.is_unrolled {
            true => (taps.len(), outputs.len(), stride),
            false => (1, (outputs.len() - 1) * stride + (taps.len() - 1) * dilation + 1, 1),
        };
        (0..count).map(move |tap| Run {
            positions: tap * self.advance[1]..tap * self.advance[1] + length,
            first: first + (tap * dilation) as isize,
            step,
        })
    }
}

impl Run {
    /// The input at a position.
    fn input(&self, position: usize) -> isize {
        self.first + ((position - self.positions.start) * self.step) as isize
    }

    /// The positions that are not padding, on an axis of this many inputs.
    fn inside(&self, inputs: usize) -> Range<usize> {
        let reaching = |input: isize| {
            let count = ((input - self.first).max(0) as usize).div_ceil(self.step);
            self.positions.end.min(self.positions.start + count)
        };
        reaching(0)..reaching(inputs as isize)
    }
}

/// The layout of a plan's patches: `[image, depth, height, width, step, element of a step]`.
pub struct Patch {
    plan: Plan,
    spans: [Span; 3],
    /// The strides of the first four axes.
    strides: [usize; 4],
    /// The elements of a step.
    step: usize,
    /// The bytes of an element.
    size: usize,
}

impl Patch {
    /// For the largest box of pixels and the largest block of filters.
    pub fn new(problem: &Problem, plan: &Plan) -> Patch {
        let spans: [Span; 3] = array::from_fn(|axis| {
            Span::new(Spacing::of(&problem.shape.axes[axis]), [plan.pixels[axis + 1], plan.taps[axis]])
        });
        let step = match plan.method {
            Method::Tiles(_) => 1,
            Method::Dots => plan.lanes,
            Method::Lanes => plan.width(plan.groups * plan.filters),
        };
        let pixel = plan.steps(plan.channels) * step;
        // Reading a vector from each of many pixels must not crowd a few cache sets.
        let crowds = pixel.is_multiple_of(if plan.method == Method::Lanes { 32 } else { 64 });
        let mut strides = [if crowds { line_pitch(pixel) } else { pixel }; 4];
        for axis in (0..3).rev() {
            strides[axis] = strides[axis + 1].saturating_mul(spans[axis].length);
        }
        Patch { plan: *plan, spans, strides, step, size: problem.dtype.widened().size() }
    }

    /// The memory that one takes.
    pub fn bytes(&self) -> usize {
        self.strides[0].saturating_mul(self.plan.pixels[0] * self.size)
    }

    /// Its rows, each of which is one copy.
    pub fn rows(&self) -> usize {
        self.bytes() / self.size / self.strides[2]
    }

    /// Fills `table` with the offset of each pixel's window.
    pub fn pixel_offsets(&self, pixels: &[Range<usize>; 4], table: &mut Vec<u32>) {
        let [depth, height, width] = self.advances(0);
        tabulate(table, 0, pixels.each_ref().map(Range::len), [self.strides[0], depth, height, width]);
    }

    /// Fills `table` with the offset in a window of each tap's steps.
    pub fn tap_offsets(&self, filters: &Filters, table: &mut Vec<u32>) {
        let ([depth, height, width], taps) = (self.advances(1), filters.taps.each_ref().map(Range::len));
        let shape = [taps[0], taps[1], taps[2], self.plan.steps(filters.channels.len())];
        tabulate(table, 0, shape, [depth, height, width, self.step]);
    }

    fn advances(&self, side: usize) -> [usize; 3] {
        array::from_fn(|axis| self.spans[axis].advance[side] * self.strides[axis + 1])
    }

    /// Copies all that `filters` meet at `pixels`.
    pub fn fill(&self, source: &Source, pixels: &[Range<usize>; 4], filters: &Filters, patch: &mut [u8]) {
        let has_spare_lanes = match self.plan.method {
            Method::Tiles(_) => false,
            Method::Dots => !filters.channels.len().is_multiple_of(self.step),
            Method::Lanes => !(filters.groups.len() * filters.filters.len()).is_multiple_of(self.plan.lanes),
        };
        self.for_each_row(source, pixels, filters, &mut |bytes, inside| {
            let Some((Range { start, end }, from)) = inside else { return patch[bytes].fill(0) };
            patch[bytes.start..if has_spare_lanes { end } else { start }].fill(0);
            patch[end..bytes.end].fill(0);
            self.fill_row(source, from, filters, &mut patch[start..end]);
        });
    }

    /// Lists what [`fill`](Self::fill) will read.
    pub fn announce(
        &self,
        source: &Source,
        pixels: &[Range<usize>; 4],
        filters: &Filters,
        upcoming: &mut Upcoming,
    ) {
        self.for_each_row(source, pixels, filters, &mut |_, inside| {
            inside.into_iter().for_each(|(_, from)| upcoming.add(from));
        });
    }

    fn for_each_row(
        &self,
        source: &Source,
        pixels: &[Range<usize>; 4],
        filters: &Filters,
        visit: &mut RowVisitor,
    ) {
        if filters.taps.iter().any(Range::is_empty) {
            return;
        }
        let (shape, Filters { groups, channels, taps, .. }) = (source.phase.shape, filters);
        let runs = |axis: usize| self.spans[axis].runs(source.phase, axis, [&pixels[axis + 1], &taps[axis]]);
        let positions = |axis: usize| {
            runs(axis).flat_map(move |run| {
                let inside = run.inside(shape.axes[axis].inputs);
                run.positions
                    .clone()
                    .map(move |at| (at, inside.contains(&at).then(|| run.input(at) as usize)))
            })
        };
        let [image_bytes, plane_bytes, row_bytes, pixel_bytes] =
            self.strides.map(|stride| stride * self.size);
        let channel = groups.start * shape.channels + channels.start;
        let across = Along::axis(4, (groups.len() - 1) * shape.channels + channels.len());
        for run in runs(2) {
            let inside = run.inside(shape.axes[2].inputs);
            let along = Along { axis: 3, count: inside.len(), step: run.step };
            for (index, image) in pixels[0].clone().enumerate() {
                for (plane, depth) in positions(0) {
                    for (row, height) in positions(1) {
                        let start = index * image_bytes + plane * plane_bytes + row * row_bytes;
                        let bytes = |part: &Range<usize>| {
                            start + part.start * pixel_bytes..start + part.end * pixel_bytes
                        };
                        let from = depth.zip(height).filter(|_| along.count > 0).map(|(depth, height)| {
                            let first = [image, depth, height, run.input(inside.start) as usize, channel];
                            (bytes(&inside), source.input.matrix(first, [along, across]))
                        });
                        visit(bytes(&run.positions), from);
                    }
                }
            }
        }
    }

    /// Copies a matrix of pixels by channels.
    fn fill_row(&self, source: &Source, from: Matrix, filters: &Filters, row: &mut [u8]) {
        let (simd, [pixels, channels], pitch) = (source.simd, from.shape(), self.strides[3]);
        let mut row = MatrixMut::new(row, from.dtype().widened(), [pixels, pitch], pitch);
        match self.plan.method {
            Method::Tiles(Form::Pairs) => {
                let steps = 0..self.plan.steps(channels);
                Paired(Strided(simd, from)).load(0..pixels, steps.clone(), row.part_mut(0..pixels, steps));
            }
            // Pixels of a few channels are copied as one row.
            Method::Tiles(_) | Method::Dots => match from.flattened().filter(|_| channels == pitch) {
                Some(from) => copy(simd, from, row.flattened()),
                None => copy(simd, from, row.part_mut(0..pixels, 0..channels)),
            },
            Method::Lanes => {
                let (shape, count) = (source.phase.shape, filters.channels.len());
                for step in 0..count {
                    let from = from.part(0..pixels, step..step + channels - count + 1);
                    let lanes = step * self.step..step * self.step + filters.groups.len() * shape.filters;
                    regroup(simd, from, [shape.channels, shape.filters], row.part_mut(0..pixels, lanes));
                }
            }
        }
    }
}

/// Takes the bytes of a row of a patch; and unless all are padding, those that are not, with their inputs.
type RowVisitor<'a> = dyn FnMut(Range<usize>, Option<(Range<usize>, Matrix)>) + 'a;

/// Where a task's patches come from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The instruction set.
    pub simd: AnySimd,
    /// The images.
    pub input: &'a Tensor<'a, 5>,
    /// The task's phase.
    pub phase: &'a Phase<'a>,
}
