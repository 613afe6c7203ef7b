//! Plans for the `Backward` of attention_tiled.cuh.

use std::fmt;

use wootz_kernel::{AttentionGradient, Layout, Result};

use super::operands::{Division, Operands, in_vectors, write_heads};
use super::tile::{Engine, Pass, Tile, WARPS};
use crate::Gpu;
use crate::launch::{Args, Queue, Variant};
use crate::plan::{Job, Plans};

/// If `dk` and `dv` together take more registers than this, each has a launch of its own.
const MOST_SUMS: usize = 128;

#[derive(Clone, Copy)]
pub struct GradientPlan {
    dq: Tile,
    dk: Tile,
    /// If `dk`'s launch leaves it out.
    dv: Option<Tile>,
}

impl Job for &AttentionGradient {
    type Plan = GradientPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<GradientPlan> {
        let attended = &self.attended;
        let plan = |&engine: &Engine| {
            let tile = |pass| {
                // Keys read a mask down its columns, and need more blocks on a multiprocessor to hide that.
                let most = if pass != Pass::Dq && attended.mask.is_some() { 32 } else { 64 };
                Tile::new(engine, [WARPS, most], attended, pass, gpu)
            };
            match tile(Pass::DkAndDv) {
                both if both.sums() <= MOST_SUMS => GradientPlan { dq: tile(Pass::Dq), dk: both, dv: None },
                _ => GradientPlan { dq: tile(Pass::Dq), dk: tile(Pass::Dk), dv: Some(tile(Pass::Dv)) },
            }
        };
        Engine::all(attended.q.dtype, gpu).iter().map(plan).collect()
    }

    fn enqueue(self, plan: &GradientPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let ([dq, dk, dv], needs_vectors) = (&self.outputs, plan.dq.engine != Engine::Plain);
        let operands = Operands::new(&self.attended, needs_vectors, gpu, queue)?;
        let cotangent =
            if needs_vectors { in_vectors(&self.cotangent, gpu, queue)? } else { self.cotangent.clone() };
        let shape = &operands.shape;
        let column = Layout::contiguous(&[shape.batch, shape.heads(), shape.queries, 1]);
        let row_sums = self.row_sums.with_layout(Layout { offset: self.row_sums.layout.offset, ..column });

        for tile in [plan.dq, plan.dk].into_iter().chain(plan.dv) {
            let (of_keys, mut args) = (tile.pass != Pass::Dq, Args::default());
            let division = Division { of_keys, ..Division::of_queries(shape, tile.lines()) };
            let blocks = operands.write(division, &mut args, gpu, queue)?;
            let inputs = [&cotangent, &self.statistics, &row_sums].map(|view| (view, shape.group));
            let outputs = [if of_keys { (dk, 1) } else { (dq, shape.group) }, (dv, 1)];
            for (view, group) in inputs.into_iter().chain(outputs) {
                write_heads(Some(view), group, &mut args, queue);
            }
            queue.launch(&GradientVariant(tile), tile.grid(blocks), &mut args)?;
        }
        Ok(())
    }
}

impl fmt::Display for GradientPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dv {
            None => write!(f, "dq by {}, dk and dv by {}", self.dq, self.dk),
            Some(dv) => write!(f, "dq by {}, dk by {}, dv by {dv}", self.dq, self.dk),
        }
    }
}

#[derive(Hash)]
struct GradientVariant(Tile);

impl Variant for GradientVariant {
    const NAME: &'static str = "attention_gradient";
    const HEADER: &'static str = "attention_tiled.cuh";

    fn source(&self) -> String {
        let (pass, shared_bytes) = (self.0.pass, self.0.shared_bytes());
        let (of_keys, deep, wide) =
            (pass != Pass::Dq, pass != Pass::Dv, matches!(pass, Pass::DkAndDv | Pass::Dv));
        format!(
            "{}using Kernel = Backward<Engine, Operands, {of_keys}, {deep}, {wide}, {shared_bytes}>;",
            self.0.render()
        )
    }
}
