//! Launches of radix.cuh and ranks.cuh, which sorts and scatters share.

use std::fmt;
use std::ops::Range;

use super::entries::{Source, SourceType};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use wootz_kernel::Result;

/// The longest row of `CountRanks`.
pub const MOST_RANKED: usize = 32 * RANKING_THREADS;
const RANKING_THREADS: usize = 512;
/// Above this many entries in all, large tiles fill an H200.
const MOST_IN_SMALL_TILES: usize = 1 << 19;
/// Up to this many tiles in a row, each adds up their counts for itself sooner than another launch would.
const MOST_UNSCANNED: usize = 32;

/// How rows of entries are sorted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sorting {
    /// In one launch, by counting the entries before each.
    Ranks,
    /// By `passes` digits of `bits`, the lowest of which starts at bit `shift` of the key.
    Digits { shift: usize, bits: usize, passes: usize },
}

/// Rows to sort.
pub struct Unsorted {
    pub source: Source,
    pub rows: usize,
    pub length: usize,
    /// Whether the result keeps only each entry's payload.
    pub drops_keys: bool,
    /// Where a single pass over a single row writes the place at which each digit starts.
    pub starts: Option<u64>,
}

impl Sorting {
    /// By the fewest digits that cover some bits of the keys.
    pub fn by_digits(key_bits: Range<usize>, widest: usize) -> Sorting {
        let passes = key_bits.len().div_ceil(widest);
        Sorting::Digits { shift: key_bits.start, bits: key_bits.len().div_ceil(passes).max(8), passes }
    }

    /// Writes the sorted rows at `output`, once it has all its scratch memory.
    pub fn enqueue(self, unsorted: Unsorted, output: u64, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let Unsorted { mut source, rows, length, drops_keys, starts } = unsorted;
        let Sorting::Digits { shift, bits, passes } = self else {
            // Every block reads its whole row, so there are no more of them than run at once.
            let spacing = length.div_ceil((2 * gpu.sms / rows).clamp(1, RANKING_THREADS)).max(16);
            let (blocks, mut args) = (length.div_ceil(spacing), Args::default());
            args.nested(&source.fields).pointer(output).divisor(blocks).narrow(length).narrow(spacing);
            let variant = RanksVariant { source: source.signature, drops_keys };
            return queue.launch(&variant, Grid::new(rows * blocks, RANKING_THREADS), &mut args);
        };

        let entry = source.signature.entry();
        let pass = PassType::new(bits, entry.size(), rows * length);
        let tiles = length.div_ceil(pass.threads * pass.items);
        let counts = queue.scratch_address((4 * rows * tiles) << bits)?;
        let totals = if tiles > MOST_UNSCANNED { queue.scratch_address((4 * rows) << bits)? } else { 0 };
        // Passes write to these in turn. The last writes to the output, which is the first if it can hold entries.
        let mut turns = [output; 2];
        for (turn, is_needed) in turns.iter_mut().zip([drops_keys && passes > 2, passes > 1]) {
            if is_needed {
                *turn = queue.scratch_address(rows * length * entry.size())?;
            }
        }

        let counting = Grid::new(rows * tiles, pass.threads);
        let shared_bytes = (pass.threads * pass.items * entry.size()).max((pass.threads / 32 * 2) << bits);
        let moving = Grid { shared_bytes, ..counting };
        for (done, left) in (0..passes).rev().enumerate() {
            let to = if left == 0 { output } else { turns[left % 2] };
            let mut args = Args::default();
            args.divisor(tiles).pointer(counts).pointer(totals).narrow(length).narrow(shift + done * bits);
            let mut scanning = args.clone();
            args.nested(&source.fields);
            queue.launch(&CountVariant { pass, source: &source.signature }, counting, &mut args)?;
            if tiles > MOST_UNSCANNED {
                queue.launch(&ScanVariant { pass }, Grid::new((rows << bits) / 8, 1024), &mut scanning)?;
            }
            let variant =
                MoveVariant { pass, source: &source.signature, drops_keys: drops_keys && left == 0 };
            queue.launch(&variant, moving, args.pointer(to).pointer(starts.unwrap_or(0)))?;
            source = Source::stored(entry, to, length);
        }
        Ok(())
    }
}

impl fmt::Display for Sorting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ranks => write!(f, "by counting ranks"),
            Self::Digits { bits, passes: 1, .. } => write!(f, "by a digit of {bits} bits"),
            Self::Digits { bits, passes, .. } => write!(f, "by {passes} digits of {bits} bits"),
        }
    }
}

/// A `Pass`.
#[derive(Clone, Copy, Hash)]
struct PassType {
    bits: usize,
    threads: usize,
    items: usize,
}

impl PassType {
    /// A large tile fills the 48 KB of shared memory that any kernel may have, or else the registers.
    fn new(bits: usize, entry_bytes: usize, entries: usize) -> PassType {
        if entries <= MOST_IN_SMALL_TILES {
            return PassType { bits, threads: 256, items: 4 };
        }
        PassType { bits, threads: 512, items: (((47 << 10) - (4 << bits)) / (512 * entry_bytes)).min(12) }
    }
}

impl fmt::Display for PassType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pass<{}, {}, {}>", self.bits, self.threads, self.items)
    }
}

fn output_type(source: &SourceType, drops_keys: bool) -> String {
    if drops_keys { "u32".into() } else { source.entry().to_string() }
}

#[derive(Hash)]
struct CountVariant<'a> {
    pass: PassType,
    source: &'a SourceType,
}

impl Variant for CountVariant<'_> {
    const NAME: &'static str = "count_digits";
    const HEADER: &'static str = "radix.cuh";

    fn source(&self) -> String {
        format!("using Kernel = CountDigits<{}, {}>;", self.pass, self.source)
    }
}

#[derive(Hash)]
struct ScanVariant {
    pass: PassType,
}

impl Variant for ScanVariant {
    const NAME: &'static str = "scan_counts";
    const HEADER: &'static str = "radix.cuh";

    fn source(&self) -> String {
        format!("using Kernel = ScanCounts<{}>;", self.pass)
    }
}

#[derive(Hash)]
struct MoveVariant<'a> {
    pass: PassType,
    source: &'a SourceType,
    drops_keys: bool,
}

impl Variant for MoveVariant<'_> {
    const NAME: &'static str = "move_entries";
    const HEADER: &'static str = "radix.cuh";

    fn source(&self) -> String {
        let Self { pass, source, drops_keys } = *self;
        format!("using Kernel = MoveEntries<{pass}, {source}, {}>;", output_type(source, drops_keys))
    }
}

#[derive(Hash)]
struct RanksVariant {
    source: SourceType,
    drops_keys: bool,
}

impl Variant for RanksVariant {
    const NAME: &'static str = "count_ranks";
    const HEADER: &'static str = "ranks.cuh";

    fn source(&self) -> String {
        format!("using Kernel = CountRanks<{}, {}>;", self.source, output_type(&self.source, self.drops_keys))
    }
}
