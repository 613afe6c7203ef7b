//! Convolutions and their weight gradients, with every parameter drawn at once.

use wootz_kernel::{Conv, ConvAxis, ConvShape, DType, Formula, Kernel, Scalar, View, WeightGradient};

use crate::Trial;
use crate::case::Case;
use crate::draw::{Data, Draw, Placement};
use crate::reference::store;
use crate::trial::Standard;

/// What is computed, and how the weight is stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A convolution whose weight is stored as the kernel sees it.
    Forward,
    /// A convolution whose weight has its taps reversed.
    Transposed,
    /// A convolution whose weight has its taps reversed, and its filters and channels exchanged.
    InputGradient,
    /// The gradient of a convolution's weight.
    WeightGradient,
}

/// A convolution or weight gradient whose operands are yet to be drawn.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub shape: ConvShape,
    pub role: Role,
    pub dtype: DType,
    pub allow_tf32: bool,
    pub data: Data,
    /// Whether the operands are dense and aligned, as fast paths need.
    pub is_dense: bool,
}

impl Problem {
    /// The shape of the outputs.
    pub fn matrix(&self) -> [usize; 2] {
        let (shape, filters) = (self.shape, self.shape.groups * self.shape.filters);
        if self.role == Role::WeightGradient { [filters, shape.depth()] } else { [shape.pixels(), filters] }
    }

    fn operand(&self, draw: &mut Draw, shape: &[usize]) -> View {
        if !self.is_dense && self.data == Data::Whole {
            return draw.array(self.data, self.dtype, shape);
        }
        let placement = if self.is_dense { Placement::DENSE } else { draw.placement() };
        draw.placed(self.data, self.dtype, shape, placement)
    }

    fn weight(&self, draw: &mut Draw) -> View {
        let ConvShape { groups, channels, filters, axes, .. } = self.shape;
        let sizes = [groups, filters, axes[0].taps, axes[1].taps, axes[2].taps, channels];
        let order = if self.role == Role::InputGradient { [0, 5, 2, 3, 4, 1] } else { [0, 1, 2, 3, 4, 5] };
        let stored = self.operand(draw, &order.map(|axis| sizes[axis]));
        let mut layout = stored.layout.select(order);
        for axis in (2..5).filter(|_| self.role != Role::Forward) {
            let reach = (layout.shape[axis] - 1) as isize * layout.strides[axis];
            layout.offset = layout.offset.wrapping_add_signed(reach);
            layout.strides[axis] *= -1;
        }
        stored.with_layout(layout)
    }

    pub fn case(&self, draw: &mut Draw, epilogue: Formula, outputs: Vec<View>) -> Case {
        let Problem { shape, allow_tf32, .. } = *self;
        let [depth, height, width] = shape.axes.map(|axis| axis.inputs);
        let input = self.operand(draw, &[shape.batch, depth, height, width, shape.groups * shape.channels]);
        let kernel = if self.role == Role::WeightGradient {
            let cotangent = self.operand(draw, &[shape.pixels(), shape.groups * shape.filters]);
            Kernel::WeightGradient(WeightGradient { shape, input, cotangent, allow_tf32, epilogue, outputs })
        } else {
            Kernel::Conv(Conv { shape, input, weight: self.weight(draw), allow_tf32, epilogue, outputs })
        };
        draw.finish(kernel)
    }

    /// A case with no epilogue. If `is_spoilt`, a convolution's input has a NaN and an infinity, each of which
    /// must reach the pixels whose windows hold it, and no others.
    pub fn plain_case(&self, draw: &mut Draw, is_spoilt: bool) -> Case {
        let placement = if self.is_dense { Placement::DENSE } else { draw.placement() };
        let output = draw.arena.reserve(self.dtype, &self.matrix(), placement);
        let mut case = self.case(draw, Formula::product(self.dtype), vec![output]);
        if let (Kernel::Conv(Conv { input, .. }), true) = (&case.kernel, is_spoilt) {
            for value in [f64::NAN, f64::INFINITY] {
                let mut element = input.layout.select([]);
                element.offset = input.layout.offset_of(draw.rng.usize(..input.layout.size()));
                store(&input.with_layout(element), &mut case.buffers[input.buffer], [Scalar::Float(value)]);
            }
        }
        case
    }
}

/// As many pixels as keep the reference quick.
pub(super) fn affordable_pixels(draw: &Draw, shape: &ConvShape) -> usize {
    let ConvShape { groups, channels, filters, .. } = *shape;
    // Writing a window out takes about as long as multiplying it by eight filters.
    let by_work = 24_000_000 / (groups * shape.depth() * (filters + 8));
    draw.budget(by_work.min(200_000 / (groups * channels.max(filters))).min(12_000))
}

/// Groups, channels and filters, of each kind that has kernels of its own.
fn any_channels(draw: &mut Draw) -> [usize; 3] {
    let aligned = |draw: &mut Draw| 8 * draw.length(17);
    match draw.rng.usize(..8) {
        0 | 1 => [1, aligned(draw), aligned(draw)],
        2 => [1, draw.rng.usize(1..5), draw.length(70)],
        3 => [1, draw.length(70), draw.rng.usize(1..17)],
        4 => [draw.length(70), 1, draw.pick(&[1, 1, 2, 3])],
        5 => [draw.length(12), draw.pick(&[2, 4, 8]), draw.pick(&[2, 4, 8])],
        _ => [draw.pick(&[1, 2, 3]), draw.length(40), draw.length(40)],
    }
}

/// Any windows of `taps` taps, with about `length` outputs.
fn any_axis(draw: &mut Draw, taps: usize, length: usize, may_spread: bool) -> ConvAxis {
    let (stride, kernel_dilation) = (draw.pick(&[1, 1, 1, 2, 2, 3, 5]), draw.pick(&[1, 1, 1, 2, 3]));
    let input_dilation = if may_spread { draw.pick(&[1, 2, 2, 3, 4]) } else { 1 };
    let reach = ((taps - 1) * kernel_dilation) as isize;
    let [padding, behind] = [(); 2].map(|()| draw.rng.isize(-2..=reach + 1));
    let spread = ((length - 1) * stride) as isize + reach - padding - behind;
    let inputs = spread.max(0) as usize / input_dilation + 1;
    ConvAxis { stride, padding, kernel_dilation, input_dilation, inputs, taps, outputs: length }
}

fn any_shape(draw: &mut Draw) -> ConvShape {
    let (rank, [groups, channels, filters]) = (draw.pick(&[1, 2, 2, 2, 3]), any_channels(draw));
    let mut shape = ConvShape { batch: 1, axes: [ConvAxis::ABSENT; 3], groups, channels, filters };
    for axis in &mut shape.axes[3 - rank..] {
        axis.taps = draw.pick(if rank == 3 { &[1, 2, 3] } else { &[1, 2, 3, 3, 3, 4, 5, 7] });
    }
    // Strides make the input larger than the output, so the output stays well under its allowance.
    let pixels = (affordable_pixels(draw, &shape) >> rank).clamp(8, 1500);
    shape.batch = draw.pick(&[1, 2, 3]);
    let (lengths, may_spread) = (draw.shape(rank, pixels / shape.batch), draw.one_in(3));
    for (axis, &length) in shape.axes[3 - rank..].iter_mut().zip(lengths.iter()) {
        *axis = any_axis(draw, axis.taps, length, may_spread);
    }
    shape
}

/// Any settings, in 1 to 3 axes, on any views. Every other `float32` case allows TF32.
pub fn any_convolutions(trial: &mut Trial, dtypes: &[DType], roles: &[Role]) {
    trial.cases(14, Standard::Reference, |draw| {
        let (dtype, role) = (draw.in_turn(dtypes), draw.in_turn(roles));
        let allow_tf32 = dtype == DType::F32 && draw.in_turn(&[false, true]);
        let data = draw.pick(&[Data::Whole, Data::Whole, Data::Fractions]);
        let (shape, is_dense) = (any_shape(draw), draw.one_in(2));
        let is_spoilt = data == Data::Whole && draw.one_in(3);
        Problem { shape, role, dtype, allow_tf32, data, is_dense }.plain_case(draw, is_spoilt)
    });
}
