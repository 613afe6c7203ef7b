//! The host's side of the loaders in multistage_conv.cuh.

use wootz_kernel::{ConvShape, DType, View};

use super::phases::{Phases, PhasesType};
use crate::launch::{Args, Queue};
use crate::plan::render::{index_name, type_name};
use crate::plan::space::NARROW_LIMIT;

/// `lanes` neighbouring threads each copy `width` channels.
#[derive(Clone, Copy, Hash)]
pub struct Lanes {
    pub lanes: usize,
    pub width: usize,
}

/// All that the code of a loader depends on.
#[derive(Clone, Copy, Hash)]
pub struct Loader {
    template: &'static str,
    dtype: DType,
    k_major: bool,
    lanes: Lanes,
    wide: bool,
    phases: PhasesType,
}

impl Loader {
    /// Writes the fields that both loaders start with.
    fn begin(
        template: &'static str,
        view: &View,
        shape: &ConvShape,
        phases: &Phases,
        lanes: Lanes,
        args: &mut Args,
        queue: &dyn Queue,
    ) -> Loader {
        phases.write(args.pointer(queue.start_of(view)));
        args.divisor(shape.channels);
        let wide = view.layout.span().len() >= NARROW_LIMIT;
        Loader { template, dtype: view.dtype, k_major: true, lanes, wide, phases: phases.signature() }
    }

    /// Writes the `Im2col` of `input`. Its rows are the pixels if `k_major`, else the elements of a filter.
    pub fn im2col(
        input: &View,
        shape: &ConvShape,
        phases: &Phases,
        k_major: bool,
        lanes: Lanes,
        args: &mut Args,
        queue: &dyn Queue,
    ) -> Loader {
        let loader = Loader::begin("Im2col", input, shape, phases, lanes, args, queue);
        let strides = &input.layout.strides;
        for (axis, &pitch) in phases.axes.iter().zip(strides[1..4].iter().rev()) {
            args.divisor(axis.outputs).index(pitch, loader.wide);
            args.narrow(axis.whole.inputs).narrow(axis.stride).narrow(axis.dilation).align(8);
        }
        args.index(strides[0], loader.wide)
            .narrow(if k_major { phases.rows() } else { shape.depth() })
            .align(8);
        Loader { k_major, ..loader }
    }

    /// Writes the `Filters` of `weight`.
    pub fn filters(
        weight: &View,
        shape: &ConvShape,
        phases: &Phases,
        lanes: Lanes,
        args: &mut Args,
        queue: &dyn Queue,
    ) -> Loader {
        let loader = Loader::begin("Filters", weight, shape, phases, lanes, args, queue);
        let (strides, wide) = (&weight.layout.strides, loader.wide);
        for (axis, &pitch) in phases.axes.iter().zip(strides[2..5].iter().rev()) {
            args.index(pitch, wide).index(pitch.wrapping_mul(axis.tap_period as isize), wide);
        }
        args.index(strides[1], wide).index(strides[0], wide).narrow(shape.filters).align(8);
        loader
    }

    /// Its type.
    pub fn render(&self) -> String {
        let Loader { template, dtype, k_major, lanes: Lanes { lanes, width }, wide, phases } = *self;
        let (element, index) = (type_name(dtype), index_name(wide));
        format!("{template}<Copies<{element}, {k_major}, {width}, {lanes}, false>, {index}, {phases}>")
    }
}
