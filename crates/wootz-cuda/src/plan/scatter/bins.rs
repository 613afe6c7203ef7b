//! Plans for scatter_bins.cuh.

use std::fmt;

use wootz_kernel::{DType, Result, Scatter, ScatterOp};

use super::cost::{self, LAUNCH};
use super::operands::{element_targets, write_table};
use super::{Rule, Sizes};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::entries::{Source, SourceType};
use crate::plan::radix::{Sorting, Unsorted};
use crate::plan::render::type_name;
use crate::plan::space::NARROW_LIMIT;

const THREADS: usize = 256;
const MERGE_THREADS: usize = 64;
const WARPS: usize = THREADS / 32;
/// The entries that a block loads at once, or a multiple of that.
const BATCH: usize = 2048;
/// The shared memory for a block's bins, and that in which its warps find their collisions.
const BIN_BYTES: usize = 32 << 10;
const CLAIM_BYTES: usize = WARPS << 10;
const FEWEST_BITS: usize = 8;
const SKIPPED: usize = 1 << 31;

#[derive(Clone, Copy)]
pub struct BinsPlan {
    /// A bucket has `2^bits` bins.
    bits: usize,
    /// How many copies of them a block has: 32, for the lanes of its one warp, or at most one for each warp.
    copies: usize,
    /// What brings each bucket's entries together, if there are several buckets.
    sorting: Option<Sorting>,
}

fn bin_size(rule: Rule) -> usize {
    if rule.op == ScatterOp::Set { 4 } else { rule.dtype.widened().size() }
}

impl BinsPlan {
    pub(super) fn all(sizes: Sizes) -> impl Iterator<Item = BinsPlan> {
        let (entries, elements) = (sizes.count * sizes.width, sizes.targets * sizes.width);
        let capacity = BIN_BYTES / bin_size(sizes.rule);
        let (key_bits, most_bits) =
            (elements.next_power_of_two().ilog2() as usize, capacity.ilog2() as usize);
        let shared =
            |bits: usize, sorting| BinsPlan { bits, copies: (capacity >> bits).clamp(1, WARPS), sorting };

        let by_lane = BinsPlan { bits: FEWEST_BITS, copies: 32, sorting: None };
        let by_lane =
            (elements <= (capacity / 32).min(1 << FEWEST_BITS) && entries > BATCH).then_some(by_lane);
        let direct = (elements <= capacity).then(|| shared(key_bits.max(FEWEST_BITS), None));
        // Digits of 8 bits are the quickest, but larger buckets or wider digits may save a pass.
        let is_dense = key_bits > FEWEST_BITS && entries > BATCH && entries >= elements / 16;
        let bits = key_bits
            .saturating_sub(if key_bits <= most_bits + 10 { 8 } else { 16 })
            .clamp(FEWEST_BITS, most_bits);
        let sorted = is_dense.then(|| shared(bits, Some(Sorting::by_digits(bits..key_bits, 10))));

        // No complex number leaves all others as they are when it multiplies them.
        let has_neutral = (sizes.rule.op, sizes.rule.dtype) != (ScatterOp::Prod, DType::C64);
        let is_legal = has_neutral && entries.max(elements) < NARROW_LIMIT;
        [by_lane, direct, sorted].into_iter().flatten().filter(move |_| is_legal)
    }

    fn is_by_lane(self) -> bool {
        self.copies == 32
    }

    fn shared_bytes(self, sizes: Sizes) -> usize {
        let bins = if self.is_by_lane() { sizes.targets * sizes.width } else { 1 << self.bits };
        self.copies * bins * bin_size(sizes.rule) + if self.is_by_lane() { 0 } else { CLAIM_BYTES }
    }

    /// The entries of a piece: enough to outweigh its partial results, and no more pieces than run at once.
    fn piece(self, sizes: Sizes, gpu: &Gpu) -> usize {
        let most_resident = if self.is_by_lane() { 8 } else { 4 };
        let resident = gpu.blocks_sharing(self.shared_bytes(sizes)).clamp(1, most_resident);
        // With buckets, pieces differ in length. Shorter ones even that out.
        let pieces = gpu.sms * resident * if self.sorting.is_some() { 2 } else { 1 };
        (sizes.count * sizes.width).div_ceil(pieces).max(2 << self.bits).next_multiple_of(BATCH)
    }

    /// The constants are a multiprocessor's cycles for an entry or a bin, on an H200.
    pub(super) fn cycles(self, sizes: Sizes, gpu: &Gpu) -> f64 {
        let (entries, elements) = (sizes.count * sizes.width, sizes.targets * sizes.width);
        let (piece, bins) = (self.piece(sizes, gpu).min(entries), elements.min(1 << self.bits));
        let turns = (WARPS / self.copies) as f64;
        let [alone, among_others] =
            if self.is_by_lane() { [2.5, 0.7] } else { [1.0 + turns / 8.0, 0.8 + turns / 20.0] };
        let one_block = piece as f64 * alone + bins as f64 * 1.5;
        let written_bins = elements.max(entries / piece * bins);
        let all_blocks = cost::spread(entries, among_others, gpu) + cost::spread(written_bins, 0.7, gpu);
        self.sorting.map_or(0.0, |sorting| cost::sorting(sorting, entries, gpu))
            + LAUNCH * if piece < entries { 2.0 } else { 1.0 }
            + all_blocks.max(one_block)
    }

    pub(super) fn enqueue(
        self,
        scatter: &Scatter,
        sizes: Sizes,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (BinsPlan { bits, copies, sorting }, rule) = (self, sizes.rule);
        let (count, elements) = (sizes.count * sizes.width, sizes.targets * sizes.width);
        let mut source = element_targets(scatter, (elements - 1) | SKIPPED, queue)?;
        let starts = match sorting {
            Some(Sorting::Digits { bits, passes: 1, .. }) => Some(queue.scratch_address(4 << bits)?),
            _ => None,
        };
        if let Some(sorting) = sorting {
            let entry = source.signature.entry();
            let entries = queue.scratch_address(count * entry.size())?;
            sorting.enqueue(
                Unsorted { source, rows: 1, length: count, drops_keys: false, starts },
                entries,
                gpu,
                queue,
            )?;
            source = Source::stored(entry, entries, count);
        }

        let (piece, buckets) = (self.piece(sizes, gpu), elements.div_ceil(1 << bits));
        let pieces = count.div_ceil(piece);
        let [partials, spans] = match pieces {
            1 => [0; 2],
            _ => [
                queue.scratch_address((pieces * bin_size(rule)) << bits)?,
                queue.scratch_address(8 * buckets)?,
            ],
        };
        let mut args = Args::default();
        write_table(scatter, false, args.nested(&source.fields), gpu, queue)?;
        args.pointer(partials)
            .pointer(spans)
            .pointer(starts.unwrap_or(0))
            .narrow(count)
            .narrow(piece)
            .narrow(elements)
            .narrow(buckets);
        let bins = BinsType { rule, source: source.signature, bits };
        let grid = Grid::new(buckets + pieces - 1, if self.is_by_lane() { 32 } else { THREADS });
        let variant = FillVariant { bins: &bins, copies, is_sorted: sorting.is_some() };
        let fill_grid = Grid { shared_bytes: self.shared_bytes(sizes), ..grid };
        if pieces == 1 {
            return queue.launch(&variant, fill_grid, &mut args);
        }

        // Lanes that share a bin read less of each sector, so they do only if it is likely to have many partial
        // results, or could have very many, and only as far as the card has room.
        let bins_in_use = elements.min(1 << bits);
        let strips = (pieces / buckets / 8).max(pieces / 256).min(gpu.sms * 256 / bins_in_use);
        let strip_bits = strips.clamp(1, 32).ilog2() as usize;
        let blocks = (bins_in_use << strip_bits).div_ceil(MERGE_THREADS);
        let grid =
            Grid { layers: (16 * gpu.sms / blocks).clamp(1, buckets), ..Grid::new(blocks, MERGE_THREADS) };
        let (merge, mut merge_args) = (MergeVariant(&bins), args.clone());
        queue.prepare(&merge, grid, merge_args.wide(strip_bits))?;
        queue.launch(&variant, fill_grid, &mut args)?;
        queue.launch(&merge, grid, &mut merge_args)
    }
}

impl fmt::Display for BinsPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(sorting) = self.sorting {
            write!(f, "sorted into buckets {sorting}, then ")?;
        }
        match WARPS / self.copies {
            0 => write!(f, "bins for each thread"),
            1 => write!(f, "{} bins for each warp", 1 << self.bits),
            warps => write!(f, "{} bins for every {warps} warps", 1 << self.bits),
        }
    }
}

/// All that the code of `Bins` depends on.
#[derive(Hash)]
struct BinsType {
    rule: Rule,
    source: SourceType,
    bits: usize,
}

impl fmt::Display for BinsType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bins<{}, {}, {}, {}>", self.rule, type_name(self.rule.dtype), self.source, self.bits)
    }
}

#[derive(Hash)]
struct FillVariant<'a> {
    bins: &'a BinsType,
    copies: usize,
    is_sorted: bool,
}

impl Variant for FillVariant<'_> {
    const NAME: &'static str = "fill_bins";
    const HEADER: &'static str = "scatter_bins.cuh";

    fn source(&self) -> String {
        format!("using Kernel = FillBins<{}, {}, {}>;", self.bins, self.copies, self.is_sorted)
    }
}

#[derive(Hash)]
struct MergeVariant<'a>(&'a BinsType);

impl Variant for MergeVariant<'_> {
    const NAME: &'static str = "merge_bins";
    const HEADER: &'static str = "scatter_bins.cuh";

    fn source(&self) -> String {
        format!("using Kernel = MergeBins<{}>;", self.0)
    }
}
