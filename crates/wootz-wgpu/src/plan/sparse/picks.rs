//! Products of matrices that indices pick, packed or not. See sparse/picks.wgsl.

use std::fmt;

use wootz_kernel::{Indices, Result, View};

use super::{bind_finish, bind_places};
use crate::Gpu;
use crate::plan::engine::{self, DENSE, Product, Runs, Strided};
use crate::plan::{Job, indices};
use crate::shader::{File, Queue, Shader, wgsl};

static PICKS: File = wgsl!("sparse/picks");
static PICKED: File = wgsl!("sparse/picked");
static RUNS: File = wgsl!("sparse/runs");

/// How many plans are offered for each schedule.
const MOST_PLANS: usize = 4;

/// A batch of right operands, whose loader may depend on how many `rows` each is multiplied by.
pub trait Matrices {
    fn runs(&self, rows: usize) -> Runs;

    fn bind_loader(&self, shader: &mut Shader, name: &'static str, rows: usize);
}

/// The matrices that `indices` pick among, as a batch, given the first at every position and the `step` to the next.
pub fn list(first: &View, indices: &Indices, step: isize) -> View {
    let mut list = first.clone();
    (list.layout.shape[0], list.layout.strides[0]) = (indices.bounds.last() + 1, step);
    list
}

pub struct Picked<'a, B> {
    pub a: &'a View,
    pub a_indices: Option<&'a Indices>,
    /// The whole [`list`].
    pub b: B,
    pub b_indices: &'a Indices,
    pub is_sorted: bool,
    pub output: &'a View,
}

pub struct Plan {
    pub engine: engine::Plan,
    /// Whether neighbours that share a matrix of `b` are one taller product.
    pub is_in_runs: bool,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.engine, if self.is_in_runs { ", run by run" } else { "" })
    }
}

impl<B: Matrices> Picked<'_, B> {
    /// The product as the engine sees it, and the loader of the list of `a`.
    fn posed(&self, is_in_runs: bool) -> (Product, Strided) {
        let (&[positions, rows, n], k) = (&self.output.layout.shape[..], self.a.layout.shape[2]) else {
            unreachable!("there is one batch axis")
        };
        let all = self.a_indices.map_or(self.a.clone(), |indices| list(self.a, indices, indices.step));
        let (matrices, m, a) = match is_in_runs {
            true => (1, positions * rows, Strided::new(&all, true)),
            false => (positions, rows, Strided::left(&all)),
        };
        (Product { matrices, m, n, k, dtype: all.dtype, runs: [a.runs, self.b.runs(m)] }, a)
    }

    /// The best few plans of one schedule, with their cycles.
    fn costed(&self, is_in_runs: bool, gpu: &Gpu) -> impl Iterator<Item = (f64, Plan)> {
        let (product, _) = self.posed(is_in_runs);
        let runs = if is_in_runs { self.a.layout.shape[0].min(self.b_indices.bounds.length) } else { 1 };
        // runs.wgsl keeps a word of its own.
        let tilings = product.tilings(&Gpu { workgroup_bytes: gpu.workgroup_bytes - 16, ..*gpu });
        let mut plans: Vec<_> = (tilings.into_iter())
            .filter(|tiling| tiling.is_thin() == (product.m <= engine::FEW_ROWS))
            .flat_map(|tiling| product.ranked(gpu, [tiling]))
            .map(|engine| {
                let passes = 1.0 + (runs - 1) as f64 / product.m.div_ceil(engine.tiling.rows) as f64;
                (passes * product.cycles(&engine, gpu), Plan { engine, is_in_runs })
            })
            .collect();
        plans.sort_by(|x, y| x.0.total_cmp(&y.0));
        plans.into_iter().take(MOST_PLANS)
    }
}

impl<B: Matrices> Job for Picked<'_, B> {
    type Plan = Plan;

    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        let mut plans: Vec<_> = self.costed(false, gpu).collect();
        if self.is_sorted && self.a_indices.is_none() && self.a.layout.shape[0] > 1 {
            plans.extend(self.costed(true, gpu));
        }
        plans.sort_by(|x, y| x.0.total_cmp(&y.0));
        plans.into_iter().map(|(_, plan)| plan).collect()
    }

    fn enqueue(&self, &Plan { engine, is_in_runs }: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        indices::check(self.a_indices.into_iter().chain([self.b_indices]), queue)?;
        let (product, a) = self.posed(is_in_runs);
        let load = |shader: &mut Shader| {
            shader.include(&PICKS).include_as(&PICKED, "a").include_as(&PICKED, "b");
            shader.flag("IS_IN_RUNS", is_in_runs).flag("A_IS_PICKED", self.a_indices.is_some());
            shader.arg("rows_of_position", self.a.layout.shape[1]);
            bind_places(shader, "a_pick", self.a_indices);
            bind_places(shader, "b_pick", Some(self.b_indices));
            a.bind(shader, "a_stored");
            self.b.bind_loader(shader, "b_stored", product.m);
        };
        let schedule = if is_in_runs { &RUNS } else { &DENSE };
        product.enqueue(&engine, gpu, queue, schedule, load, |shader| bind_finish(shader, self.output))
    }
}
