//! The engine under every product. Its contract with the WGSL of a product is in engine/tile.wgsl.
//!
//! A planner describes a [`Product`], takes its [`plans`](Product::plans), and [`enqueue`](Product::enqueue)s one with a
//! schedule, two loaders and an epilogue.

mod cost;
mod strided;
mod tiling;

use std::fmt;

use wootz_kernel::{DType, Formula, Result, View};

pub use self::strided::Strided;
pub use self::tiling::{FEW_ROWS, TILE, Tiling};
use super::formula;
use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

/// The schedule that leaves nothing out.
pub static DENSE: File = wgsl!("engine/dense");
static WHOLE: File = wgsl!("engine/whole");
static SPLIT: File = wgsl!("engine/split");
static SLICES: File = wgsl!("engine/slices");
static PARTS: File = wgsl!("engine/parts", SLICES);
static ROW_MAJOR: File = wgsl!("engine/row_major");
static EMIT_VECTORS: File = wgsl!("engine/emit_vectors");
static EMIT_SCALARS: File = wgsl!("engine/emit_scalars");

/// How a loader fetches.
#[derive(Clone, Copy)]
pub struct Runs {
    /// Whether a run lies along k, or across the rows of `a` or the columns of `b`.
    pub is_along_k: bool,
    /// Its length in fours: a power of two, up to 8.
    pub quads: usize,
    /// What a value takes in memory.
    pub bits: usize,
}

impl Runs {
    fn length(self) -> usize {
        4 * self.quads
    }
}

/// `matrices` products of `[m, k] × [k, n]`, which shaders know as `args.matrices`, `args.m`, `args.n` and `args.k`.
#[derive(Clone, Copy)]
pub struct Product {
    pub matrices: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The real floating-point dtype to which what the loaders give may be rounded.
    pub dtype: DType,
    /// Of `a` and `b`. The loops for [`FEW_ROWS`] need those of `a` along k.
    pub runs: [Runs; 2],
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub tiling: Tiling,
    /// Into how many parts k is split. If there are several, a second dispatch adds them up.
    pub parts: usize,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.tiling)?;
        if self.parts > 1 { write!(f, ", k in {} parts", self.parts) } else { Ok(()) }
    }
}

impl Product {
    /// Of `a`, `[batch.., m, k]`, with matrices of `n` columns.
    pub fn of(a: &View, n: usize, a_runs: Runs, b_runs: Runs) -> Product {
        let (batch, &[m, k]) = a.layout.shape.split_last_chunk().expect("a matrix has two axes");
        Product { matrices: batch.iter().product(), m, n, k, dtype: a.dtype, runs: [a_runs, b_runs] }
    }

    /// The tiles of all matrices.
    pub fn tiles(&self, tiling: &Tiling) -> usize {
        self.matrices * self.m.div_ceil(tiling.rows) * self.n.div_ceil(tiling.columns)
    }

    /// `[parts, matrices, m, n rounded up to 4]`.
    pub fn partial_shape(&self, parts: usize) -> [usize; 4] {
        [parts, self.matrices, self.m, self.n.next_multiple_of(4)]
    }

    /// Runs `schedule` for each part of each tile. `load` binds that and the loaders, and `finish` the epilogue.
    pub fn enqueue(
        &self,
        plan: &Plan,
        gpu: &Gpu,
        queue: &mut dyn Queue,
        schedule: &'static File,
        load: impl FnOnce(&mut Shader),
        finish: impl FnOnce(&mut Shader),
    ) -> Result<()> {
        let mut shader = self.shader(plan, gpu, schedule);
        load(&mut shader);
        self.dispatch(plan.parts, queue, shader, self.tiles(&plan.tiling) * plan.parts, finish)
    }

    /// The first half of [`enqueue`](Product::enqueue), for a schedule that has its own number of workgroups.
    pub fn shader(&self, plan: &Plan, gpu: &Gpu, schedule: &'static File) -> Shader {
        let mut shader = Shader::new(schedule, plan.tiling.threads);
        self.bind_sizes(&mut shader, plan.parts);
        plan.tiling.bind(&mut shader, self, gpu);
        shader
    }

    /// The second half.
    pub fn dispatch(
        &self,
        parts: usize,
        queue: &mut dyn Queue,
        mut shader: Shader,
        groups: usize,
        finish: impl FnOnce(&mut Shader),
    ) -> Result<()> {
        const THREADS: usize = 128;
        if parts == 1 {
            finish(shader.include(&WHOLE));
            return queue.dispatch(&mut shader, groups);
        }
        let partial = queue.scratch(DType::F32, &self.partial_shape(parts))?;
        queue.dispatch(shader.include(&SPLIT).write("partial", &partial, 4), groups)?;

        // A thread adds about four parts, and a slice reads at least 64 neighbouring bytes.
        let across = (THREADS / parts.div_ceil(4).next_power_of_two()).max(4);
        let mut shader = Shader::new(&PARTS, THREADS);
        self.bind_sizes(&mut shader, parts);
        finish(shader.read("partial", &partial, 4).arg("across", across));
        queue.dispatch(&mut shader, (partial.layout.size() / parts / 4).div_ceil(across))
    }

    /// The arguments that [`TILE`] reads.
    pub fn bind_sizes(&self, shader: &mut Shader, parts: usize) {
        shader.arg("matrices", self.matrices).arg("m", self.m).arg("n", self.n).arg("k", self.k);
        shader.arg("parts", parts);
    }
}

/// Defines `emit(position: u32, step: u32, count: u32, sums: vec4<f32>)` for an epilogue. It evaluates the formula for
/// the first `count` sums, or all four, whose positions are `step` apart.
///
/// `has_quads` promises four neighbours every time, from a multiple of 4 on.
pub fn bind_emit(shader: &mut Shader, epilogue: &Formula, outputs: &[View], has_quads: bool) {
    let width = if has_quads { formula::width(epilogue, outputs) } else { 1 };
    formula::bind(shader, epilogue, outputs, width);
    shader.include(if width == 4 { &EMIT_VECTORS } else { &EMIT_SCALARS });
}

/// Defines the epilogue that evaluates a formula over `[batch.., m, n]`.
pub fn bind_row_major(shader: &mut Shader, epilogue: &Formula, outputs: &[View]) {
    // The formula takes vectors only if `n` is a multiple of 4.
    bind_emit(shader.include(&ROW_MAJOR), epilogue, outputs, true);
}
