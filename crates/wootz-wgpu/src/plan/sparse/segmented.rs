//! Products over parts of k. See sparse/segments.wgsl.

use wootz_kernel::{Factors, Result, SegmentedMatmul};

use super::{bind_finish, bind_places};
use crate::Gpu;
use crate::plan::engine::{Plan, Product, Strided};
use crate::plan::{Job, indices};
use crate::shader::{File, Queue, Shader, wgsl};

static SEGMENTS: File = wgsl!("sparse/segments");

fn posed(Factors { a, b, .. }: &Factors) -> (Product, [Strided; 2]) {
    let loaders = [Strided::left(a), Strided::columns(b)];
    (Product::of(a, b.layout.shape[b.layout.rank() - 1], loaders[0].runs, loaders[1].runs), loaders)
}

impl Job for SegmentedMatmul {
    type Plan = Plan;

    /// Segments usually share k out among them.
    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        let (product, _) = posed(&self.factors);
        Product { k: product.k.div_ceil(product.matrices), ..product }.plans(gpu)
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let ends = self.indices();
        indices::check(&ends, queue)?;
        let (product, [a, b]) = posed(&self.factors);
        let load = |shader: &mut Shader| {
            bind_places(shader, "start", Some(&ends[0]));
            bind_places(shader, "end", Some(&ends[1]));
            a.bind(shader, "a");
            b.bind(shader, "b");
        };
        product.enqueue(plan, gpu, queue, &SEGMENTS, load, |shader| bind_finish(shader, &self.factors.output))
    }
}
