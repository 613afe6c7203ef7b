//! Convolutions of dense operands, in the same four buffers as a [`Problem`](super::Problem).

use wootz_kernel::BinaryOp::{Add, Max, Mul};
use wootz_kernel::{Conv, ConvAxis, ConvShape, DType, Formula, Input, Kernel, Layout, View, WeightGradient};

use super::{binary, dense, with_constant};

#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub dtype: DType,
    pub shape: ConvShape,
    pub allow_tf32: bool,
    /// Whether the weight is stored for the convolution whose input gradient this is.
    pub is_gradient: bool,
    /// Whether a scale and a shift for each channel follow, and a rectifier.
    pub is_normalised: bool,
}

/// An axis with the same padding at both ends.
pub fn axis(inputs: usize, taps: usize, stride: usize, padding: usize, kernel_dilation: usize) -> ConvAxis {
    let outputs = (inputs + 2 * padding - (taps - 1) * kernel_dilation - 1) / stride + 1;
    ConvAxis { stride, padding: padding as isize, kernel_dilation, input_dilation: 1, inputs, taps, outputs }
}

impl Convolution {
    pub fn new(
        dtype: DType,
        batch: usize,
        axes: &[ConvAxis],
        [channels, filters]: [usize; 2],
    ) -> Convolution {
        let mut shape = ConvShape { batch, axes: [ConvAxis::ABSENT; 3], groups: 1, channels, filters };
        shape.axes[3 - axes.len()..].copy_from_slice(axes);
        Convolution { dtype, shape, allow_tf32: false, is_gradient: false, is_normalised: false }
    }

    /// A square filter over square images, padded by half.
    pub fn square(
        dtype: DType,
        [batch, size]: [usize; 2],
        [taps, stride]: [usize; 2],
        channels: [usize; 2],
    ) -> Convolution {
        Convolution::new(dtype, batch, &[axis(size, taps, stride, taps / 2, 1); 2], channels)
    }

    pub fn input_gradient(self) -> Convolution {
        Convolution { shape: self.shape.backward(), is_gradient: true, ..self }
    }

    /// The same channels and filters in `groups` groups.
    pub fn in_groups(self, groups: usize) -> Convolution {
        let (channels, filters) = (self.shape.channels / groups, self.shape.filters / groups);
        Convolution { shape: ConvShape { groups, channels, filters, ..self.shape }, ..self }
    }

    /// Its weight's gradient, for which buffers 1 and 2 change sizes.
    pub fn weight_gradient(&self) -> Kernel {
        let Conv { shape, input, allow_tf32, outputs, .. } = self.conv();
        let (cotangent, epilogue) = (View { buffer: 1, ..outputs[0].clone() }, Formula::product(self.dtype));
        let outputs = vec![dense(2, self.dtype, &[shape.groups * shape.filters, shape.depth()])];
        Kernel::WeightGradient(WeightGradient { shape, input, cotangent, allow_tf32, epilogue, outputs })
    }

    /// The elements in each of the four buffers.
    pub fn counts(&self) -> [usize; 4] {
        let Conv { input, weight, outputs, .. } = self.conv();
        [input.layout.size(), weight.layout.size(), outputs[0].layout.size(), 2 * outputs[0].layout.shape[1]]
    }

    pub fn kernel(&self) -> Kernel {
        Kernel::Conv(self.conv())
    }

    pub fn conv(&self) -> Conv {
        let Convolution { dtype, shape, allow_tf32, .. } = *self;
        let (ConvShape { batch, groups, channels, filters, .. }, [z, y, x]) = (shape, shape.axes);
        let input = dense(0, dtype, &[batch, z.inputs, y.inputs, x.inputs, groups * channels]);
        let mut weight = dense(1, dtype, &[groups, filters, z.taps, y.taps, x.taps, channels]);
        if self.is_gradient {
            weight.layout = Layout::contiguous(&[groups, channels, z.taps, y.taps, x.taps, filters])
                .select([0, 5, 2, 3, 4, 1]);
            weight.layout.offset = (shape.taps() - 1) * filters;
            weight.layout.strides[2..5].iter_mut().for_each(|stride| *stride = -*stride);
        }
        let (matrix, mut epilogue) = ([shape.pixels(), groups * filters], Formula::product(dtype));
        if self.is_normalised {
            let normalised = [(Mul, 0), (Add, matrix[1])].into_iter().fold(0, |value, (op, offset)| {
                let layout = Layout { offset, ..Layout::contiguous(&matrix[1..]).broadcast(&matrix) };
                let row = epilogue.input(Input::Array(View { buffer: 3, dtype, layout }));
                binary(&mut epilogue, op, value, row)
            });
            epilogue.expr.results[0] = with_constant(&mut epilogue, Max, normalised, 0.0);
        }
        Conv { shape, input, weight, allow_tf32, epilogue, outputs: vec![dense(2, dtype, &matrix)] }
    }
}
