//! Plans for attention itself: the `Forward` of attention_tiled.cuh with attention_merge.cuh, or Hopper's own kernel.

use std::fmt;

use wootz_kernel::{Attention, AttentionShape, DType, Layout, Result, View};

use super::hopper::Pipelined;
use super::operands::{Division, Operands, write_heads};
use super::tile::{Engine, Pass, Tile, WARPS};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::render::type_name;
use crate::plan::team::Team;
use crate::plan::{Job, Plans};

/// Up to this many queries of a group, as in decoding, each warp is a block of its own.
const FEW_LINES: usize = 16;
/// With more queries than those, a split has at least this many keys.
const LEAST_SPLIT: usize = 256;
/// Storing and merging their parts then takes an H200 as long as the tensor cores need for this many keys.
const MERGE_IN_KEYS: usize = 2048;

#[derive(Clone, Copy)]
pub enum ForwardPlan {
    Pipelined(Pipelined),
    Whole(Tile),
    Split(Tile, Splits),
}

/// Each tile's band in `count` parts of `keys` keys.
#[derive(Clone, Copy)]
pub struct Splits {
    count: usize,
    keys: usize,
}

impl Splits {
    /// The splits that fill the card, if the tiles leave half of it idle.
    ///
    /// With few queries even a single one is merged, so that a growing cache needs no further kernel.
    fn new(tile: Tile, shape: &AttentionShape, gpu: &Gpu) -> Option<Splits> {
        let has_few_lines = tile.lines() == FEW_LINES;
        let wanted =
            gpu.sms * tile.resident / Division::of_queries(shape, tile.lines()).order(shape, gpu).size();
        let reach = shape.keys.min(shape.band.behind + shape.band.ahead + shape.queries.min(tile.lines()));
        let keys = reach.div_ceil(wanted.max(1)).next_multiple_of(tile.n);
        let keys = if has_few_lines { keys } else { keys.max(LEAST_SPLIT) };
        let count = reach.div_ceil(keys);
        (wanted > 1 && (has_few_lines || count > 1)).then_some(Splits { count, keys })
    }

    fn pay(self, tile: Tile) -> bool {
        let saved_keys = (self.count - 1) * self.keys;
        tile.lines() == FEW_LINES || tile.engine == Engine::Plain || saved_keys >= MERGE_IN_KEYS
    }
}

impl Job for &Attention {
    type Plan = ForwardPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<ForwardPlan> {
        let (attended, shape, mut plans) = (&self.attended, self.attended.shape(), Plans::new());
        let has_few_lines = shape.queries * shape.group <= FEW_LINES;
        let engines = Engine::all(attended.q.dtype, gpu).iter();
        for &engine in engines.filter(|&&engine| !has_few_lines || engine != Engine::Wgmma) {
            let size = if has_few_lines { [1, 32] } else { [WARPS, 64] };
            let tile = Tile::new(engine, size, attended, Pass::Forward, gpu);
            plans.push(ForwardPlan::Whole(tile));
            if let Some(splits) = Splits::new(tile, &shape, gpu) {
                plans.insert(plans.len() - usize::from(splits.pay(tile)), ForwardPlan::Split(tile, splits));
            }
        }
        if let Some(pipelined) = Pipelined::new(attended, gpu) {
            let place = if Pipelined::pays(&shape, gpu) { 0 } else { plans.len() };
            plans.insert(place, ForwardPlan::Pipelined(pipelined));
        }
        plans
    }

    fn enqueue(self, plan: &ForwardPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (tile, splits) = match *plan {
            ForwardPlan::Pipelined(pipelined) => return pipelined.enqueue(self, gpu, queue),
            ForwardPlan::Whole(tile) => (tile, None),
            ForwardPlan::Split(tile, splits) => (tile, Some(splits)),
        };
        let operands = Operands::new(&self.attended, tile.engine != Engine::Plain, gpu, queue)?;
        let Some(splits) = splits else {
            let whole = Splits { count: 1, keys: operands.shape.keys };
            return attend(tile, &operands, whole, &self.outputs, gpu, queue);
        };
        let (shape, dtype) = (operands.shape, self.attended.q.dtype.widened());
        let mut partial = |features| {
            let layout =
                Layout::contiguous(&[splits.count * shape.batch, shape.heads(), shape.queries, features]);
            queue.scratch(layout.size() * dtype.size()).map(|buffer| View { buffer, dtype, layout })
        };
        let partials = [partial(shape.width)?, partial(2)?];
        attend(tile, &operands, splits, &partials, gpu, queue)?;
        merge(&partials, splits.count, &self.outputs, queue)
    }
}

fn attend(
    tile: Tile,
    operands: &Operands,
    splits: Splits,
    outputs: &[View],
    gpu: &Gpu,
    queue: &mut dyn Queue,
) -> Result<()> {
    let (shape, mut args) = (&operands.shape, Args::default());
    let division = Division { splits: splits.count, ..Division::of_queries(shape, tile.lines()) };
    let blocks = operands.write(division, &mut args, gpu, queue)?;
    for output in 0..2 {
        write_heads(outputs.get(output), shape.group, &mut args, queue);
    }
    args.narrow(shape.batch).narrow(splits.keys);
    queue.launch(&ForwardVariant { tile, result: outputs[0].dtype }, tile.grid(blocks), &mut args)
}

fn merge(partials: &[View; 2], splits: usize, outputs: &[View], queue: &mut dyn Queue) -> Result<()> {
    const THREADS: usize = 256;
    /// The splits that a thread loads at once.
    const AHEAD: usize = 8;
    let (Layout { shape, strides, .. }, mut args) = (&outputs[0].layout, Args::default());
    for view in partials.iter().map(Some).chain([outputs.first(), outputs.get(1)]) {
        args.pointer(view.map_or(0, |view| queue.start_of(view)));
    }
    for &length in shape.iter() {
        args.divisor(length);
    }
    for &stride in strides {
        args.index(stride, true);
    }
    let size = splits.div_ceil(AHEAD).next_power_of_two().min(32);
    let team = Team { size, spacing: THREADS / size };
    team.write(&mut args);
    args.narrow(shape.size()).narrow(shape.size() / shape[3]).narrow(splits);
    queue.launch(
        &MergeVariant(outputs[0].dtype),
        Grid::new(team.blocks(shape.size(), THREADS), THREADS),
        &mut args,
    )
}

impl fmt::Display for ForwardPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pipelined(pipelined) => pipelined.fmt(f),
            Self::Whole(tile) => tile.fmt(f),
            Self::Split(tile, splits) => write!(f, "{tile}, keys in {} splits", splits.count),
        }
    }
}

#[derive(Hash)]
struct ForwardVariant {
    tile: Tile,
    result: DType,
}

impl Variant for ForwardVariant {
    const NAME: &'static str = "attention";
    const HEADER: &'static str = "attention_tiled.cuh";

    fn source(&self) -> String {
        let (result, shared_bytes) = (type_name(self.result), self.tile.shared_bytes());
        format!("{}using Kernel = Forward<Engine, Operands, {result}, {shared_bytes}>;", self.tile.render())
    }
}

#[derive(Hash)]
struct MergeVariant(DType);

impl Variant for MergeVariant {
    const NAME: &'static str = "attention_merge";
    const HEADER: &'static str = "attention_merge.cuh";

    fn source(&self) -> String {
        format!("using Kernel = MergeSplits<{}>;", type_name(self.0))
    }
}
