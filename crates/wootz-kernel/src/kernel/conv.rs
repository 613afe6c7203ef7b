//! Convolution and its weight gradient, each a matrix product with an operand that is never stored.
//!
//! That operand has a row for each output pixel `(n, p)`, and a column for each filter tap `k` and input
//! channel `c`. It holds `input[n, source(p, k), c]`, or zero where [`ConvAxis::source`] gives nothing on some
//! axis. Whether such a zero is multiplied is the back end's choice, so an infinite factor may or may not make
//! NaN there. But an input element outside a pixel's window never reaches that pixel, even if it is NaN.
//!
//! Views may have any strides, and share one real floating-point dtype. Half types are summed in `float32` and
//! rounded once. As for [`Matmul`](crate::Matmul), the order of a sum never depends on the epilogue or the
//! outputs. There are always three spatial axes; a problem with fewer has leading ones of length 1.

use std::fmt;

use crate::{Formula, View};

/// How a filter moves along one spatial axis. No field's magnitude, and no position on the spread and padded
/// axis, exceeds 2³¹ − 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvAxis {
    /// The distance between neighbouring outputs, on the spread input.
    pub stride: usize,
    /// Zeros in front of the spread input; a negative number crops it. Those behind follow from `outputs`.
    pub padding: isize,
    /// The distance between neighbouring taps, on the spread input.
    pub kernel_dilation: usize,
    /// The distance between neighbouring inputs once they are spread: a transposed convolution's stride.
    pub input_dilation: usize,
    /// The length of the input.
    pub inputs: usize,
    /// The length of the filter.
    pub taps: usize,
    /// The length of the output.
    pub outputs: usize,
}

impl ConvAxis {
    /// An axis that the problem does not have.
    pub const ABSENT: ConvAxis = ConvAxis {
        stride: 1,
        padding: 0,
        kernel_dilation: 1,
        input_dilation: 1,
        inputs: 1,
        taps: 1,
        outputs: 1,
    };

    /// The input that `tap` meets at `output`, unless it meets padding or an inserted zero.
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let spread = (output * self.stride + tap * self.kernel_dilation).checked_add_signed(-self.padding)?;
        let input = spread / self.input_dilation;
        (spread.is_multiple_of(self.input_dilation) && input < self.inputs).then_some(input)
    }
}

/// The sizes of a convolution. None is zero, and `pixels()`, `depth()` and the channels of all groups together
/// are at most 2³¹ − 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvShape {
    /// The number of images.
    pub batch: usize,
    /// Depth, height and width.
    pub axes: [ConvAxis; 3],
    /// The number of independent convolutions that lie side by side along the channels.
    pub groups: usize,
    /// The input channels of one group.
    pub channels: usize,
    /// The output channels of one group.
    pub filters: usize,
}

impl ConvShape {
    /// The output pixels of all images.
    pub fn pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.outputs).product::<usize>()
    }

    /// The taps of a filter.
    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    /// The elements of a filter: the terms of one output's sum.
    pub fn depth(&self) -> usize {
        self.taps() * self.channels
    }

    /// The convolution that leads from the outputs back to the inputs, if its filters are reversed.
    ///
    /// Output `p` took input `i` through tap `k` where `p · stride + k · dilation = i · input_dilation + padding`.
    /// Read from right to left, that is a convolution again.
    pub fn backward(self) -> ConvShape {
        let axes = self.axes.map(|axis| ConvAxis {
            stride: axis.input_dilation,
            input_dilation: axis.stride,
            padding: ((axis.taps - 1) * axis.kernel_dilation) as isize - axis.padding,
            inputs: axis.outputs,
            outputs: axis.inputs,
            ..axis
        });
        ConvShape { axes, channels: self.filters, filters: self.channels, ..self }
    }
}

impl fmt::Display for ConvShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.axes[..2].iter().take_while(|&&axis| axis == ConvAxis::ABSENT).count();
        let each = |value: fn(&ConvAxis) -> String| {
            self.axes[first..].iter().map(value).collect::<Vec<_>>().join("x")
        };
        let ConvShape { batch, groups, channels, filters, .. } = self;
        let (inputs, outputs) = (each(|axis| axis.inputs.to_string()), each(|axis| axis.outputs.to_string()));
        write!(f, "batch {batch}, {inputs} to {outputs} by {} taps", each(|axis| axis.taps.to_string()))?;
        write!(f, ", {channels} to {filters} channels")?;
        if *groups > 1 { write!(f, " in each of {groups} groups") } else { Ok(()) }
    }
}

/// `y[n, p, g, o] = Σ input[n, source(p, k), g, c] · weight[g, o, k, c]` over `k` and `c`.
///
/// The input's gradient is one of these too. Its stride and input dilation are exchanged, and its weight is a
/// view of the same memory with `o` and `c` exchanged and the taps reversed.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Conv {
    /// Its sizes.
    pub shape: ConvShape,
    /// `[batch, depth, height, width, groups · channels]`.
    pub input: View,
    /// `[groups, filters, depth taps, height taps, width taps, channels]`.
    pub weight: View,
    /// Whether `float32` operands may be rounded to TF32, for speed.
    pub allow_tf32: bool,
    /// Evaluated over `[pixels, groups · filters]`, with [`Op::Product`](crate::Op::Product) as the rounded `y`.
    pub epilogue: Formula,
    /// Where each of the epilogue's results goes.
    pub outputs: Vec<View>,
}

/// `dw[g, o, k, c] = Σ input[n, source(p, k), g, c] · cotangent[n, p, g, o]` over `n` and `p`.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct WeightGradient {
    /// The sizes of the convolution.
    pub shape: ConvShape,
    /// `[batch, depth, height, width, groups · channels]`.
    pub input: View,
    /// `[pixels, groups · filters]`.
    pub cotangent: View,
    /// Whether `float32` operands may be rounded to TF32, for speed.
    pub allow_tf32: bool,
    /// Evaluated over `[groups · filters, depth()]`, with [`Op::Product`](crate::Op::Product) as the rounded `dw`.
    pub epilogue: Formula,
    /// Where each of the epilogue's results goes.
    pub outputs: Vec<View>,
}
