//! Plans for scatter_runs.cuh.

use std::fmt;

use num_integer::gcd;
use smallvec::SmallVec;
use wootz_kernel::{DType, Result, Scatter, ScatterOp};

use super::cost::{self, LAUNCH};
use super::operands::{Updates, UpdatesType, copies_vectors, row_targets, write_table};
use super::{Rule, Sizes};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::radix::{MOST_RANKED, Sorting, Unsorted};
use crate::plan::render::type_name;

const THREADS: usize = 256;
const FAN_BITS: usize = 6;
/// Up to this many entries, each thread finds its run sooner than another launch would.
const MOST_SEARCHED: usize = 4096;
/// What a block of `ApplyByStretch` copies in one trip to memory.
const STRETCH_BYTES: usize = 14 << 10;

/// What the threads that apply the runs stand for. It prints as the end of the C++ name.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Owner {
    Target,
    Run,
    Stretch,
}

#[derive(Clone, Copy)]
pub struct RunsPlan {
    sorting: Sorting,
    owner: Owner,
}

/// The nodes of each level from 1 on. A level is worth its launch once it has four.
fn levels(sizes: Sizes) -> SmallVec<[usize; 5]> {
    let nodes = (1..).map(|level| sizes.count >> (FAN_BITS * level));
    nodes.take_while(|&nodes| nodes >= 4 && sizes.rule.op != ScatterOp::Set).collect()
}

/// The rows of a stretch, which is a multiple of 16 bytes. Zero if rows are too long for that.
fn stretch(sizes: Sizes) -> usize {
    let unit = 16 / gcd(sizes.row_bytes(), 16);
    STRETCH_BYTES / sizes.row_bytes() / unit * unit
}

impl RunsPlan {
    pub(super) fn all(scatter: &Scatter, sizes: Sizes, gpu: &Gpu) -> impl Iterator<Item = RunsPlan> {
        let (Sizes { count, targets, .. }, in_place) = (sizes, scatter.is_in_place());
        // Two passes of 9 bits beat three of 6 on an H200. The greatest key is `targets`, for a skipped position.
        let by_digits = Sorting::by_digits(0..targets.ilog2() as usize + 1, 9);
        let cycles = |sorting| cost::sorting(sorting, count, gpu);
        let sorting = if count <= MOST_RANKED && cycles(Sorting::Ranks) < cycles(by_digits) {
            Sorting::Ranks
        } else {
            by_digits
        };
        let is_sparse = count < targets / 8;
        let is_by_target = count > 2 * targets || (!in_place && sizes.row_bytes() >= 128 && !is_sparse);
        let owners = [
            (Owner::Target, is_by_target),
            (Owner::Stretch, !in_place && stretch(sizes) > 0 && copies_vectors(scatter)),
            (Owner::Run, true),
            (Owner::Target, !is_by_target && !is_sparse),
        ];
        owners
            .into_iter()
            .filter_map(move |(owner, is_offered)| is_offered.then_some(RunsPlan { sorting, owner }))
    }

    pub(super) fn cycles(self, sizes: Sizes, gpu: &Gpu) -> f64 {
        let rows = sizes.count + 2 * sizes.targets.min(sizes.count);
        // Where runs are long, a thread folds dozens of updates or nodes at each level.
        let per_level = if sizes.count > 16 * sizes.targets { 3.0 } else { 0.5 };
        cost::sorting(self.sorting, sizes.count, gpu)
            + LAUNCH * (1.0 + per_level * (1 + levels(sizes).len()) as f64)
            + cost::scattered_rows(rows, sizes.row_bytes(), gpu)
    }

    pub(super) fn enqueue(
        self,
        scatter: &Scatter,
        sizes: Sizes,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (RunsPlan { sorting, owner }, Sizes { rule, count, targets, width }) = (self, sizes);
        let (source, updates) = (row_targets(scatter, queue)?, Updates::new(scatter, sizes, queue));
        let (entry, levels) = (source.signature.entry(), levels(sizes));
        let entries = queue.scratch_address(count * entry.size())?;
        let nodes =
            queue.scratch_address(levels.iter().sum::<usize>() * width * rule.dtype.widened().size())?;
        sorting.enqueue(
            Unsorted { source, rows: 1, length: count, drops_keys: false, starts: None },
            entries,
            gpu,
            queue,
        )?;

        let mut sorted = Args::default();
        sorted.pointer(entries).wide(targets).wide(count);
        let mut starts = 0;
        if owner == Owner::Target && (count > MOST_SEARCHED || targets * updates.columns > 1 << 17) {
            starts = queue.scratch_address(4 * (targets + 1))?;
            let grid = Grid::new(targets / THREADS + 1, THREADS);
            queue.launch(&StartsVariant { key: entry.key }, grid, sorted.clone().pointer(starts))?;
        }

        let mut args = sorted;
        args.nested(&updates.fields).pointer(nodes).wide(levels.len());
        let batch = if count > 4 * targets { 4 } else { 2 };
        let runs = RunsType { rule, key: entry.key, updates: updates.signature, batch };
        let grid = |rows: usize| Grid::new((rows * updates.columns).div_ceil(THREADS), THREADS);
        for (level, &rows) in (1..).zip(&levels) {
            queue.launch(
                &FoldVariant(RunsType { batch: 8, ..runs }),
                grid(rows),
                args.clone().wide(level),
            )?;
        }
        write_table(scatter, owner == Owner::Run, &mut args, gpu, queue)?;
        let (grid, args) = match owner {
            Owner::Target => (grid(targets), args.pointer(starts)),
            Owner::Run => (grid(count), &mut args),
            Owner::Stretch => {
                (Grid::new(targets.div_ceil(stretch(sizes)), THREADS), args.wide(stretch(sizes)))
            }
        };
        queue.launch(&ApplyVariant { runs, owner }, grid, args)
    }
}

impl fmt::Display for RunsPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = format!("{:?}", self.owner).to_lowercase();
        write!(f, "sorted {}, then applied by {owner}", self.sorting)
    }
}

/// All that the code of `Runs` depends on.
#[derive(Clone, Copy, Hash)]
struct RunsType {
    rule: Rule,
    key: DType,
    updates: UpdatesType,
    batch: usize,
}

impl fmt::Display for RunsType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runs<{}, {}, {}, {}>", self.rule, type_name(self.key), self.updates, self.batch)
    }
}

#[derive(Hash)]
struct StartsVariant {
    key: DType,
}

impl Variant for StartsVariant {
    const NAME: &'static str = "find_starts";
    const HEADER: &'static str = "scatter_runs.cuh";

    fn source(&self) -> String {
        format!("using Kernel = FindStarts<{}>;", type_name(self.key))
    }
}

#[derive(Hash)]
struct FoldVariant(RunsType);

impl Variant for FoldVariant {
    const NAME: &'static str = "fold_level";
    const HEADER: &'static str = "scatter_runs.cuh";

    fn source(&self) -> String {
        format!("using Kernel = FoldLevel<{}>;", self.0)
    }
}

#[derive(Hash)]
struct ApplyVariant {
    runs: RunsType,
    owner: Owner,
}

impl Variant for ApplyVariant {
    const NAME: &'static str = "apply_runs";
    const HEADER: &'static str = "scatter_runs.cuh";

    fn source(&self) -> String {
        format!("using Kernel = ApplyBy{:?}<{}>;", self.owner, self.runs)
    }
}
