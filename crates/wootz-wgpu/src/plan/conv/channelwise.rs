//! Depthwise convolutions and narrow groups. See conv/channelwise.wgsl.

use std::fmt;

use wootz_kernel::{ConvShape, Result, View};

use super::Problem;
use super::windows::PHASES;
use crate::Gpu;
use crate::plan::engine::{Product, Runs, TILE};
use crate::plan::space::has_vectors;
use crate::shader::{File, Queue, Shader, wgsl};

static CHANNELWISE: File = wgsl!("conv/channelwise", TILE);

const THREADS: usize = 64;
/// The filters of a group beyond which the engine's narrowest tile is faster.
pub const MOST_FILTERS: usize = 8;
/// The workgroups that fill a multiprocessor, and the fewest terms that are worth a part. Both are estimates.
const RESIDENT: usize = 32;
const FEWEST_TERMS: usize = 64;

pub struct Channelwise {
    /// The rows of a thread.
    lines: usize,
    rows: usize,
    columns: usize,
    parts: usize,
}

impl fmt::Display for Channelwise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel by channel in {}x{} tiles", self.rows, self.columns)?;
        if self.parts > 1 { write!(f, ", k in {} parts", self.parts) } else { Ok(()) }
    }
}

fn product(problem: &Problem) -> Product {
    problem.product(1, [Runs { is_along_k: false, quads: 1, bits: 8 * problem.input.dtype.size() }; 2])
}

impl Channelwise {
    pub(super) fn plans(problem: &Problem, gpu: &Gpu) -> Vec<Channelwise> {
        let ConvShape { groups, channels, filters, .. } = *problem.shape;
        // Within one group, neighbouring threads read a pixel apart.
        if filters > MOST_FILTERS || groups == 1 && channels > 4 {
            return Vec::new();
        }
        let product = product(problem);
        let plan = |&lines: &usize| {
            let wanted = (THREADS / product.m.div_ceil(lines).next_power_of_two()).max(8);
            let abreast = wanted.min(product.n.div_ceil(4).next_power_of_two());
            let whole =
                Channelwise { lines, rows: THREADS / abreast * lines, columns: 4 * abreast, parts: 1 };
            let parts = (RESIDENT * gpu.cores / whole.tiles(&product)).min(product.k / FEWEST_TERMS).max(1);
            Channelwise { parts, ..whole }
        };
        let choices: &[usize] = if gpu.is_software() {
            &[2]
        } else if product.m > 32 {
            &[8, 4]
        } else {
            &[4]
        };
        choices.iter().map(plan).collect()
    }

    fn tiles(&self, product: &Product) -> usize {
        product.matrices * product.m.div_ceil(self.rows) * product.n.div_ceil(self.columns)
    }

    pub(super) fn enqueue(&self, problem: &Problem, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (product, stored, filters) =
            (product(problem), problem.stored_matrix(gpu, queue)?, problem.shape.filters);
        let mut shader = Shader::new(&CHANNELWISE, THREADS);
        shader.include(&PHASES).constant("LINES", self.lines).arg("filters", filters);
        shader.constant("ROWS", self.rows).constant("COLUMNS", self.columns).constant("DEPTH", 1);
        product.bind_sizes(&mut shader, self.parts);
        problem.bind_windows(&mut shader, &product);

        let is_depthwise = filters == 1 && problem.shape.channels == 1;
        let input = match is_depthwise && has_vectors(&problem.input.layout, 4, 4) {
            true => Four::Vector,
            false if filters.is_multiple_of(4) || problem.shape.groups == 1 => Four::Same,
            false => Four::Apart,
        };
        input.bind(&mut shader, "input", problem.input);
        let factors = if has_vectors(&stored.layout, 1, 4) { Four::Vector } else { Four::Apart };
        factors.bind(&mut shader, "stored", &stored);
        let strides = &stored.layout.strides;
        shader.arg("stored_term_stride", strides[0]).arg("stored_column_stride", strides[1]);

        let groups = self.tiles(&product) * self.parts;
        product.dispatch(self.parts, queue, shader, groups, |shader| problem.bind_finish(shader, &product))
    }
}

/// How the elements for four neighbouring filters lie.
#[derive(PartialEq)]
enum Four {
    Vector,
    Same,
    Apart,
}

impl Four {
    /// Defines `name_four(at: vec4<i32>) -> vec4<f32>`.
    fn bind(self, shader: &mut Shader, name: &str, view: &View) {
        let lanes = if self == Four::Apart { &["x", "y", "z", "w"][..] } else { &["x"] };
        let loads: Vec<_> = lanes.iter().map(|lane| format!("{name}_load(at.{lane})")).collect();
        shader.read(name, view, if self == Four::Vector { 4 } else { 1 }).declare(format_args!(
            "fn {name}_four(at: vec4<i32>) -> vec4<f32> {{ return vec4<f32>({}); }}",
            loads.join(", ")
        ));
    }
}
