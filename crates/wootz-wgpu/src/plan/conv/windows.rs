//! The matrix of windows and its phases, as shaders see them. See conv/windows.wgsl.

use std::array;
use std::fmt::Display;

use wootz_kernel::{ConvAxis, Layout};

use super::Problem;
use crate::plan::engine::{self, Product, Runs};
use crate::shader::{File, Number, Shader, wgsl};

static SIDE: File = wgsl!("conv/side");
static WINDOWS: File = wgsl!("conv/windows");
static FINISH: File = wgsl!("conv/finish");
/// The schedule.
pub static PHASES: File = wgsl!("conv/phases");

/// The outputs or the taps along an axis.
#[derive(Clone, Copy)]
struct Progression {
    length: usize,
    /// The distance between neighbours, on the spread input.
    step: usize,
    /// How far apart the members of a phase are. It is at most the length.
    period: usize,
    /// The distance between those, on the input.
    moves: usize,
}

impl Progression {
    fn new(length: usize, step: usize, input_dilation: usize) -> Progression {
        let period =
            (1..length).find(|apart| (apart * step).is_multiple_of(input_dilation)).unwrap_or(length);
        Progression { length, step, period, moves: period * step / input_dilation }
    }
}

/// The output pixels, or the elements of a filter. See conv/side.wgsl.
struct Side {
    is_filter: bool,
    axes: [Progression; 3],
    /// The images or the channels, and their stride in the input.
    layers: (usize, isize),
}

impl Side {
    /// The members of its largest phase.
    fn most(&self) -> usize {
        self.layers.0 * self.axes.iter().map(|axis| axis.length.div_ceil(axis.period)).product::<usize>()
    }
}

impl Problem<'_> {
    pub(super) fn has_phases(&self) -> bool {
        self.shape.axes.iter().any(|axis| axis.input_dilation > 1)
    }

    pub(super) fn has_depth(&self) -> bool {
        self.shape.axes[0] != ConvAxis::ABSENT
    }

    /// `[batch, depth, height, width, groups, channels]`.
    pub(super) fn grouped_input(&self) -> Layout {
        let shape = [&self.input.layout.shape[..4], &[self.shape.groups, self.shape.channels]].concat();
        self.input.layout.reshape(&shape).expect("an axis is only split")
    }

    /// The rows and the terms.
    fn sides(&self) -> [Side; 2] {
        let (axes, strides) = (self.shape.axes, &self.input.layout.strides);
        let pixels = Side {
            is_filter: false,
            axes: axes.map(|axis| Progression::new(axis.outputs, axis.stride, axis.input_dilation)),
            layers: (self.shape.batch, strides[0]),
        };
        let filter = Side {
            is_filter: true,
            axes: axes.map(|axis| Progression::new(axis.taps, axis.kernel_dilation, axis.input_dilation)),
            layers: (self.shape.channels, strides[4]),
        };
        if self.is_gradient { [filter, pixels] } else { [pixels, filter] }
    }

    pub(super) fn phases(&self) -> usize {
        self.sides()[0].axes.iter().map(|axis| axis.period).product()
    }

    /// With `side_by_side` matrices for each phase, which share out the filters.
    pub(super) fn product(&self, side_by_side: usize, runs: [Runs; 2]) -> Product {
        let [m, k] = self.sides().map(|side| side.most());
        let (matrices, n) = (self.phases() * side_by_side, self.columns() / side_by_side);
        Product { matrices, m, n, k, dtype: self.input.dtype, runs }
    }

    pub(super) fn bind_windows(&self, shader: &mut Shader, product: &Product) {
        if shader.includes(&WINDOWS) {
            return;
        }
        let (axes, strides) = (self.shape.axes, &self.input.layout.strides);
        shader.include(&WINDOWS).flag("HAS_PHASES", self.has_phases()).flag("HAS_DEPTH", self.has_depth());
        shader.arg("side_by_side", self.columns() / product.n);
        shader.arg("group_stride", self.shape.channels as isize * strides[4]);

        // What an absent axis has is part of the code, so that the compiler drops the axis.
        let fixed = usize::from(!self.has_depth());
        let fixed_without_phases = if self.has_phases() { fixed } else { 3 };
        let moving = |axis: usize| if axis < fixed { 0 } else { strides[1 + axis] };
        bind_axes(shader, "input_strides", array::from_fn(moving), fixed);
        bind_axes(shader, "input_lengths", axes.map(|axis| axis.inputs), fixed);
        bind_axes(shader, "padding", axes.map(|axis| axis.padding), fixed);
        bind_axes(
            shader,
            "input_dilations",
            axes.map(|axis| axis.input_dilation as isize),
            fixed_without_phases,
        );
        for (name, Side { is_filter, axes, layers }) in ["row", "term"].into_iter().zip(self.sides()) {
            shader.include_as(&SIDE, name).flag(format_args!("{}_IS_FILTER", name.to_uppercase()), is_filter);
            shader
                .arg(format_args!("{name}_layers"), layers.0)
                .arg(format_args!("{name}_layer_stride"), layers.1);
            bind_axes(shader, &format!("{name}_lengths"), axes.map(|axis| axis.length), fixed);
            bind_axes(shader, &format!("{name}_steps"), axes.map(|axis| axis.step), fixed);
            bind_axes(shader, &format!("{name}_moves"), axes.map(|axis| axis.moves), fixed);
            bind_axes(shader, &format!("{name}_periods"), axes.map(|axis| axis.period), fixed_without_phases);
        }
    }

    pub(super) fn bind_finish(&self, shader: &mut Shader, product: &Product) {
        let [row_step, column_step] =
            if self.is_gradient { [1, self.shape.depth()] } else { [self.columns(), 1] };
        self.bind_windows(shader, product);
        shader.include(&FINISH).arg("row_step", row_step).arg("column_step", column_step);
        engine::bind_emit(
            shader,
            self.epilogue,
            self.outputs,
            !self.is_gradient && product.n.is_multiple_of(4),
        );
    }
}

/// Defines `name() -> vec3`. The first `fixed` values are part of the code, and the others arguments.
fn bind_axes<N: Number + Display>(shader: &mut Shader, name: &str, values: [N; 3], fixed: usize) {
    let [depth, height, width] = array::from_fn(|axis| {
        if axis < fixed {
            return values[axis].to_string();
        }
        shader.arg(format_args!("{name}{axis}"), values[axis]);
        format!("args.{name}{axis}")
    });
    let scalar = N::TYPE;
    shader.declare(format_args!(
        "fn {name}() -> vec3<{scalar}> {{ return vec3<{scalar}>({depth}, {height}, {width}); }}"
    ));
}
