//! Implicit GEMM: the engine, with a loader that gathers windows.

use wootz_kernel::{Result, View};

use super::Problem;
use super::windows::PHASES;
use crate::Gpu;
use crate::plan::engine::{Plan, Product, Runs, Strided};
use crate::plan::space::has_vectors;
use crate::shader::{File, Queue, Shader, wgsl};

static GENERAL: File = wgsl!("conv/general");
static SMALL_CHANNEL: File = wgsl!("conv/small_channel");
static STORED: File = wgsl!("conv/stored");

/// The channels that one read can bring: 16 bytes of them, four, or one.
pub fn channels_at_once(problem: &Problem) -> usize {
    let layout = problem.grouped_input();
    let is_legal =
        |&width: &usize| problem.shape.channels.is_multiple_of(width) && has_vectors(&layout, 5, width);
    [16 / problem.input.dtype.size(), 4].into_iter().find(is_legal).unwrap_or(1)
}

/// The loader of `[groups, filters, terms]`, which every phase reads.
fn loader(problem: &Problem, view: &View, is_along_k: bool) -> Strided {
    let shape = [&[problem.phases()], &view.layout.shape[..]].concat();
    Strided::new(&view.with_layout(view.layout.broadcast(&shape)), is_along_k)
}

/// The loader of a weight as it lies, if its filters are made of vectors.
fn in_place(problem: &Problem) -> Option<Strided> {
    let (shape, width) = (problem.shape, 16 / problem.stored.dtype.size());
    if problem.is_gradient || problem.has_phases() && !shape.channels.is_multiple_of(width) {
        return None;
    }
    let layout = problem.stored.layout.reshape(&[shape.groups, shape.filters, shape.depth()])?;
    has_vectors(&layout, 2, width).then(|| loader(problem, &problem.stored.with_layout(layout), true))
}

/// The loader of `[terms, groups · filters]`.
fn across_filters(problem: &Problem, matrix: &View) -> Strided {
    let shape = [matrix.layout.shape[0], problem.shape.groups, problem.shape.filters];
    let layout = matrix.layout.reshape(&shape).expect("an axis is only split");
    loader(problem, &matrix.with_layout(layout.select([1, 2, 0])), false)
}

fn product(problem: &Problem, stored: &Strided) -> Product {
    let windows = Runs {
        is_along_k: !problem.is_gradient,
        quads: channels_at_once(problem).div_ceil(4),
        ..stored.runs
    };
    problem.product(problem.shape.groups, [windows, stored.runs])
}

pub fn plans(problem: &Problem, gpu: &Gpu) -> Vec<Plan> {
    let stored = in_place(problem).unwrap_or_else(|| across_filters(problem, &problem.planned_matrix(gpu)));
    let product = product(problem, &stored);
    // The loops for a few rows would gather each window again in every thread.
    product.ranked(gpu, product.tilings(gpu).into_iter().filter(|tiling| !tiling.is_thin()))
}

pub fn enqueue(problem: &Problem, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
    let stored = match in_place(problem) {
        Some(loader) => loader,
        None => across_filters(problem, &problem.stored_matrix(gpu, queue)?),
    };
    let product = product(problem, &stored);
    let load = |shader: &mut Shader| {
        problem.bind_windows(shader, &product);
        stored.bind(shader.include(&STORED), "stored");
        bind_input(shader, problem.input, channels_at_once(problem));
    };
    product.enqueue(plan, gpu, queue, &PHASES, load, |shader| problem.bind_finish(shader, &product))
}

fn bind_input(shader: &mut Shader, input: &View, width: usize) {
    shader.read("input", input, width);
    if width == 1 {
        shader.include(&SMALL_CHANNEL);
        return;
    }
    let (dtype, widened) = (input.dtype, if width * input.dtype.size() == 8 { ".xyxy" } else { "" });
    shader.include(&GENERAL).declare(format_args!(
        "fn input_run(at: i32) -> vec4<u32> {{ return input_bits(at){widened}; }}\n\
         fn input_quad(bits: vec4<u32>, quad: u32) -> vec4<f32> {{ return quad_of_{dtype}(bits, quad); }}"
    ));
}
