//! Plans for sorting, by bitonic.cuh, ranks.cuh or radix.cuh. All of them sort in full, whatever the pivot.

use std::fmt;

use wootz_kernel::{Result, Sort};

use super::entries::{Source, SourceType};
use super::radix::{MOST_RANKED, Sorting, Unsorted};
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

/// The elements that a thread of the network holds, and the bytes of them that a block may hold.
const ITEMS: usize = 8;
const NETWORK_BYTES: usize = 32 << 10;
/// One warp's share of a network. Rows up to this length are offered no other method.
const SHORT: usize = 32 * ITEMS;

#[derive(Clone, Copy)]
pub enum SortPlan {
    Network,
    Entries(Sorting),
}

/// The number of rows, and their length.
fn extents(sort: &Sort) -> [usize; 2] {
    let (&length, outer) = sort.input.layout.shape.split_last().expect("a sort has an axis");
    [outer.iter().product(), length]
}

/// The size of a `Ranked`.
fn ranked_bytes(sort: &Sort) -> usize {
    (2 * sort.input.dtype.size()).max(4)
}

impl Job for &Sort {
    type Plan = SortPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<SortPlan> {
        let [rows, length] = extents(self);
        // Counting is quadratic, but spreads a single row over the whole card. Beyond the network, its rival takes
        // several launches.
        let fits_network = length <= NETWORK_BYTES / ranked_bytes(self).max(8);
        let most_entries = gpu.sms * if fits_network { 32 } else { 128 };
        let is_few = length <= MOST_RANKED && rows * length <= most_entries;
        let plans = [
            (SortPlan::Entries(Sorting::Ranks), is_few && length > SHORT),
            (SortPlan::Network, fits_network),
            (SortPlan::Entries(Sorting::by_digits(0..8 * self.input.dtype.size(), 8)), length > 4 * SHORT),
        ];
        plans.into_iter().filter_map(|(plan, is_offered)| is_offered.then_some(plan)).collect()
    }

    fn enqueue(self, plan: &SortPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let ([rows, length], output) = (extents(self), queue.start_of(&self.output));
        let source = Source::lines(&self.input, self.gives_places, queue);
        if let SortPlan::Entries(sorting) = plan {
            return sorting.enqueue(
                Unsorted { source, rows, length, drops_keys: self.gives_places, starts: None },
                output,
                gpu,
                queue,
            );
        }
        let (team, mut args) = (length.div_ceil(ITEMS).next_power_of_two(), Args::default());
        args.nested(&source.fields).pointer(output).wide(rows).narrow(length).narrow(team.ilog2() as usize);
        let threads = team.max(128);
        let shared_bytes = threads * ITEMS * ranked_bytes(self);
        let grid = Grid { shared_bytes, ..Grid::new(rows.div_ceil(threads / team), threads) };
        queue.launch(&NetworkVariant(source.signature), grid, &mut args)
    }
}

impl fmt::Display for SortPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network => write!(f, "by a bitonic network"),
            Self::Entries(sorting) => sorting.fmt(f),
        }
    }
}

#[derive(Hash)]
struct NetworkVariant(SourceType);

impl Variant for NetworkVariant {
    const NAME: &'static str = "bitonic";
    const HEADER: &'static str = "bitonic.cuh";

    fn source(&self) -> String {
        format!("using Kernel = Bitonic<{}>;", self.0)
    }
}
