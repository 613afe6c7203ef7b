//! Gathered products of matrices that are not packed.

use wootz_kernel::{GatheredMatmul, Result};

use super::{Matrices, Picked, Plan, list};
use crate::Gpu;
use crate::plan::Job;
use crate::plan::engine::{Runs, Strided};
use crate::shader::{Queue, Shader};

impl Matrices for Strided {
    fn runs(&self, _: usize) -> Runs {
        self.runs
    }

    fn bind_loader(&self, shader: &mut Shader, name: &'static str, _: usize) {
        self.bind(shader, name);
    }
}

fn picked(
    GatheredMatmul { factors, a_indices, b_indices, is_sorted }: &GatheredMatmul,
) -> Picked<'_, Strided> {
    Picked {
        a: &factors.a,
        a_indices: a_indices.as_ref(),
        b: Strided::columns(&list(&factors.b, b_indices, b_indices.step)),
        b_indices,
        is_sorted: *is_sorted,
        output: &factors.output,
    }
}

impl Job for GatheredMatmul {
    type Plan = Plan;

    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        picked(self).plans(gpu)
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        picked(self).enqueue(plan, gpu, queue)
    }
}
