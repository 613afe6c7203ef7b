//! The host's side of the `Strips` of depthwise.cuh: how threads share a plane, and what that costs.

use num_integer::gcd;
use wootz_kernel::{ConvAxis, ConvShape, DType, View};

use super::depthwise::Depthwise;
use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::matmul::cost;
use crate::plan::render::type_name;
use crate::plan::space::NARROW_LIMIT;

pub const THREADS: usize = 128;
/// The limits of a thread: the elements of its filters, all its registers, and those that hold no array.
pub const MOST_WEIGHTS: usize = 81;
const MOST_REGISTERS: usize = 230;
const OTHER_REGISTERS: usize = 36;

// The cost model's constants were fitted on an H200.
/// A launch, and the least that a row takes: one trip to memory.
const START: f64 = 4000.0;
const EACH_ROW: f64 = 900.0;
/// The instructions around a load, around a store, and to fetch a weight.
const EACH_LOAD: usize = 3;
const EACH_STORE: usize = 7;
const EACH_WEIGHT: usize = 8;

/// An axis without input dilation, as the problems without any dilation that `StripAxis` makes of it.
#[derive(Clone, Copy)]
struct Undilated {
    axis: ConvAxis,
    residues: usize,
    stride: usize,
}

impl Undilated {
    fn new(mut axis: ConvAxis) -> Undilated {
        if axis.outputs == 1 {
            axis.stride = axis.kernel_dilation;
        } else if axis.taps == 1 {
            axis.kernel_dilation = axis.stride;
        }
        let common = gcd(axis.stride, axis.kernel_dilation);
        Undilated { axis, residues: axis.kernel_dilation / common, stride: axis.stride / common }
    }

    /// The most outputs that one residue has.
    fn outputs(&self) -> usize {
        self.axis.outputs.div_ceil(self.residues)
    }

    fn pieces(&self, length: usize) -> usize {
        self.outputs().div_ceil(length)
    }
}

/// The `Strips` of depthwise.cuh.
#[derive(Clone, Copy, Hash)]
pub struct Walk {
    dtype: DType,
    channels: usize,
    outputs: usize,
    apart: bool,
    taps: [usize; 2],
    strides: [usize; 2],
    columns: usize,
}

impl Walk {
    fn inputs(&self) -> usize {
        self.channels * if self.apart { self.outputs } else { 1 }
    }

    /// The elements of one load.
    pub fn width(&self) -> usize {
        (1 << self.inputs().trailing_zeros()).min(16 / self.dtype.size())
    }

    fn weights(&self) -> usize {
        self.outputs * self.taps[0] * self.taps[1] * self.channels
    }

    fn open_rows(&self) -> usize {
        self.taps[0].div_ceil(self.strides[0])
    }

    fn span(&self) -> usize {
        (self.columns - 1) * self.strides[1] + self.taps[1]
    }

    /// The inputs and the loads of one step down.
    fn band(&self) -> [usize; 2] {
        let inputs = self.strides[0].min(self.taps[0]) * self.span() * self.inputs();
        [inputs, inputs / self.width()]
    }

    fn registers(&self) -> usize {
        let [inputs, loads] = self.band();
        let wide = self.weights() + (self.open_rows() + 1) * self.columns * self.outputs + inputs;
        let fetched = loads * (self.width() * self.dtype.size()).div_ceil(4);
        OTHER_REGISTERS + wide * self.dtype.widened().size() / 4 + fetched
    }

    fn resident(&self) -> usize {
        (512 / self.registers()).min(6)
    }

    /// Its type, for columns that are `step` elements apart, and the resident blocks.
    pub fn render(&self, step: isize) -> String {
        let Walk {
            channels,
            outputs,
            apart,
            taps: [taps_y, taps_x],
            strides: [stride_y, stride_x],
            columns,
            ..
        } = self;
        let (element, width) = (type_name(self.dtype), self.width());
        format!(
            "Strips<{element}, {channels}, {outputs}, {apart}, {width}, {taps_y}, {taps_x}, {stride_y}, {stride_x}, \
             {columns}, {step}>, {}",
            self.resident()
        )
    }
}

/// A plan applied to a problem without input dilation.
pub struct Launch<'a> {
    shape: &'a ConvShape,
    pub walk: Walk,
    axes: [Undilated; 2],
    lengths: [usize; 2],
}

impl<'a> Launch<'a> {
    pub fn new(plan: Depthwise, shape: &'a ConvShape, axes: [ConvAxis; 2], dtype: DType) -> Launch<'a> {
        let (axes, Depthwise { outputs, columns, pieces }) = (axes.map(Undilated::new), plan);
        let (taps, strides) = (axes.map(|axis| axis.axis.taps), axes.map(|axis| axis.stride));
        let walk = Walk {
            dtype,
            channels: shape.channels,
            outputs,
            apart: shape.filters == 1,
            taps,
            strides,
            columns,
        };
        Launch { shape, walk, axes, lengths: [axes[0].outputs().div_ceil(pieces), columns] }
    }

    pub fn plain(plan: Depthwise, shape: &'a ConvShape, dtype: DType) -> Launch<'a> {
        Launch::new(plan, shape, [shape.axes[1], shape.axes[2]], dtype)
    }

    pub fn threads_across(&self) -> usize {
        self.shape.groups * self.shape.filters / self.walk.outputs
    }

    pub fn strips(&self) -> usize {
        let along = |axis: usize| self.axes[axis].residues * self.axes[axis].pieces(self.lengths[axis]);
        self.shape.batch.saturating_mul(along(0)).saturating_mul(along(1))
    }

    /// The strips of a gradient that have threads of their own: an even share, and no more than the card holds.
    pub fn splits(&self, most: usize, gpu: &Gpu) -> usize {
        let held = gpu.sms * self.walk.resident() * THREADS / self.threads_across();
        self.strips().div_ceil(self.strips().div_ceil(held.clamp(1, most)))
    }

    /// The shared memory through which a block stores its gradients.
    pub fn staging_bytes(&self) -> usize {
        THREADS * (self.walk.weights() | 1) * self.walk.dtype.widened().size()
    }

    /// The elements from one column of a strip to the next, in the input and in an output whose pixels are 1 apart.
    pub fn column_steps(&self, input: &View) -> [isize; 2] {
        let Undilated { axis, residues, .. } = self.axes[1];
        [axis.kernel_dilation as isize * input.layout.strides[3], residues as isize]
    }

    /// Whether some strip has fewer outputs across than the others.
    pub fn is_ragged(&self) -> bool {
        let Undilated { axis, residues, .. } = self.axes[1];
        !axis.outputs.is_multiple_of(residues * self.walk.columns)
    }

    pub fn fits(&self) -> bool {
        let walk = &self.walk;
        walk.weights() <= MOST_WEIGHTS
            && walk.span() <= 64
            && walk.registers() <= MOST_REGISTERS
            && self.strips().saturating_mul(self.threads_across()) < NARROW_LIMIT
    }

    /// The time of the busiest multiprocessor, if `at_once` strips have threads of their own.
    pub fn cycles(&self, at_once: usize, gpu: &Gpu) -> f64 {
        let (walk, [inputs, loads]) = (&self.walk, self.walk.band());
        let products =
            (walk.weights() * walk.columns * walk.dtype.widened().size() / 4) as f64 * 128.0 / gpu.fma_rate;
        let row = products + (inputs + EACH_LOAD * loads + (EACH_STORE + walk.outputs) * walk.columns) as f64;
        let rows = (self.strips().div_ceil(at_once) * (self.lengths[0] + walk.open_rows() - 1)) as f64;
        let per_sm = (at_once * self.threads_across()).div_ceil(THREADS).div_ceil(gpu.sms);
        let issuing = per_sm as f64 * (rows * row + (EACH_WEIGHT * walk.weights()) as f64);
        START
            + cost::overlapped(
                1.15 * issuing,
                per_sm.div_ceil(walk.resident()) as f64 * (rows + 1.0) * EACH_ROW,
            )
    }

    /// Writes the `Strips`, whose outputs start at `first` and lie `steps` apart on each axis.
    pub fn write(&self, input: &View, [first, steps]: [[usize; 2]; 2], args: &mut Args, queue: &dyn Queue) {
        let (strides, [_, rows, columns]) = (&input.layout.strides, self.shape.axes.map(|axis| axis.outputs));
        args.pointer(queue.start_of(input)).index(strides[0], true);
        for (index, pixels) in [columns, 1].into_iter().enumerate() {
            let (undilated @ Undilated { axis, residues, .. }, length) =
                (self.axes[index], self.lengths[index]);
            args.divisor(residues).divisor(undilated.pieces(length)).narrow(length).narrow(axis.outputs);
            args.narrow(axis.inputs)
                .narrow(axis.stride)
                .index(axis.padding, false)
                .narrow(axis.kernel_dilation);
            args.index(strides[2 + index] * input.dtype.size() as isize, false).narrow(steps[index] * pixels);
        }
        args.divisor(self.threads_across()).divisor(self.shape.filters).narrow(self.strips());
        args.narrow(first[0] * columns + first[1]).narrow(rows * columns).align(8);
    }
}

/// Whether the input has two dimensions at most, and positions and byte strides on them that an `int` holds with room
/// to spare, in a dense copy too.
pub fn is_small_plane(shape: &ConvShape, input: &View) -> bool {
    let bytes = |axis: usize| {
        let dense = input.layout.shape[axis + 1..].iter().product();
        input.layout.strides[axis].unsigned_abs().max(dense) * input.dtype.size()
    };
    let is_short = |axis: &ConvAxis| {
        axis.stride.max(axis.kernel_dilation) <= 1 << 10
            && axis.inputs.max(axis.outputs * axis.stride).max(axis.padding.unsigned_abs()) <= 1 << 28
    };
    shape.axes[0] == ConvAxis::ABSENT
        && shape.axes.iter().all(is_short)
        && bytes(2) < 1 << 31
        && bytes(3) <= 1 << 20
}
