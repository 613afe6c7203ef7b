//! Images with few channels. See conv/patch.wgsl.

use std::fmt;

use wootz_kernel::{ConvAxis, ConvShape, Result};

use super::{Problem, channelwise};
use crate::Gpu;
use crate::plan::engine;
use crate::plan::space::has_vectors;
use crate::shader::{File, Queue, Shader, wgsl};

static PATCH: File = wgsl!("conv/patch");

/// With more, the engine's sums are long enough. An estimate.
const MOST_CHANNELS: usize = 16;
/// The quads of a line that fit in registers beside the sums.
const MOST_QUADS: usize = 10;
/// The longest row of taps, and the longest epilogue, that are written out for every pixel of a strip.
const MOST_TAPS: usize = 11;
const SHORT_EPILOGUE: usize = 8;

/// Workgroups of 128 threads, which were faster than larger ones on an H200.
const CANDIDATES: [Patch; 5] = [
    Patch { rows: 8, strip: 16, abreast: 16 },
    Patch { rows: 16, strip: 16, abreast: 8 },
    Patch { rows: 8, strip: 8, abreast: 16 },
    Patch { rows: 16, strip: 8, abreast: 8 },
    Patch { rows: 32, strip: 8, abreast: 4 },
];

/// The pixels of a workgroup, down and across, and its threads for each row of them.
#[derive(Clone, Copy)]
pub struct Patch {
    rows: usize,
    strip: usize,
    abreast: usize,
}

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "patches for {}x{} pixels and {} filters", self.rows, self.strip, 4 * self.abreast)
    }
}

/// The inputs under `outputs` neighbours.
fn span(axis: &ConvAxis, outputs: usize) -> usize {
    (outputs - 1) * axis.stride + (axis.taps - 1) * axis.kernel_dilation + 1
}

impl Patch {
    pub(super) fn plans(problem: &Problem, gpu: &Gpu) -> Vec<Patch> {
        let shape @ ConvShape { groups, channels, filters, axes, .. } = problem.shape;
        let is_plain = !(problem.is_gradient || problem.has_phases() || problem.has_depth()) && *groups == 1;
        let is_narrow =
            *channels <= MOST_CHANNELS && *filters > channelwise::MOST_FILTERS && axes[2].taps <= MOST_TAPS;
        if !(is_plain && is_narrow && has_vectors(&problem.planned_matrix(gpu).layout, 1, 4)) {
            return Vec::new();
        }
        let is_good = |patch: &Patch| {
            let [rows, quads] = patch.lines(shape);
            let fits = quads <= MOST_QUADS && rows <= gpu.workgroup_bytes / (16 * channels * quads);
            fits && patch.sums(shape) <= 2 * shape.pixels() * filters
        };
        let mut plans: Vec<_> = CANDIDATES.into_iter().filter(is_good).collect();
        // A thread's reads of weights are shared by its strip, and a patch by the threads abreast.
        plans.sort_by_key(|patch| patch.sums(shape) * (64 + 128 / patch.strip + 32 / patch.abreast));
        plans.truncate(if gpu.is_software() { 1 } else { 3 });
        plans
    }

    /// The rows of a patch, and the quads of each.
    fn lines(&self, shape: &ConvShape) -> [usize; 2] {
        [span(&shape.axes[1], self.rows), span(&shape.axes[2], self.strip).div_ceil(4)]
    }

    /// The workgroups for an image: down, across, and along the filters.
    fn grid(&self, ConvShape { axes: [_, down, across], filters, .. }: &ConvShape) -> [usize; 3] {
        [
            down.outputs.div_ceil(self.rows),
            across.outputs.div_ceil(self.strip),
            filters.div_ceil(4 * self.abreast),
        ]
    }

    fn groups(&self, shape: &ConvShape) -> usize {
        shape.batch * self.grid(shape).iter().product::<usize>()
    }

    /// The sums of all workgroups, with those beyond the edges.
    fn sums(&self, shape: &ConvShape) -> usize {
        self.groups(shape) * self.rows * self.strip * 4 * self.abreast
    }

    pub(super) fn enqueue(&self, problem: &Problem, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let Problem { shape, input, epilogue, outputs, .. } = *problem;
        let (weight, strides) = (problem.stored_matrix(gpu, queue)?, &input.layout.strides);
        let ([patch_rows, quads], [tiles_down, tiles_across, blocks]) = (self.lines(shape), self.grid(shape));
        let mut shader = Shader::new(&PATCH, self.rows * self.abreast);
        shader.constant("ROWS", self.rows).constant("STRIP", self.strip).constant("ABREAST", self.abreast);
        shader.constant("PATCH_ROWS", patch_rows).constant("LINE_QUADS", quads);
        shader.constant("CHANNELS", shape.channels).constant("TAPS_ACROSS", shape.axes[2].taps);
        // As arguments, these bounds keep the compiler from unrolling their loops.
        shader.arg("channels", shape.channels).arg("taps_down", shape.axes[1].taps);
        shader.arg("tiles_down", tiles_down).arg("tiles_across", tiles_across).arg("filter_blocks", blocks);
        for (index, name) in [(1, "down"), (2, "across")] {
            let (axis, capitals) = (shape.axes[index], name.to_uppercase());
            shader.constant(format_args!("STRIDE_{capitals}"), axis.stride);
            shader.constant(format_args!("DILATION_{capitals}"), axis.kernel_dilation);
            shader
                .arg(format_args!("inputs_{name}"), axis.inputs)
                .arg(format_args!("outputs_{name}"), axis.outputs);
            shader.arg(format_args!("padding_{name}"), axis.padding);
            shader.arg(format_args!("stride_{name}"), strides[1 + index]);
        }
        shader.read("input", input, 1).arg("image_stride", strides[0]).arg("channel_stride", strides[4]);
        shader.read("weight", &weight, 4).arg("weight_pitch", weight.layout.strides[0] as usize);

        let has_quads = shape.filters.is_multiple_of(4);
        let is_short = has_quads && epilogue.expr.instructions.len() <= SHORT_EPILOGUE && !gpu.is_software();
        shader.constant("AT_ONCE", if is_short { self.strip } else { 1 }).arg("filters", shape.filters);
        engine::bind_emit(&mut shader, epilogue, outputs, has_quads);
        queue.dispatch(&mut shader, self.groups(shape))
    }
}
