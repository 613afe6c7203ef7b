//! Convolution and its weight gradient.
//!
//! Input, weight and output cotangent meet in one trilinear sum, and each of the three derivatives of that sum
//! is a convolution or a weight gradient. So two primitives are closed under differentiation.

use wootz_kernel::{self as kernel, ConvAxis, ConvShape, Kernel, Layout, View};

use crate::eval::Epilogue;
use crate::graph::{Call, Lowering, Primitive, ProductRule, Spec, Tangents};
use crate::{Array, Error, Result, Shape, zeros};

/// `[input, weight]`, laid out as for the kernel.
#[derive(Clone, Copy, Hash)]
pub(super) struct Convolution {
    name: &'static str,
    shape: ConvShape,
    allow_tf32: bool,
}

/// `[input, cotangent]` of a convolution, the cotangent as a matrix of pixels by channels.
#[derive(Hash)]
struct WeightGradient(Convolution);

impl Convolution {
    /// Refuses sizes past the kernels' limits.
    pub(super) fn new(name: &'static str, mut shape: ConvShape, allow_tf32: bool) -> Result<Convolution> {
        let mut counts = vec![vec![shape.batch], vec![shape.channels]];
        for axis in &mut shape.axes {
            // A distance that is never covered must not keep the problem off a fast path.
            let spacing = |count: usize, distance: usize| if count > 1 { distance } else { 1 };
            axis.stride = spacing(axis.outputs, axis.stride);
            axis.kernel_dilation = spacing(axis.taps, axis.kernel_dilation);
            axis.input_dilation = spacing(axis.inputs, axis.input_dilation);
            let windows =
                axis.outputs.saturating_mul(axis.stride).saturating_add(axis.taps * axis.kernel_dilation);
            let reach =
                windows.max(axis.inputs * axis.input_dilation).saturating_add(axis.padding.unsigned_abs());
            counts[0].push(axis.outputs);
            counts[1].push(axis.taps);
            counts.push(vec![reach]);
        }
        counts.extend([vec![shape.groups, shape.channels], vec![shape.groups, shape.filters]]);
        if counts
            .iter()
            .any(|factors| factors.iter().fold(1usize, |n, &f| n.saturating_mul(f)) > Shape::MAX_LENGTH)
        {
            let limits = "the output pixels, a filter's elements and the length of a spread and padded axis";
            return Err(Error::invalid(name, format!("{limits} must each be under 2^31")));
        }
        Ok(Convolution { name, shape, allow_tf32 })
    }

    fn with_shape(self, shape: ConvShape) -> Result<Convolution> {
        Convolution::new(self.name, shape, self.allow_tf32)
    }

    pub(super) fn input_shape(self) -> [usize; 5] {
        let (shape, [depth, height, width]) = (self.shape, self.shape.axes.map(|axis| axis.inputs));
        [shape.batch, depth, height, width, shape.groups * shape.channels]
    }

    pub(super) fn weight_shape(self) -> [usize; 6] {
        let (shape, [depth, height, width]) = (self.shape, self.shape.axes.map(|axis| axis.taps));
        [shape.groups, shape.filters, depth, height, width, shape.channels]
    }

    fn output_shape(self) -> [usize; 5] {
        let (shape, [depth, height, width]) = (self.shape, self.shape.axes.map(|axis| axis.outputs));
        [shape.batch, depth, height, width, shape.groups * shape.filters]
    }

    fn output_matrix(self) -> [usize; 2] {
        [self.shape.pixels(), self.shape.groups * self.shape.filters]
    }

    pub(super) fn of(self, input: &Array, weight: &Array) -> Result<Array> {
        if input.size() == 0 || weight.size() == 0 {
            return zeros(&self.output_shape(), input.dtype());
        }
        Array::apply(self, [input.clone(), weight.clone()])
    }

    fn input_gradient(self, cotangent: &Array, weight: &Array) -> Result<Array> {
        let back = self.with_shape(self.shape.backward())?;
        back.of(&cotangent.reshape(&self.output_shape())?, &weight.swapaxes(1, 5)?.flip([2, 3, 4])?)
    }

    fn weight_gradient(self, input: &Array, cotangent: &Array) -> Result<Array> {
        if input.size() == 0 || cotangent.size() == 0 {
            return zeros(&self.weight_shape(), input.dtype());
        }
        Array::apply(WeightGradient(self), [input.clone(), cotangent.reshape(&self.output_matrix())?])
    }

    /// The convolution that treats each of `size` examples as further groups.
    fn with_more_groups(self, size: usize) -> Result<Convolution> {
        self.with_shape(ConvShape { groups: size * self.shape.groups, ..self.shape })
    }
}

/// Puts the examples side by side along the channels.
fn examples_as_groups(x: &Array, size: usize) -> Result<Array> {
    x.repeat_first_axis(size)?.moveaxis(0, -2)?.flatten(-2, -1)
}

impl Primitive for Convolution {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(self.output_shape(), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Product(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.bilinear(call, |input, weight| self.of(input, weight))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let (input, weight) = (&call.inputs[0], &call.inputs[1]);
        if wrt == 0 { self.input_gradient(cotangent, weight) } else { self.weight_gradient(input, cotangent) }
            .map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let (input, weight, shape) = (&inputs[0], &inputs[1], self.shape);
        if weight.shape()[0] == 1 {
            let more_images = self.with_shape(ConvShape { batch: size * shape.batch, ..shape })?;
            return more_images
                .of(&input.flatten(0, 1)?, &weight.squeeze(0)?)?
                .unflatten(0, &[size, shape.batch]);
        }
        if input.shape()[0] == 1 {
            let more_filters = self.with_shape(ConvShape { filters: size * shape.filters, ..shape })?;
            let output = more_filters.of(&input.squeeze(0)?, &weight.swapaxes(0, 1)?.flatten(1, 2)?)?;
            return output
                .unflatten(-1, &[shape.groups, size, shape.filters])?
                .moveaxis(-2, 0)?
                .flatten(-2, -1);
        }
        let output =
            self.with_more_groups(size)?.of(&examples_as_groups(input, size)?, &weight.flatten(0, 1)?)?;
        output.unflatten(-1, &[size, shape.groups * shape.filters])?.moveaxis(-2, 0)
    }
}

impl Primitive for WeightGradient {
    fn name(&self) -> &'static str {
        self.0.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(self.0.weight_shape(), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Product(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.bilinear(call, |input, cotangent| self.0.weight_gradient(input, cotangent))
    }

    fn vjp(&self, call: &Call, weight: &Array, wrt: usize) -> Result<Option<Array>> {
        let (input, cotangent) = (&call.inputs[0], &call.inputs[1]);
        match wrt {
            0 => self.0.input_gradient(cotangent, weight).map(Some),
            _ => self.0.of(input, weight)?.reshape(cotangent.shape()).map(Some),
        }
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let (input, cotangent) =
            (examples_as_groups(&inputs[0], size)?, examples_as_groups(&inputs[1], size)?);
        self.0
            .with_more_groups(size)?
            .weight_gradient(&input, &cotangent)?
            .unflatten(0, &[size, self.0.shape.groups])
    }
}

impl ProductRule for Convolution {
    fn lower(&self, inputs: Vec<View>, epilogue: &mut Epilogue) -> Kernel {
        let ([input, weight], allow_tf32) =
            (inputs.try_into().expect("an input and a weight"), self.allow_tf32);
        let (epilogue, outputs) = epilogue.over(&self.output_matrix());
        let patched = self.without_patches(&input).and_then(|(simpler, input)| {
            Some((simpler, input, weight.with_layout(weight.layout.reshape(&simpler.weight_shape())?)))
        });
        let (conv, input, weight) = patched.unwrap_or((*self, input, weight));
        if let Some(a) = conv.as_matrix(&input) {
            let b = weight.with_layout(weight.layout.select([5, 1]));
            return Kernel::Matmul(kernel::Matmul {
                a,
                b,
                alpha: 1.0,
                addend: None,
                allow_tf32,
                epilogue,
                outputs,
            });
        }
        Kernel::Conv(kernel::Conv { shape: conv.shape, input, weight, allow_tf32, epilogue, outputs })
    }
}

impl ProductRule for WeightGradient {
    fn lower(&self, inputs: Vec<View>, epilogue: &mut Epilogue) -> Kernel {
        let ([input, cotangent], allow_tf32) =
            (inputs.try_into().expect("an input and a cotangent"), self.0.allow_tf32);
        let (epilogue, outputs) = epilogue.over(&[self.0.output_matrix()[1], self.0.shape.depth()]);
        let (conv, input) = self.0.without_patches(&input).unwrap_or((self.0, input));
        if let Some(b) = conv.as_matrix(&input) {
            let a = cotangent.with_layout(cotangent.layout.select([1, 0]));
            return Kernel::Matmul(kernel::Matmul {
                a,
                b,
                alpha: 1.0,
                addend: None,
                allow_tf32,
                epilogue,
                outputs,
            });
        }
        Kernel::WeightGradient(kernel::WeightGradient {
            shape: conv.shape,
            input,
            cotangent,
            allow_tf32,
            epilogue,
            outputs,
        })
    }
}

/// Simpler problems with the same matrix of windows.
impl Convolution {
    /// Where windows lie side by side, a row of one is a single pixel with more channels, and a row of them is
    /// an image of its own. No stride is left, and no element is read twice.
    fn without_patches(self, input: &View) -> Option<(Convolution, View)> {
        let is_tiled = |axis: &ConvAxis| {
            stays_inside(axis) && axis.kernel_dilation == 1 && (axis.stride == axis.taps || axis.outputs == 1)
        };
        let (mut shape, [depth, height, width]) = (self.shape, self.shape.axes);
        if shape.groups > 1 || width.taps == 1 || !is_tiled(&width) {
            return None;
        }
        shape.channels *= width.taps;
        shape.axes[2] = ConvAxis { inputs: width.outputs, outputs: width.outputs, ..ConvAxis::ABSENT };
        let mut covered = input.layout.clone();
        covered.shape[3] = width.outputs * width.taps;
        let reshaped = |shape: ConvShape| {
            let simpler = Convolution { shape, ..self };
            Some((simpler, input.with_layout(covered.reshape(&simpler.input_shape())?)))
        };
        let rows_tile =
            depth == ConvAxis::ABSENT && is_tiled(&height) && height.inputs == height.outputs * height.taps;
        let strip = ConvAxis { inputs: height.taps, taps: height.taps, ..ConvAxis::ABSENT };
        let strips =
            ConvShape { batch: shape.batch * height.outputs, axes: [depth, strip, shape.axes[2]], ..shape };
        rows_tile.then_some(strips).and_then(reshaped).or_else(|| reshaped(shape))
    }

    /// The matrix of windows, if it is a view of the input: each window is one pixel, and those lie evenly.
    fn as_matrix(self, input: &View) -> Option<View> {
        let ConvShape { groups, channels, axes, .. } = self.shape;
        if groups > 1 || !axes.iter().all(|axis| axis.taps == 1 && stays_inside(axis)) {
            return None;
        }
        let mut sampled: Layout = input.layout.clone();
        for (index, axis) in (1..).zip(axes) {
            sampled.shape[index] = axis.outputs;
            sampled.strides[index] *= axis.stride as isize;
        }
        Some(input.with_layout(sampled.reshape(&[self.shape.pixels(), channels])?))
    }
}

/// Whether the windows start at the first input, and meet no zeros.
fn stays_inside(axis: &ConvAxis) -> bool {
    axis.padding == 0 && axis.input_dilation == 1 && axis.source(axis.outputs - 1, axis.taps - 1).is_some()
}
