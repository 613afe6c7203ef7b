//! Convolution and pooling. Channels go last.

use pyo3::prelude::*;
use wootz::{Conv, ConvTranspose, Overlap, Pool};

use super::ops;
use crate::arguments::{Ints, Strict};
use crate::error::{Exception, Result, value_error};

/// Defaults, each as one token.
const ZERO: Ints = Ints::One(0);
const ONE: Ints = Ints::One(1);
const UNPADDED: Padding = Padding { before: ZERO, after: ZERO };

ops! {
    pub fn register;

    /// Correlates `input`, `[batch, ..., channels]`, with `weight`, `[filters, ..., channels // groups]`, over one
    /// to three spatial axes. A setting is one integer, or one for each axis.
    ///
    /// The input is first spread, so that its neighbours are `input_dilation` apart, and then padded with zeros.
    /// `padding` may be a pair of sequences, `(before, after)`, and crops where it is negative. `flip` reverses
    /// the filter.
    #[pyo3(text_signature = "(input, weight, /, stride=1, padding=0, kernel_dilation=1, input_dilation=1, groups=1, flip=False, *, stream=None)")]
    conv_general(
        input: Strict, weight: Strict, /, stride: Ints = ONE, padding: Padding = UNPADDED, kernel_dilation: Ints = ONE,
        input_dilation: Ints = ONE, groups: isize = 1, flip: bool = false, *, ..
    ) => {
        let settings = forward(&stride, &padding.before, &kernel_dilation, groups)?.padding_after(&padding.after[..]);
        wootz::conv_general(&input, &weight, &settings.input_dilation(&input_dilation[..]).flip(flip))
    };

    /// Correlates `[batch, length, channels]` with `[filters, taps, channels // groups]`.
    #[pyo3(text_signature = "(input, weight, /, stride=1, padding=0, dilation=1, groups=1, *, stream=None)")]
    conv1d(input: Strict, weight: Strict, /, stride: Ints = ONE, padding: Ints = ZERO, dilation: Ints = ONE, groups: isize = 1, *, ..) =>
        wootz::conv1d(&input, &weight, &forward(&stride, &padding, &dilation, groups)?);
    /// Correlates `[batch, height, width, channels]` with `[filters, height, width, channels // groups]`.
    #[pyo3(text_signature = "(input, weight, /, stride=1, padding=0, dilation=1, groups=1, *, stream=None)")]
    conv2d(input: Strict, weight: Strict, /, stride: Ints = ONE, padding: Ints = ZERO, dilation: Ints = ONE, groups: isize = 1, *, ..) =>
        wootz::conv2d(&input, &weight, &forward(&stride, &padding, &dilation, groups)?);
    /// Correlates `[batch, depth, height, width, channels]` with `[filters, depth, height, width, channels // groups]`.
    #[pyo3(text_signature = "(input, weight, /, stride=1, padding=0, dilation=1, groups=1, *, stream=None)")]
    conv3d(input: Strict, weight: Strict, /, stride: Ints = ONE, padding: Ints = ZERO, dilation: Ints = ONE, groups: isize = 1, *, ..) =>
        wootz::conv3d(&input, &weight, &forward(&stride, &padding, &dilation, groups)?);

    /// Each input stamps the filter on the output, `stride` apart. Then `padding` is trimmed from both ends and
    /// `output_padding` added to the far one. The weight is laid out as for `conv1d`, output channels first.
    #[pyo3(text_signature = "(input, weight, /, stride=1, padding=0, dilation=1, output_padding=0, groups=1, *, stream=None)")]
    conv_transpose1d(
        input: Strict, weight: Strict, /, stride: Ints = ONE, padding: Ints = ZERO, dilation: Ints = ONE,
        output_padding: Ints = ZERO, groups: isize = 1, *, ..
    ) => wootz::conv_transpose1d(&input, &weight, &transposed([stride, padding, dilation, output_padding], groups)?);
    /// As `conv_transpose1d`, over two spatial axes. The weight is laid out as for `conv2d`.
    #[pyo3(text_signature = "(input, weight, /, stride=1, padding=0, dilation=1, output_padding=0, groups=1, *, stream=None)")]
    conv_transpose2d(
        input: Strict, weight: Strict, /, stride: Ints = ONE, padding: Ints = ZERO, dilation: Ints = ONE,
        output_padding: Ints = ZERO, groups: isize = 1, *, ..
    ) => wootz::conv_transpose2d(&input, &weight, &transposed([stride, padding, dilation, output_padding], groups)?);
    /// As `conv_transpose1d`, over three spatial axes. The weight is laid out as for `conv3d`.
    #[pyo3(text_signature = "(input, weight, /, stride=1, padding=0, dilation=1, output_padding=0, groups=1, *, stream=None)")]
    conv_transpose3d(
        input: Strict, weight: Strict, /, stride: Ints = ONE, padding: Ints = ZERO, dilation: Ints = ONE,
        output_padding: Ints = ZERO, groups: isize = 1, *, ..
    ) => wootz::conv_transpose3d(&input, &weight, &transposed([stride, padding, dilation, output_padding], groups)?);

    /// NumPy's convolution of two vectors. `mode` is `"full"`, `"same"` or `"valid"`.
    convolve(a: Strict, v: Strict, /, mode: &str = "full", *, ..) => wootz::convolve(&a, &v, overlap(mode)?);

    /// The greatest element in each window of `[batch, ..., channels]`. By default the windows lie side by side.
    /// Padding never wins.
    #[pyo3(text_signature = "(a, /, kernel_size, stride=None, padding=0, *, stream=None)")]
    max_pool(a: Strict, /, kernel_size: Ints, stride: Option<Ints> = None, padding: Ints = ZERO, *, ..) =>
        a.max_pool(&pool(&kernel_size, stride, &padding));
    /// The mean of each window of `[batch, ..., channels]`. By default the windows lie side by side. Padding
    /// counts, as zeros.
    #[pyo3(text_signature = "(a, /, kernel_size, stride=None, padding=0, *, stream=None)")]
    avg_pool(a: Strict, /, kernel_size: Ints, stride: Option<Ints> = None, padding: Ints = ZERO, *, ..) =>
        a.avg_pool(&pool(&kernel_size, stride, &padding));
}

/// The same amounts for both ends of each axis, or a pair of sequences.
struct Padding {
    before: Ints,
    after: Ints,
}

impl FromPyObject<'_, '_> for Padding {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        Ok(match object.extract::<[Ints; 2]>() {
            Ok([before @ Ints::Many(_), after @ Ints::Many(_)]) => Padding { before, after },
            _ => Padding { before: object.extract()?, after: object.extract()? },
        })
    }
}

fn group_count(groups: isize) -> Result<usize> {
    groups.try_into().map_err(|_| value_error(format!("groups must be at least 1, not {groups}")))
}

fn forward(stride: &[isize], padding: &[isize], dilation: &[isize], groups: isize) -> Result<Conv> {
    Ok(Conv::default().stride(stride).padding(padding).dilation(dilation).groups(group_count(groups)?))
}

fn transposed([stride, padding, dilation, extra]: [Ints; 4], groups: isize) -> Result<ConvTranspose> {
    let settings = ConvTranspose::default().stride(&stride[..]).padding(&padding[..]).dilation(&dilation[..]);
    Ok(settings.output_padding(&extra[..]).groups(group_count(groups)?))
}

fn overlap(mode: &str) -> Result<Overlap> {
    match mode {
        "full" => Ok(Overlap::Full),
        "same" => Ok(Overlap::Same),
        "valid" => Ok(Overlap::Valid),
        _ => Err(value_error(format!("[convolve] mode must be 'full', 'same' or 'valid', not '{mode}'"))),
    }
}

fn pool(window: &[isize], stride: Option<Ints>, padding: &[isize]) -> Pool {
    Pool::new(window).stride(stride.as_deref().unwrap_or(window)).padding(padding)
}
