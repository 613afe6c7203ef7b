//! Plans for gradient.wgsl: a dispatch for each of the three gradients, so that none binds more than eight buffers.

use std::fmt;

use wootz_kernel::{AttentionGradient, Result};

use super::operands::{self, Side};
use super::tile::Tile;
use crate::Gpu;
use crate::plan::Job;
use crate::shader::{File, Queue, wgsl};

static GRADIENT: File = wgsl!("attention/gradient");

/// The tiles for `dq`, `dk` and `dv`.
pub struct GradientPlan([Tile; 3]);

/// The side, the number and the features of each gradient's rows in one head of keys.
fn results(gradient: &AttentionGradient) -> [(Side, usize, usize); 3] {
    let shape = gradient.attended.shape();
    [
        (Side::Queries, shape.queries * shape.group, shape.depth),
        (Side::Keys, shape.keys, shape.depth),
        (Side::Keys, shape.keys, shape.width),
    ]
}

impl Job for AttentionGradient {
    type Plan = GradientPlan;

    fn plans(&self, gpu: &Gpu) -> Vec<GradientPlan> {
        let tiles = results(self).map(|(_, rows, features)| Tile::candidates(rows, features, gpu));
        let plan = |nth: usize| GradientPlan(tiles.each_ref().map(|tiles| tiles[nth.min(tiles.len() - 1)]));
        (0..tiles.iter().map(Vec::len).fold(1, usize::max)).map(plan).collect()
    }

    fn enqueue(&self, plan: &GradientPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let shape = self.attended.shape();
        for (wanted, (side, rows, features)) in results(self).into_iter().enumerate() {
            let tile = plan.0[wanted];
            let (mut shader, tiles) = (tile.shader(&GRADIENT, features, gpu), rows.div_ceil(tile.own()));
            shader.constant("WANTED", wanted).arg("tiles", tiles);
            operands::bind(&mut shader, &self.attended);
            operands::read(&mut shader, "cotangent", &self.cotangent, Side::Queries);
            for (name, view) in [("statistics", &self.statistics), ("row_sums", &self.row_sums)] {
                operands::locate(shader.read(name, view, 1), name, view, Side::Queries);
            }
            operands::write_output(&mut shader, &self.outputs[wanted], side);
            queue.dispatch(&mut shader, shape.batch * shape.key_heads * tiles)?;
        }
        Ok(())
    }
}

impl fmt::Display for GradientPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [dq, dk, dv] = &self.0;
        write!(f, "dq by {dq}, dk by {dk}, dv by {dv}")
    }
}
