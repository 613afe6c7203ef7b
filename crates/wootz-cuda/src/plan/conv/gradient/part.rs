//! A weight gradient in parts that have no input dilation, which keeps inserted zeros out of its sums.
//!
//! Along an axis, taps that are a period apart meet real inputs at the same outputs. Those taps and outputs are a weight
//! gradient of their own. Without input dilation there is one part, the whole.

use std::ops::Range;

use num_integer::gcd;
use wootz_kernel::{ConvAxis, ConvShape, Layout, Result, Strides, View, WeightGradient};

use crate::Gpu;
use crate::launch::Queue;
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::Epilogue;
use crate::plan::matmul::product::{Matrix, Product};

/// Every `step`th position from `first` on.
#[derive(Clone, Copy, Debug)]
struct Every {
    first: usize,
    step: usize,
}

#[derive(Clone, Copy, Debug)]
struct PartAxis {
    axis: ConvAxis,
    outputs: Every,
    taps: Every,
}

impl PartAxis {
    /// The parts of an axis. Taps that meet no input at all are given one output, whose window lies beyond the input.
    fn all(whole: ConvAxis) -> impl Iterator<Item = PartAxis> + Clone {
        let spread = whole.input_dilation;
        let [period, tap_period] =
            [whole.stride, whole.kernel_dilation].map(|step| spread / gcd(step, spread));
        (0..tap_period.min(whole.taps)).map(move |first_tap| {
            let at = |output: usize| {
                (output * whole.stride + first_tap * whole.kernel_dilation) as isize - whole.padding
            };
            let first = (0..period.min(whole.outputs)).find(|&output| at(output) % spread as isize == 0);
            let axis = ConvAxis {
                stride: whole.stride * period / spread,
                padding: -first.map_or(whole.inputs as isize, |first| at(first) / spread as isize),
                kernel_dilation: whole.kernel_dilation * tap_period / spread,
                input_dilation: 1,
                inputs: whole.inputs,
                taps: (whole.taps - first_tap).div_ceil(tap_period),
                outputs: first.map_or(1, |first| (whole.outputs - first).div_ceil(period)),
            };
            let outputs = Every { first: first.unwrap_or(0), step: period };
            PartAxis { axis, outputs, taps: Every { first: first_tap, step: tap_period } }
        })
    }
}

/// A matrix as `[outer, depth, height, width, inner]`, of whose middle axes some positions are kept.
fn thinned(matrix: &Layout, shape: [usize; 5], kept: [(Every, usize); 3]) -> Layout {
    let mut layout = matrix.reshape(&shape).expect("an axis can be split");
    for (axis, (Every { first, step }, count)) in (1..).zip(kept) {
        layout.offset = layout.offset.wrapping_add_signed(first as isize * layout.strides[axis]);
        layout.shape[axis] = count;
        layout.strides[axis] *= if count > 1 { step as isize } else { 0 };
    }
    layout
}

/// A view of the positions in `range` along `axis`.
fn narrowed(view: &View, axis: usize, range: Range<usize>) -> View {
    let mut layout = view.layout.clone();
    layout.offset = layout.offset.wrapping_add_signed(range.start as isize * layout.strides[axis]);
    layout.shape[axis] = range.len();
    view.with_layout(layout)
}

#[derive(Clone)]
pub struct Part {
    pub shape: ConvShape,
    pub input: View,
    /// `[batch, depth, height, width, groups · filters]`. In a copy, zeros may follow each group's filters.
    pub cotangent: View,
    pub allow_tf32: bool,
    taps: [Every; 3],
}

impl Part {
    /// The part with the most pixels comes first.
    pub fn all(gradient: &WeightGradient) -> Vec<Part> {
        let WeightGradient { shape, input, cotangent, allow_tf32, .. } = gradient;
        let ([planes, rows, columns], mut parts) = (shape.axes.map(PartAxis::all), Vec::new());
        let [depth, height, width] = shape.axes.map(|axis| axis.outputs);
        let whole = [shape.batch, depth, height, width, shape.groups * shape.filters];
        for (z, y) in planes.flat_map(|z| rows.clone().map(move |y| (z, y))) {
            parts.extend(columns.clone().map(|x| [z, y, x]).map(|axes| Part {
                shape: ConvShape { axes: axes.map(|part| part.axis), ..*shape },
                input: input.clone(),
                cotangent: cotangent.with_layout(thinned(
                    &cotangent.layout,
                    whole,
                    axes.map(|part| (part.outputs, part.axis.outputs)),
                )),
                allow_tf32: *allow_tf32,
                taps: axes.map(|part| part.taps),
            }));
        }
        parts.sort_by_key(|part| std::cmp::Reverse((part.shape.pixels(), part.shape.taps())));
        parts
    }

    /// Parts whose sums add up to this one's: it is halved `cuts` times, along the outermost axis that has two outputs.
    pub fn pieces(&self, cuts: u32) -> Vec<Part> {
        let lengths = &self.cotangent.layout.shape[..4];
        let Some(axis) = lengths.iter().position(|&length| length > 1).filter(|_| cuts > 0) else {
            return vec![self.clone()];
        };
        let middle = lengths[axis].div_ceil(2);
        let halves = [0..middle, middle..lengths[axis]].into_iter();
        halves.flat_map(|outputs| self.restricted(axis, outputs).pieces(cuts - 1)).collect()
    }

    /// The part with just these `outputs` along an axis of the cotangent, and the inputs that their windows span.
    fn restricted(&self, axis: usize, outputs: Range<usize>) -> Part {
        let (mut shape, mut inputs) = (self.shape, outputs.clone());
        if axis == 0 {
            shape.batch = outputs.len();
        } else {
            let whole = shape.axes[axis - 1];
            let corner = |output: usize| (output * whole.stride) as isize - whole.padding;
            let inside = |position: isize| position.clamp(0, whole.inputs as isize - 1) as usize;
            let reach = ((whole.taps - 1) * whole.kernel_dilation) as isize;
            inputs = inside(corner(outputs.start))..inside(corner(outputs.end - 1) + reach) + 1;
            let padding = inputs.start as isize - corner(outputs.start);
            shape.axes[axis - 1] =
                ConvAxis { padding, inputs: inputs.len(), outputs: outputs.len(), ..whole };
        }
        let (input, cotangent) =
            (narrowed(&self.input, axis, inputs), narrowed(&self.cotangent, axis, outputs));
        Part { shape, input, cotangent, ..*self }
    }

    /// The cotangent as `[pixels, groups · filters]`, if its pixels are evenly spaced.
    pub fn matrix(&self) -> Option<View> {
        let shape = [self.shape.pixels(), self.cotangent.layout.shape[4]];
        self.cotangent.layout.reshape(&shape).map(|layout| self.cotangent.with_layout(layout))
    }

    /// The product, in which a tap has `channels` columns. A cotangent that is no matrix counts as its dense copy, and
    /// so does the im2col matrix.
    pub fn product(&self, channels: usize) -> Product {
        let ConvShape { groups, filters, .. } = self.shape;
        let (pixels, columns) = (self.shape.pixels(), self.shape.taps() * channels);
        let line = self.cotangent.layout.shape[4];
        let layout = self.matrix().map_or_else(|| Layout::contiguous(&[pixels, line]), |view| view.layout);
        let group_stride = if groups == 1 { 0 } else { (line / groups) as isize * layout.strides[1] };
        let a = Matrix {
            buffer: self.cotangent.buffer,
            offset: layout.offset,
            rows: filters,
            depth: pixels,
            row_stride: layout.strides[1],
            k_stride: layout.strides[0],
            batch_strides: Strides::from_slice(&[group_stride]),
        };
        // Two pixels at least, so that its lines run along the columns whatever their number.
        let (depth, k_stride) = (pixels.max(2), columns.next_multiple_of(64) as isize);
        let batch_strides = Strides::from_slice(&[0]);
        let b = Matrix { buffer: 0, offset: 0, rows: columns, depth, row_stride: 1, k_stride, batch_strides };
        Product { dtype: self.input.dtype, allow_tf32: self.allow_tf32, batch: [groups].into(), a, b }
    }

    /// The time to read the operands once.
    pub fn memory_cycles(&self, gpu: &Gpu) -> f64 {
        let elements = self.input.layout.size() as f64 + self.cotangent.layout.size() as f64;
        cost::of_bytes(elements * self.input.dtype.size() as f64, gpu)
    }

    /// The elements of one set of partial sums, in which a tap has `columns`.
    pub fn sums(&self, columns: usize) -> usize {
        self.shape.groups * self.shape.filters * self.shape.taps() * columns
    }

    /// Enqueues the sum of dense `partials`, and the epilogue on this part's taps. It drops further channels.
    pub fn enqueue_sum(
        &self,
        gradient: &WeightGradient,
        partials: &View,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let WeightGradient { shape, epilogue, outputs, .. } = gradient;
        let (filters, columns) =
            (shape.groups * shape.filters, partials.layout.shape[partials.layout.rank() - 1]);
        let (splits, taps) = (partials.layout.size() / (filters * columns), self.shape.taps());
        let (epilogue, line) = if taps == shape.taps() && columns == shape.depth() {
            (Epilogue::rearranged(epilogue, outputs, self.input.dtype, filters, Layout::clone), columns)
        } else {
            let [depth, height, width] = shape.axes.map(|axis| axis.taps);
            let kept = [0, 1, 2].map(|axis| (self.taps[axis], self.shape.axes[axis].taps));
            let by_taps =
                |layout: &Layout| thinned(layout, [filters, depth, height, width, shape.channels], kept);
            (
                Epilogue::rearranged(epilogue, outputs, self.input.dtype, filters * taps, by_taps),
                columns / taps,
            )
        };
        let lines = Layout::contiguous(&[partials.layout.size() / line, line]);
        epilogue.enqueue_after_sum(&partials.with_layout(lines), splits, queue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_every_tap_once_with_just_its_real_inputs() {
        for [stride, kernel_dilation, input_dilation] in
            (0..125).map(|i| [i % 5 + 1, i / 5 % 5 + 1, i / 25 + 1])
        {
            for (padding, taps, outputs) in [(0, 1, 9), (3, 4, 23), (-5, 7, 40), (11, 3, 2)] {
                let whole =
                    ConvAxis { stride, padding, kernel_dilation, input_dilation, inputs: 7, taps, outputs };
                let meetings = |axis: ConvAxis, tap: usize, Every { first, step }: Every| {
                    Vec::from_iter(
                        (0..axis.outputs).filter_map(|at| Some((first + at * step, axis.source(at, tap)?))),
                    )
                };
                let mut found = vec![None; taps];
                for PartAxis { axis, outputs, taps } in PartAxis::all(whole) {
                    for tap in 0..axis.taps {
                        assert!(
                            found[taps.first + tap * taps.step]
                                .replace(meetings(axis, tap, outputs))
                                .is_none()
                        );
                    }
                }
                let wanted = (0..taps).map(|tap| Some(meetings(whole, tap, Every { first: 0, step: 1 })));
                assert_eq!(found, Vec::from_iter(wanted), "{whole:?}");
            }
        }
    }
}
