//! Plans for scatter_search.cuh.

use std::fmt;

use wootz_kernel::{Result, Scatter};

use super::cost::{self, LAUNCH};
use super::operands::{Updates, UpdatesType, row_targets, write_table};
use super::{Rule, Sizes};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::entries::SourceType;

/// If all of them have one target, one block folds them. More would take it longer than a sort.
const MOST_POSITIONS: usize = 4096;
/// The most positions that a warp searches, and the fewest that make another warp worth having.
const SEGMENT: usize = 512;
const SHORT_SEGMENT: usize = 128;
/// The most targets that share a search, and the warps of a multiprocessor that then run at once.
const GROUP: usize = 4;
const RESIDENT_WARPS: usize = 16;
/// A multiprocessor's cycles to search one position, and to start and end a warp, on an H200.
const PER_POSITION: f64 = 0.17;
const PER_WARP: f64 = 60.0;

#[derive(Clone, Copy)]
pub struct SearchPlan {
    warps: usize,
    /// Whether there are blocks for every target, which copy as they go, or else for every position.
    is_by_target: bool,
}

/// The blocks that share a row, if it is aligned.
fn blocks_per_row(sizes: Sizes) -> usize {
    sizes.row_bytes().div_ceil(32 * 16)
}

impl SearchPlan {
    pub(super) fn new(sizes: Sizes, in_place: bool, gpu: &Gpu) -> Option<SearchPlan> {
        let Sizes { count, targets, .. } = sizes;
        // Idle blocks are cheaper than a launch for the copy, as long as all run at once.
        let is_by_target = targets <= count
            || (!in_place && (targets * blocks_per_row(sizes)).saturating_mul(count) <= 1 << 21);
        // While the card has room for them, more warps are done sooner.
        let room = gpu.sms * RESIDENT_WARPS / (targets.min(count) * blocks_per_row(sizes));
        let fewest = count.div_ceil(SEGMENT).next_power_of_two();
        let most = count.div_ceil(SHORT_SEGMENT).next_power_of_two().min(MOST_POSITIONS / SEGMENT);
        let warps = fewest.max(most.min(1 << room.max(1).ilog2()));
        (count <= MOST_POSITIONS).then_some(SearchPlan { warps, is_by_target })
    }

    pub(super) fn cycles(self, sizes: Sizes, gpu: &Gpu) -> f64 {
        let rows = sizes.targets.min(sizes.count);
        let block = sizes.count as f64 * PER_POSITION + self.warps as f64 * PER_WARP;
        // With few targets, each warp folds many updates, eight to a trip to memory.
        let trips = (sizes.count / rows / self.warps / 8) as f64;
        LAUNCH * (1.0 + 0.15 * trips)
            + cost::spread(rows * blocks_per_row(sizes), block, gpu)
            + cost::scattered_rows(sizes.count + 2 * rows, sizes.row_bytes(), gpu)
    }

    pub(super) fn enqueue(
        self,
        scatter: &Scatter,
        sizes: Sizes,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (SearchPlan { warps, is_by_target }, Sizes { rule, count, .. }) = (self, sizes);
        let (targets, updates) = (row_targets(scatter, queue)?, Updates::new(scatter, sizes, queue));
        let (per_row, mut args) = (updates.columns.div_ceil(32), Args::default());
        write_table(
            scatter,
            !is_by_target,
            args.nested(&targets.fields).nested(&updates.fields),
            gpu,
            queue,
        )?;
        args.divisor(per_row)
            .narrow(count)
            .narrow(count.div_ceil(32 * warps) * 32)
            .narrow(is_by_target.into());
        let is_crowded = sizes.targets * per_row * warps > gpu.sms * RESIDENT_WARPS;
        let group = if is_by_target && is_crowded { warps.min(GROUP) } else { 1 };
        let (owners, checkers) =
            (if is_by_target { sizes.targets.div_ceil(group) } else { count }, count.div_ceil(32 * warps));
        let longest = if count <= warps * SHORT_SEGMENT { SHORT_SEGMENT } else { SEGMENT };
        let variant = SearchVariant {
            rule,
            targets: targets.signature,
            updates: updates.signature,
            warps,
            longest,
            group,
        };
        queue.launch(&variant, Grid::new(owners * per_row + checkers, 32 * warps), &mut args)
    }
}

impl fmt::Display for SearchPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = if self.is_by_target { "target" } else { "position" };
        write!(f, "{} threads search the indices for each {owner}", 32 * self.warps)
    }
}

#[derive(Hash)]
struct SearchVariant {
    rule: Rule,
    targets: SourceType,
    updates: UpdatesType,
    warps: usize,
    longest: usize,
    group: usize,
}

impl Variant for SearchVariant {
    const NAME: &'static str = "scatter_search";
    const HEADER: &'static str = "scatter_search.cuh";

    fn source(&self) -> String {
        let Self { rule, targets, updates, warps, longest, group } = self;
        format!("using Kernel = Search<{rule}, {targets}, {updates}, {warps}, {longest}, {group}>;")
    }
}
