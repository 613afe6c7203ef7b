//! Plans for forward.wgsl, and for merge.wgsl where the keys are split.

use std::fmt;

use wootz_kernel::{Attention, AttentionShape, DType, Result, View};

use super::operands::{self, Side};
use super::tile::Tile;
use crate::Gpu;
use crate::plan::totals::resident_threads;
use crate::plan::{Job, quads, team};
use crate::shader::{File, Queue, Shader, wgsl};

static FORWARD: File = wgsl!("attention/forward");
static MERGE: File = wgsl!("attention/merge");

const MERGE_THREADS: usize = 128;
/// A second dispatch takes about as long as this many tiles of keys.
const SPLIT_TILES: usize = 2;
/// More tiles of keys for one workgroup than this are not offered in its place.
const MOST_TILES: usize = 1024;

pub struct AttentionPlan {
    tile: Tile,
    splits: usize,
    /// In each split: whole tiles.
    split_keys: usize,
}

fn query_tiles(shape: &AttentionShape, tile: Tile) -> usize {
    (shape.queries * shape.group).div_ceil(tile.own())
}

/// The keys split until the adapter is busy, if that pays, and the keys left whole.
fn plans_with(shape: &AttentionShape, tile: Tile, gpu: &Gpu) -> Vec<AttentionPlan> {
    let reach = shape.keys.min(shape.band.behind + shape.band.ahead + shape.queries.min(tile.own()));
    let key_tiles = reach.div_ceil(tile.others());
    let plan = |splits: usize| {
        let each = key_tiles.div_ceil(splits);
        AttentionPlan { tile, splits: key_tiles.div_ceil(each), split_keys: each * tile.others() }
    };
    // Registers and workgroup memory leave room for about a quarter of the usual threads.
    let threads = shape.batch * shape.key_heads * query_tiles(shape, tile) * tile.threads();
    let spare = resident_threads(gpu) / 4 / threads;
    if spare < 2 || key_tiles <= SPLIT_TILES {
        vec![plan(1)]
    } else if key_tiles > MOST_TILES {
        vec![plan(spare)]
    } else {
        vec![plan(spare), plan(1)]
    }
}

impl Job for Attention {
    type Plan = AttentionPlan;

    fn plans(&self, gpu: &Gpu) -> Vec<AttentionPlan> {
        let shape = self.attended.shape();
        let tiles = Tile::candidates(shape.queries * shape.group, shape.width, gpu);
        tiles.into_iter().flat_map(|tile| plans_with(&shape, tile, gpu)).collect()
    }

    fn enqueue(&self, plan: &AttentionPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let shape = self.attended.shape();
        let attend = |queue: &mut dyn Queue, outputs: &[View]| {
            let (mut shader, tiles) =
                (plan.tile.shader(&FORWARD, shape.width, gpu), query_tiles(&shape, plan.tile));
            shader.arg("tiles", tiles).arg("splits", plan.splits).arg("split_keys", plan.split_keys);
            operands::bind(&mut shader, &self.attended);
            operands::write_output(&mut shader, &outputs[0], Side::Queries);
            if let Some(statistics) = outputs.get(1) {
                operands::locate(&mut shader, "statistics", statistics, Side::Queries);
            }
            write_statistics(&mut shader, outputs.get(1), "statistics_start(row)");
            queue.dispatch(&mut shader, shape.batch * shape.key_heads * plan.splits * tiles)
        };
        if plan.splits == 1 {
            return attend(queue, &self.outputs);
        }

        // Each view is of the first split, and the other splits of a row follow it.
        let mut scratch = |last: usize| -> Result<View> {
            let all =
                queue.scratch(DType::F32, &[shape.batch, shape.heads(), shape.queries, plan.splits, last])?;
            Ok(all.with_layout(all.layout.select([0, 1, 2, 4])))
        };
        let partials = [scratch(shape.width)?, scratch(2)?];
        attend(queue, &partials)?;

        let jobs = shape.batch * shape.heads() * shape.queries * shape.width.div_ceil(4);
        let team = plan.splits.div_ceil(4).next_power_of_two().min(32);
        let mut shader = Shader::new(&MERGE, MERGE_THREADS);
        shader.arg("jobs", jobs).arg("splits", plan.splits).read("partial_statistics", &partials[1], 1);
        team::bind(&mut shader, team, gpu);
        quads::read(&mut shader, "partial", &partials[0]);
        quads::write(&mut shader, "output", &self.outputs[0]);
        quads::locate(&mut shader, "output", &self.outputs[0]);
        write_statistics(&mut shader, self.outputs.get(1), "i32(2u * row)");
        queue.dispatch(&mut shader, jobs.div_ceil(MERGE_THREADS / team))
    }
}

/// Defines `write_statistics`, which does nothing if they are not wanted. `start` is the offset of the pair of `row`.
fn write_statistics(shader: &mut Shader, statistics: Option<&View>, start: &str) {
    let body = statistics.map_or(String::new(), |statistics| {
        shader.write("statistics", statistics, 1);
        format!("let at = {start} + shift; statistics_store(at, maximum); statistics_store(at + 1, total);")
    });
    shader.declare(format_args!(
        "fn write_statistics(row: u32, shift: i32, maximum: f32, total: f32) {{ {body} }}"
    ));
}

impl fmt::Display for AttentionPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.tile)?;
        if self.splits > 1 { write!(f, ", with the keys split {} ways", self.splits) } else { Ok(()) }
    }
}
