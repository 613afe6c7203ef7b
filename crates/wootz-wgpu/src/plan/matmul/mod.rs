//! The dense product: the engine with strided loaders.

mod scalars;

use std::fmt;

use wootz_kernel::{Addend, Matmul, Result};

use super::Job;
use super::engine::{self, DENSE, FEW_ROWS, Product, Strided};
use super::space::Space;
use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

static FINISH: File = wgsl!("matmul/finish");
static ADDEND: File = wgsl!("matmul/addend");

pub enum Plan {
    Engine(engine::Plan),
    /// For integers and complex numbers, with this many threads to an element.
    Scalars(usize),
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Plan::Engine(plan) => plan.fmt(f),
            Plan::Scalars(team) => write!(f, "each element by {team} threads"),
        }
    }
}

/// A product as the engine sees it. That depends on `a` and `b` alone, as the order of a sum must.
struct Posed {
    product: Product,
    loaders: [Strided; 2],
    /// Whether it is `bᵀ × aᵀ`, so that a few columns are a few rows.
    is_transposed: bool,
}

impl Posed {
    fn new(matmul: &Matmul) -> Posed {
        let (mut a, mut b, [mut m, mut n, k]) = (matmul.a.clone(), matmul.b.clone(), matmul.sizes());
        let (mut matrices, rank) = (matmul.batch().iter().product::<usize>(), matmul.batch().len());
        // Matrices that share `b` are one taller matrix, if their rows are evenly spaced.
        if b.layout.axes().take(rank).all(|(length, stride)| length == 1 || stride == 0)
            && let Some(rows) = a.layout.reshape(&[matrices * m, k])
        {
            (a.layout, b.layout) = (rows, b.layout.select([rank, rank + 1]));
            (matrices, m) = (1, matrices * m);
        }
        let is_transposed = n <= FEW_ROWS && n < m;
        if is_transposed {
            (a, b, m, n) = (Strided::transposed(&b), Strided::transposed(&a), n, m);
        }
        let loaders = [Strided::left(&a), Strided::columns(&b)];
        let product = Product { matrices, m, n, k, dtype: a.dtype, runs: [loaders[0].runs, loaders[1].runs] };
        Posed { product, loaders, is_transposed }
    }

    fn bind_finish(&self, shader: &mut Shader, matmul: &Matmul) {
        let Product { m, n, .. } = self.product;
        let [row_step, column_step] = if self.is_transposed { [1, m] } else { [n, 1] };
        shader.include(&FINISH).arg("row_step", row_step).arg("column_step", column_step);
        shader.arg("alpha", matmul.alpha as f32);
        engine::bind_emit(shader, &matmul.epilogue, &matmul.outputs, column_step == 1 && n % 4 == 0);
        let Some(Addend { c, beta }) = &matmul.addend else {
            shader.declare(format_args!(
                "fn with_addend(sums: vec4<f32>, position: u32) -> vec4<f32> {{ return sums; }}"
            ));
            return;
        };
        shader.include(&ADDEND).read("c", c, 1).arg("beta", *beta as f32);
        shader.flag("IS_TRANSPOSED", self.is_transposed);
        shader.arg("c_column_stride", c.layout.strides[c.layout.rank() - 1]);
        Space::new([c.layout.clone()]).bind(shader, ["c"]);
    }
}

impl Job for Matmul {
    type Plan = Plan;

    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        if !self.a.dtype.is_float() {
            return vec![Plan::Scalars(scalars::team(self))];
        }
        Posed::new(self).product.plans(gpu).into_iter().map(Plan::Engine).collect()
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let plan = match plan {
            Plan::Engine(plan) => plan,
            Plan::Scalars(team) => return scalars::enqueue(self, *team, gpu, queue),
        };
        let posed = Posed::new(self);
        let load = |shader: &mut Shader| {
            posed.loaders[0].bind(shader, "a");
            posed.loaders[1].bind(shader, "b");
        };
        posed.product.enqueue(plan, gpu, queue, &DENSE, load, |shader| posed.bind_finish(shader, self))
    }
}
