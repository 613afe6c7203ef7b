//! Convolutions as networks have them: dense and aligned, so that they reach each fast path.
//!
//! A back end may compile a kernel for each filter and plan. So a check has a few fixed layers, and draws only
//! the sizes of their images.

use wootz_kernel::DType::{self, BF16, F16, F32};
use wootz_kernel::{ConvAxis, ConvShape};

use super::conv::{Problem, Role, affordable_pixels};
use crate::Trial;
use crate::draw::{Data, Draw};
use crate::trial::Standard;

/// A convolution, but for the sizes of its images.
#[derive(Clone, Copy)]
pub struct Layer {
    taps: &'static [usize],
    stride: usize,
    dilation: usize,
    groups: usize,
    channels: usize,
    filters: usize,
    role: Role,
    dtype: DType,
    allow_tf32: bool,
}

/// A layer in `bfloat16`, padded by half its filter. The channels and filters are those of one group.
const fn layer(taps: &'static [usize], channels: usize, filters: usize) -> Layer {
    let (role, dtype) = (Role::Forward, BF16);
    Layer { taps, stride: 1, dilation: 1, groups: 1, channels, filters, role, dtype, allow_tf32: false }
}

/// A family of image sizes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Images {
    /// A few, whose rows are aligned whatever the channels.
    Aligned,
    /// A few, of any size.
    Ragged,
    /// Many to a tile.
    Tiny,
}

impl Layer {
    const fn stride(self, stride: usize) -> Layer {
        Layer { stride, ..self }
    }

    const fn dilation(self, dilation: usize) -> Layer {
        Layer { dilation, ..self }
    }

    const fn groups(self, groups: usize) -> Layer {
        Layer { groups, ..self }
    }

    const fn of(self, dtype: DType) -> Layer {
        Layer { dtype, ..self }
    }

    const fn tf32(self) -> Layer {
        Layer { dtype: F32, allow_tf32: true, ..self }
    }

    /// The transposed convolution from this layer's filters to its channels.
    const fn transposed(self) -> Layer {
        Layer { role: Role::Transposed, ..self }
    }

    const fn input_gradient(self) -> Layer {
        Layer { role: Role::InputGradient, ..self }
    }

    const fn weight_gradient(self) -> Layer {
        Layer { role: Role::WeightGradient, ..self }
    }

    fn axis(self, taps: usize, inputs: usize) -> ConvAxis {
        let (Layer { stride, dilation: kernel_dilation, .. }, reach) = (self, (taps - 1) * self.dilation);
        let (padding, inputs) = (reach / 2, inputs.max(2));
        let outputs = (inputs + 2 * padding - reach - 1) / stride + 1;
        let padding = padding as isize;
        ConvAxis { stride, padding, kernel_dilation, input_dilation: 1, inputs, taps, outputs }
    }

    fn shape(self, draw: &mut Draw, images: Images) -> ConvShape {
        let (Layer { groups, channels, filters, .. }, rank) = (self, self.taps.len());
        let mut shape = ConvShape { batch: 1, axes: [ConvAxis::ABSENT; 3], groups, channels, filters };
        shape.axes[2].taps = self.taps.iter().product();
        let is_backward = matches!(self.role, Role::Transposed | Role::InputGradient);
        let step = if is_backward { 1 } else { self.stride };
        let mut pixels = affordable_pixels(draw, &shape).max(draw.budget(300));
        if images != Images::Tiny {
            shape.batch = draw.pick(&[1, 2, 3]);
            pixels /= shape.batch;
        }
        for (axes_left, &taps) in (1..=rank).rev().zip(self.taps) {
            let fair_share = (pixels as f64).powf(1.0 / axes_left as f64) as usize;
            let length = match images {
                Images::Tiny => draw.rng.usize(2..9),
                _ if axes_left == 1 => pixels,
                _ => draw.rng.usize(fair_share / 3..=fair_share).max(2),
            };
            pixels /= length.max(1);
            let inputs = length * step + draw.rng.usize(..step);
            let alignment = if images == Images::Aligned && axes_left == 1 { 8 } else { 1 };
            shape.axes[3 - axes_left] = self.axis(taps, inputs.next_multiple_of(alignment));
        }
        if images == Images::Tiny {
            shape.batch = pixels.clamp(2, 70);
        }
        if is_backward { shape.backward() } else { shape }
    }

    pub(super) fn problem(self, draw: &mut Draw, images: Images, data: Data) -> Problem {
        let Layer { role, dtype, allow_tf32, .. } = self;
        Problem { shape: self.shape(draw, images), role, dtype, allow_tf32, data, is_dense: true }
    }
}

/// Each layer on each family of images, over several tiles with ragged edges.
pub fn layers(trial: &mut Trial, layers: &[Layer]) {
    trial.cases(3 * layers.len(), Standard::Reference, |draw| {
        let layer = draw.in_turn(layers);
        let images = draw.in_turn(&[Images::Aligned, Images::Ragged, Images::Tiny]);
        let data = if images == Images::Tiny { Data::Fractions } else { Data::Whole };
        layer.problem(draw, images, data).plain_case(draw, images == Images::Ragged)
    });
}

/// Small filters with no stride, on aligned channels.
pub const ALIGNED: &[Layer] = &[layer(&[3, 3], 64, 64), layer(&[3, 3], 128, 136), layer(&[3, 3], 8, 40)];

/// The same in one and three axes, and in `float16`.
pub const OTHER_RANKS: &[Layer] =
    &[layer(&[3], 80, 264), layer(&[3, 3, 3], 64, 32), layer(&[5, 2], 136, 72).of(F16)];

/// Strides and dilations, on aligned channels.
pub const STRIDED: &[Layer] = &[
    layer(&[3, 3], 64, 128).stride(2),
    layer(&[3, 3], 64, 72).dilation(4),
    layer(&[1, 1], 72, 128).stride(2),
    layer(&[2, 3], 24, 48).stride(3).dilation(2),
];

/// One to four input channels.
pub const FEW_CHANNELS: &[Layer] = &[
    layer(&[7, 7], 3, 64).stride(2),
    layer(&[5, 5], 1, 32),
    layer(&[3, 3], 4, 136),
    layer(&[3, 4], 2, 21).stride(3).dilation(2),
    layer(&[2, 3, 3], 4, 24).dilation(2).of(F16),
];

/// Counts of channels and filters that no vector divides.
pub const ODD_CHANNELS: &[Layer] =
    &[layer(&[3, 3], 13, 27), layer(&[3, 3], 67, 65).stride(2), layer(&[5], 6, 130), layer(&[3, 3], 3, 64)];

/// One to sixteen filters.
pub const FEW_FILTERS: &[Layer] =
    &[layer(&[3, 3], 64, 3), layer(&[5, 5], 32, 1), layer(&[3, 3], 72, 16).stride(2), layer(&[3], 19, 10)];

/// One channel to a group, with one filter or several.
pub const DEPTHWISE: &[Layer] = &[
    layer(&[7, 7], 1, 1).groups(96),
    layer(&[3, 3], 1, 1).groups(72).stride(2),
    layer(&[3, 3], 1, 2).groups(24).dilation(2),
    layer(&[4], 1, 1).groups(37),
    layer(&[3, 3, 3], 1, 3).groups(8),
    layer(&[11, 10], 1, 1).groups(24),
    layer(&[3, 2, 3], 1, 1).groups(12).stride(2).input_gradient().of(F32),
];

/// Groups, most of them narrower than a tile.
pub const GROUPED: &[Layer] = &[
    layer(&[3, 3], 4, 4).groups(32),
    layer(&[3, 3], 8, 8).groups(9).stride(2),
    layer(&[3, 3], 3, 5).groups(7),
    layer(&[3, 3], 64, 32).groups(2),
    layer(&[3, 4], 2, 2).groups(20).of(F16),
];

/// Transposed convolutions. The last two have phases with no taps.
pub const TRANSPOSED: &[Layer] = &[
    layer(&[4, 4], 72, 64).stride(2).transposed(),
    layer(&[3, 3], 3, 32).stride(2).transposed(),
    layer(&[2, 2, 2], 16, 24).stride(3).transposed(),
    layer(&[3, 3], 13, 5).stride(2).dilation(2).transposed(),
];

/// The input gradients of plain, strided and grouped layers.
pub const INPUT_GRADIENTS: &[Layer] = &[
    layer(&[3, 3], 128, 64).input_gradient(),
    layer(&[3, 3], 64, 128).stride(2).input_gradient(),
    layer(&[5, 5], 1, 1).groups(40).stride(2).input_gradient(),
    layer(&[3, 3], 4, 4).groups(16).input_gradient(),
];

/// The main kinds in `float32`.
pub const SINGLE_PRECISION: &[Layer] = &[
    layer(&[3, 3], 64, 72).of(F32),
    layer(&[7, 7], 3, 64).stride(2).of(F32),
    layer(&[3, 3], 1, 1).groups(52).of(F32),
    layer(&[3, 3], 32, 3).of(F32),
    layer(&[3, 3], 32, 64).stride(2).input_gradient().of(F32),
];

/// The main kinds in `float32` that may be rounded to TF32.
pub const TF32: &[Layer] = &[
    layer(&[3, 3], 64, 72).tf32(),
    layer(&[3, 3], 3, 32).stride(2).tf32(),
    layer(&[3, 3], 32, 64).stride(2).input_gradient().tf32(),
    layer(&[3, 3], 32, 36).weight_gradient().tf32(),
];

/// Weight gradients on aligned channels.
pub const ALIGNED_GRADIENTS: &[Layer] = &[
    layer(&[3, 3], 128, 136).weight_gradient(),
    layer(&[3, 3], 64, 64).stride(2).weight_gradient(),
    layer(&[3, 3, 3], 8, 24).dilation(2).weight_gradient().of(F16),
    layer(&[3, 3], 16, 40).weight_gradient().of(F32),
    layer(&[2, 3], 40, 72).groups(2).weight_gradient(),
];

/// Weight gradients with few or odd channels or filters, whose sums are the longest.
pub const THIN_GRADIENTS: &[Layer] = &[
    layer(&[7, 7], 3, 64).stride(2).weight_gradient(),
    layer(&[5], 1, 16).weight_gradient(),
    layer(&[3, 3], 13, 27).weight_gradient(),
    layer(&[3, 3], 16, 3).weight_gradient(),
];

/// Weight gradients of depthwise and narrow groups.
pub const GROUPED_GRADIENTS: &[Layer] = &[
    layer(&[7, 7], 1, 1).groups(96).weight_gradient(),
    layer(&[3, 3], 1, 1).groups(21).stride(2).weight_gradient().of(F32),
    layer(&[3, 3], 1, 2).groups(8).weight_gradient(),
    layer(&[3, 3], 4, 4).groups(16).weight_gradient(),
    layer(&[3, 2, 3], 1, 1).groups(24).weight_gradient(),
    layer(&[11, 10], 1, 2).groups(5).stride(2).weight_gradient().of(F32),
];

/// For epilogues: the main loader, few channels and few filters.
pub const FUSED: &[Layer] = &[ALIGNED[0], FEW_CHANNELS[0], FEW_FILTERS[0]];

/// For epilogues: groups, and phases with no taps.
pub const FUSED_GENERAL: &[Layer] = &[DEPTHWISE[1], GROUPED[0], TRANSPOSED[2], DEPTHWISE[5]];

/// For epilogues: `float32`, and weight gradients.
pub const FUSED_OTHER: &[Layer] = &[SINGLE_PRECISION[0], ALIGNED_GRADIENTS[1], GROUPED_GRADIENTS[1]];
