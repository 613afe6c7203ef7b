//! How a scatter is cut up. The order of a rounded sum follows from sizes and from the indices' values alone.

use std::ops::Range;

use wootz_kernel::{Error, Result, Scatter, ScatterOp};

use crate::expr::BLOCK;

/// The most columns that are updated together. A wider row is a bucket of its own, and is cut into strips.
pub const STRIP: usize = 4 * BLOCK;
/// The most elements in a bucket, which should stay in the second-level cache.
const BUCKET: usize = 1 << 16;
/// If there is more than one bucket, there should be this many, so that every thread gets several.
const BUCKETS: usize = 256;
/// A bucket is crowded if it gets more than one in this many updates.
const PARTS: usize = 64;
/// The most elements of an output that is one bucket, if it gets enough updates to be crowded.
const CROWDED_OUTPUT: usize = 1 << 18;
/// The work of a part for each element of its bins, at least, which repays clearing and merging them.
const WORK_PER_BIN: usize = 16;
/// The threads that sort and apply scalars as quickly as one applies them unsorted. Measured on AMD Zen 5.
const SORTING_THREADS: usize = 4;
/// The least work that is worth a task, in elements. A position counts as [`POSITION`] more.
const LEAST_WORK: usize = 1 << 18;
const POSITION: usize = 8;

/// The buckets of a scatter, and the form of its entries.
///
/// A *bucket* is a range of target rows. An *entry* is an update as an integer: its row, above its payload.
#[derive(Clone, Copy)]
pub struct Grouping {
    /// The rows of the output.
    pub height: usize,
    /// A bucket has 2 to the power of this many rows.
    pub span_bits: u32,
    /// The low bits of an entry.
    pub payload_bits: u32,
    /// Whether a payload is the update itself, which saves reading it out of order. If not, it is its position.
    pub carries_values: bool,
    /// The most updates of one bucket that a task takes.
    pub part: usize,
}

/// The bits that hold any number below `count`.
fn bits_below(count: usize) -> u32 {
    count.next_power_of_two().ilog2()
}

impl Grouping {
    /// For `count` positions. If `widens`, a task must hold the `float32` sums of a bucket.
    pub fn new(scatter: &Scatter, count: usize, widens: bool, threads: usize) -> Result<Grouping> {
        let [height, width] = scatter.extents();
        let (strip, is_scalar) = (width.min(STRIP), width == 1);
        let updates_worth = |work: usize| work / (strip + POSITION);
        let part_for = |rows: usize| updates_worth(LEAST_WORK.max(WORK_PER_BIN * rows * strip));
        // Threads may only decide what changes no bit.
        let is_exact =
            !matches!(scatter.op, ScatterOp::Sum | ScatterOp::Prod) || scatter.output.dtype.is_integer();
        let is_alone =
            is_exact && (threads == 1 || (is_scalar && threads < SORTING_THREADS && height > BUCKET));
        let is_in_order = !widens && width <= STRIP && (is_alone || count <= updates_worth(LEAST_WORK));
        let is_crowded = height * width <= CROWDED_OUTPUT && count >= 2 * part_for(height);
        let span_bits = if width > STRIP {
            0
        } else if is_in_order || is_crowded || height * width <= BUCKET {
            bits_below(height)
        } else {
            (BUCKET / width).min(height.div_ceil(BUCKETS)).ilog2()
        };
        // Strips already give the threads tasks to share.
        let share = count.div_ceil(PARTS.div_ceil(width.div_ceil(STRIP)));
        let part = if is_in_order { count } else { share.max(part_for(height.min(1 << span_bits))) };
        let carries_values = is_scalar && scatter.updates.dtype.size() <= 4 && height < 1 << 31;
        let payload_bits = if carries_values { 32 } else { bits_below(count) };
        if payload_bits + bits_below(height) >= u64::BITS {
            let reason =
                format!("{count} updates into {height} rows are too many; apply them in several steps");
            return Err(Error::invalid("scatter", reason));
        }
        Ok(Grouping { height, span_bits, payload_bits, carries_values, part })
    }

    /// The rows of the largest bucket.
    pub fn span(&self) -> usize {
        self.height.min(1 << self.span_bits)
    }

    /// The bits of an entry that name its bucket.
    pub fn bucket_bits(&self) -> Range<u32> {
        self.payload_bits + self.span_bits..self.payload_bits + bits_below(self.height)
    }

    /// The rows of an entry's bucket.
    pub fn rows_around(&self, entry: u64) -> Range<usize> {
        let first = ((entry >> self.bucket_bits().start) as usize) << self.span_bits;
        first..self.height.min(first + self.span())
    }

    /// Where the bucket of `entries[at]` ends, among sorted entries.
    pub fn bucket_end(&self, entries: &[u64], at: usize) -> usize {
        let shift = self.bucket_bits().start;
        let is_same = |entry: &u64| entry >> shift == entries[at] >> shift;
        let mut reach = 1;
        while entries.get(at + reach).is_some_and(is_same) {
            reach *= 2;
        }
        at + entries[at..entries.len().min(at + reach)].partition_point(is_same)
    }

    /// The ranges of sorted entries that are buckets with more than one part.
    pub fn crowded_buckets(&self, entries: &[u64]) -> Vec<Range<usize>> {
        let shift = self.bucket_bits().start;
        let bucket = |at: usize| {
            entries.partition_point(|entry| entry >> shift < entries[at] >> shift)
                ..self.bucket_end(entries, at)
        };
        let mut crowded: Vec<_> =
            (0..entries.len()).step_by(self.part).map(bucket).filter(|all| all.len() > self.part).collect();
        crowded.dedup();
        crowded
    }
}
