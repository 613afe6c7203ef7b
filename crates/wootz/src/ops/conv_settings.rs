//! The public forms of convolution: their settings, and the checks that turn those into a [`ConvShape`].

use wootz_kernel::{ConvAxis, ConvShape};

use super::conv::Convolution;
use super::operand::inexact;
use super::per_axis::{PerAxis, setters};
use crate::{Array, DType, Error, Result, Shape, Span, allow_tf32, complex};

/// The settings of [`conv_general`]. By default the filter moves one place at a time, inside the input.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    stride: PerAxis,
    padding_before: PerAxis,
    padding_after: PerAxis,
    dilation: PerAxis,
    input_dilation: PerAxis,
    groups: usize,
    flip: bool,
}

impl Default for Conv {
    fn default() -> Conv {
        let (one, zero) = (|| PerAxis::from(1), || PerAxis::from(0));
        let (padding_before, padding_after) = (zero(), zero());
        Conv {
            stride: one(),
            padding_before,
            padding_after,
            dilation: one(),
            input_dilation: one(),
            groups: 1,
            flip: false,
        }
    }
}

impl Conv {
    setters! {
        /// The distance between the windows of neighbouring outputs.
        stride,
        /// Zeros in front of the spread input. A negative number crops it.
        padding_before,
        /// Zeros behind the spread input. A negative number crops it.
        padding_after,
        /// The distance between neighbouring taps of the filter.
        dilation,
        /// Spreads the input first, so that its neighbouring elements are this far apart with zeros between.
        input_dilation,
    }

    /// The same padding in front and behind.
    pub fn padding(self, padding: impl Into<PerAxis>) -> Conv {
        let padding = padding.into();
        self.padding_before(padding.clone()).padding_after(padding)
    }

    /// Cuts the input and output channels into this many independent convolutions.
    pub fn groups(self, groups: usize) -> Conv {
        Conv { groups, ..self }
    }

    /// Whether to reverse the filter along every spatial axis, which turns correlation into true convolution.
    pub fn flip(self, flip: bool) -> Conv {
        Conv { flip, ..self }
    }
}

/// The settings of a transposed convolution: those of the convolution whose input gradient it is.
#[derive(Clone, Debug, PartialEq)]
pub struct ConvTranspose {
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    output_padding: PerAxis,
    groups: usize,
}

impl Default for ConvTranspose {
    fn default() -> ConvTranspose {
        ConvTranspose {
            stride: 1.into(),
            padding: 0.into(),
            dilation: 1.into(),
            output_padding: 0.into(),
            groups: 1,
        }
    }
}

impl ConvTranspose {
    setters! {
        /// The distance in the output between the stamps of neighbouring inputs.
        stride,
        /// How much is trimmed from each end of the output.
        padding,
        /// The distance between neighbouring taps of the filter.
        dilation,
        /// How much is added to the far end of the output.
        output_padding,
    }

    /// Cuts the channels into this many groups, each of which stamps only its own share of the output channels.
    pub fn groups(self, groups: usize) -> ConvTranspose {
        ConvTranspose { groups, ..self }
    }
}

/// Correlates `input`, `[batch, ..spatial, channels]`, with `weight`, `[filters, ..taps, channels / groups]`,
/// over one to three spatial axes. Channels go last, and the result is `[batch, ..outputs, filters]`.
///
/// The matrix of windows is never stored, and elementwise ops that follow join the kernel. Half types sum in
/// `float32`.
///
/// ```
/// # use wootz::*;
/// let signal = Array::from_slice(&[1.0f32, 2.0, 4.0, 8.0], &[1, 4, 1])?;
/// let difference = Array::from_slice(&[-1.0f32, 1.0], &[1, 2, 1])?;
/// let steps = conv_general(&signal, &difference, &Conv::default().padding_before(1))?;
/// assert_eq!(steps.to_vec::<f32>()?, [1.0, 1.0, 2.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn conv_general(input: &Array, weight: &Array, settings: &Conv) -> Result<Array> {
    general("conv_general", spatial_rank("conv_general", 1..=3, input, weight)?, input, weight, settings)
}

macro_rules! fixed_ranks {
    ($($rank:literal $conv:ident $transposed:ident,)*) => {$(
        #[doc = concat!("[`conv_general`] for exactly ", $rank, " spatial axes.")]
        pub fn $conv(input: &Array, weight: &Array, settings: &Conv) -> Result<Array> {
            let op = stringify!($conv);
            general(op, spatial_rank(op, $rank..=$rank, input, weight)?, input, weight, settings)
        }

        #[doc = concat!("Transposed convolution over ", $rank, " spatial axes: each input stamps the filter on the output.")]
        ///
        /// The weight is laid out as for [`conv_general`], with the output channels first.
        pub fn $transposed(input: &Array, weight: &Array, settings: &ConvTranspose) -> Result<Array> {
            let op = stringify!($transposed);
            transposed(op, spatial_rank(op, $rank..=$rank, input, weight)?, input, weight, settings)
        }
    )*};
}

fixed_ranks! {
    1 conv1d conv_transpose1d,
    2 conv2d conv_transpose2d,
    3 conv3d conv_transpose3d,
}

/// Which outputs [`convolve`] gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    /// Wherever the two overlap at all.
    Full,
    /// The middle of those, as many as the longer vector has elements.
    Same,
    /// Wherever the shorter lies wholly inside the longer.
    Valid,
}

/// NumPy's convolution of two vectors.
pub fn convolve(a: &Array, b: &Array, overlap: Overlap) -> Result<Array> {
    if [a, b].iter().any(|vector| vector.ndim() != 1 || vector.size() == 0) {
        let (a, b) = (&a.spec().shape, &b.spec().shape);
        return Err(Error::invalid(
            "convolve",
            format!("needs two vectors with elements, not shapes {a} and {b}"),
        ));
    }
    let (signal, filter) = if a.size() >= b.size() { (a, b) } else { (b, a) };
    let reach = filter.size() as isize - 1;
    let (before, after) = match overlap {
        Overlap::Full => (reach, reach),
        Overlap::Same => (reach - reach / 2, reach / 2),
        Overlap::Valid => (0, 0),
    };
    let dtype = inexact(a.dtype().promote(b.dtype()));
    // A real signal stays real, since only the filter may be complex.
    let line = |v: &Array| {
        v.astype(if dtype == DType::C64 { inexact(v.dtype()) } else { dtype })?.expand_dims([0, 2])
    };
    let settings = Conv::default().padding_before(before).padding_after(after).flip(true);
    general("convolve", 1, &line(signal)?, &line(filter)?, &settings)?.squeeze([0, 2])
}

fn spatial_rank(
    op: &'static str,
    ranks: std::ops::RangeInclusive<usize>,
    input: &Array,
    weight: &Array,
) -> Result<usize> {
    let rank = input.ndim().saturating_sub(2);
    if ranks.contains(&rank) && weight.ndim() == input.ndim() {
        return Ok(rank);
    }
    let count = if ranks.start() == ranks.end() { ranks.start().to_string() } else { "1 to 3".into() };
    let (input, weight) = (&input.spec().shape, &weight.spec().shape);
    let needs = format!(
        "an input (batch, .., channels) and a weight (filters, .., channels) with {count} spatial axes"
    );
    Err(Error::invalid(op, format!("needs {needs}, not {input} and {weight}")))
}

fn transposed(
    op: &'static str,
    rank: usize,
    input: &Array,
    weight: &Array,
    settings: &ConvTranspose,
) -> Result<Array> {
    let stride = settings.stride.resolve(op, "stride", rank, 1)?;
    let padding = settings.padding.resolve(op, "padding", rank, isize::MIN)?;
    let dilation = settings.dilation.resolve(op, "dilation", rank, 1)?;
    let extra = settings.output_padding.resolve(op, "output_padding", rank, isize::MIN)?;
    let reach = |axis: usize| dilation[axis] * (weight.shape()[axis + 1] as isize - 1);
    for axis in 0..rank {
        let stamped = (input.shape()[axis + 1] as isize - 1) * stride[axis] + reach(axis) + 1 + extra[axis];
        if padding[axis] > 0 && stamped <= 2 * padding[axis] {
            let trimmed = format!("padding, {}, trims all {stamped} outputs", padding[axis]);
            return Err(Error::invalid(op, format!("along spatial axis {axis} {trimmed}")));
        }
    }
    let before: Vec<_> = (0..rank).map(|axis| reach(axis) - padding[axis]).collect();
    let after: Vec<_> = (0..rank).map(|axis| before[axis] + extra[axis]).collect();
    let spread = Conv::default().input_dilation(settings.stride.clone()).dilation(&dilation[..]).flip(true);
    general(
        op,
        rank,
        input,
        weight,
        &spread.padding_before(&before[..]).padding_after(&after[..]).groups(settings.groups),
    )
}

fn general(op: &'static str, rank: usize, input: &Array, weight: &Array, settings: &Conv) -> Result<Array> {
    let dtype = input.dtype().promote(weight.dtype());
    if !input.dtype().is_float() {
        return Err(Error::DType { op, found: input.dtype(), needed: "real floating-point numbers" });
    } else if dtype == DType::C64 {
        let input = input.astype(DType::F32)?;
        let by = |part: Array| general(op, rank, &input, &part, settings);
        return complex(by(weight.real()?)?, by(weight.imag()?)?);
    }
    let (groups, channels, filters) = channels(op, input, weight, settings.groups)?;
    let axes = axes(op, &input.shape()[1..=rank], &weight.shape()[1..=rank], settings)?;
    let shape = ConvShape { batch: input.shape()[0], axes, groups, channels, filters };
    let convolution = Convolution::new(op, shape, allow_tf32())?;

    let input = input.astype(dtype)?.reshape(&convolution.input_shape())?;
    let mut weight = weight.astype(dtype)?.reshape(&convolution.weight_shape())?;
    if settings.flip {
        let reversed = Span::ALL.step_by(-1);
        weight = weight.slice(&[Span::ALL, Span::ALL, reversed, reversed, reversed])?;
    }
    let outputs = axes[3 - rank..].iter().map(|axis| axis.outputs);
    let result: Shape = [shape.batch].into_iter().chain(outputs).chain([groups * filters]).collect();
    convolution.of(&input, &weight)?.reshape(&result)
}

/// The groups, and the input and output channels of each.
fn channels(op: &'static str, input: &Array, weight: &Array, groups: usize) -> Result<(usize, usize, usize)> {
    let (input, weight) = (&input.spec().shape, &weight.spec().shape);
    let (found, filters, per_group) = (input[input.len() - 1], weight[0], weight[weight.len() - 1]);
    let reason = if groups == 0 {
        "groups must be at least 1, not 0".to_owned()
    } else if per_group.checked_mul(groups) != Some(found) && per_group.checked_mul(groups) == Some(input[1])
    {
        format!("input {input} has {found} channels but weight {weight} needs {}; channels go last", input[1])
    } else if !found.is_multiple_of(groups) {
        format!("groups, {groups}, does not divide the {found} channels of input {input}; channels go last")
    } else if found / groups != per_group {
        let each = if groups > 1 { format!(" in each of {groups} groups") } else { String::new() };
        format!(
            "input {input} has {} channels{each} but weight {weight} needs {per_group}; channels go last",
            found / groups
        )
    } else if !filters.is_multiple_of(groups) {
        format!("groups, {groups}, does not divide the {filters} output channels of weight {weight}")
    } else {
        return Ok((groups, per_group, filters / groups));
    };
    Err(Error::invalid(op, reason))
}

fn axes(op: &'static str, lengths: &[usize], taps: &[usize], settings: &Conv) -> Result<[ConvAxis; 3]> {
    let rank = lengths.len();
    let stride = settings.stride.resolve(op, "stride", rank, 1)?;
    let before = settings.padding_before.resolve(op, "padding", rank, isize::MIN)?;
    let after = settings.padding_after.resolve(op, "padding", rank, isize::MIN)?;
    let dilation = settings.dilation.resolve(op, "dilation", rank, 1)?;
    let input_dilation = settings.input_dilation.resolve(op, "input_dilation", rank, 1)?;
    let mut axes = [ConvAxis::ABSENT; 3];
    for (i, axis) in axes[3 - rank..].iter_mut().enumerate() {
        let extent = |count: usize, spacing: isize| (count as isize - 1) * spacing + 1;
        let (padded, filter) =
            (extent(lengths[i], input_dilation[i]) + before[i] + after[i], extent(taps[i], dilation[i]));
        if padded < filter {
            let sizes = format!(
                "the filter spans {filter} with its dilation, the input only {padded} with its padding"
            );
            return Err(Error::invalid(op, format!("along spatial axis {i} {sizes}")));
        }
        *axis = ConvAxis {
            stride: stride[i] as usize,
            padding: before[i],
            kernel_dilation: dilation[i] as usize,
            input_dilation: input_dilation[i] as usize,
            inputs: lengths[i],
            taps: taps[i],
            outputs: ((padded - filter) / stride[i] + 1) as usize,
        };
    }
    Ok(axes)
}
