//! Plans for gather.cuh and gather_windows.cuh.

use std::fmt;

use wootz_kernel::{Gather, Result};

use super::indices::{IndexedSpace, IndicesType};
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

/// The most threads of a block of `GatherInWindows`, and the offsets that each holds.
const SWEEPERS: usize = 1024;
const HELD: usize = 32;
/// With a wave's elements more bytes apart than this on average, windows gain nothing on an H200.
const MOST_SPACING: usize = 256;

pub struct GatherJob<'a> {
    gather: &'a Gather,
    indexed: IndexedSpace<'a>,
}

#[derive(Clone, Copy)]
pub enum GatherPlan {
    /// Words of so many elements, in the order of the output.
    Direct { width: usize },
    /// Single elements, from windows of 2^`bits` in turn.
    Windows { bits: u32 },
}

impl<'a> GatherJob<'a> {
    pub fn new(gather: &'a Gather) -> GatherJob<'a> {
        let source = &gather.source.layout;
        GatherJob { gather, indexed: IndexedSpace::new(&source.shape, &gather.indices, [source.clone()]) }
    }

    /// Whether neighbours along the last axis have the same indices.
    fn moves_rows(&self) -> bool {
        self.indexed.layouts().iter().all(|layout| layout.strides.last() == Some(&0))
    }

    /// The most elements, up to 16 bytes, that always lie side by side from a multiple of their number on.
    fn widest_word(&self) -> usize {
        let (Gather { source, indices, output }, space) = (self.gather, &self.indexed.space);
        let (&step, outer) = space.layouts[0].strides.split_last().expect("a space has an axis");
        if step != 1 || !self.moves_rows() {
            return 1;
        }
        let strides = outer.iter().chain(indices.iter().map(|array| &array.step)).map(|s| s.unsigned_abs());
        let sizes =
            [16 / source.dtype.size(), space.line_length(), source.layout.offset, output.layout.offset];
        1 << strides.chain(sizes).fold(0, |bits, n| bits | n).trailing_zeros()
    }

    /// The bytes of the source over which the indices of one position range.
    fn range(&self) -> usize {
        let moves = self.gather.indices.iter().map(|array| array.bounds.last() * array.step.unsigned_abs());
        (1 + moves.sum::<usize>()) * self.gather.source.dtype.size()
    }

    /// The blocks and threads that sweep windows, in waves of equal size.
    fn sweepers(&self, gpu: &Gpu) -> Grid {
        let warps = self.gather.output.layout.size().div_ceil(32 * HELD);
        let waves = warps.div_ceil(gpu.sms * SWEEPERS / 32);
        let per_block = warps.div_ceil(waves * gpu.sms);
        Grid::new(warps.div_ceil(per_block), 32 * per_block)
    }
}

impl Job for GatherJob<'_> {
    type Plan = GatherPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<GatherPlan> {
        let (widest, bytes) = (self.widest_word(), self.gather.source.dtype.size());
        let widths = [widest].into_iter().chain((widest > 1).then_some(1));
        let mut plans: Plans<_> = widths.map(|width| GatherPlan::Direct { width }).collect();
        if !self.moves_rows() && bytes <= 4 && !self.indexed.space.wide {
            // Each window takes a pass over the registers, so they are few. Even a small source has several, for tests.
            let (range, l2) = (self.range(), gpu.l2_bytes);
            let window = (range / 16).clamp(l2 / 4, 2 * l2 / 3).min(range / 4);
            let in_a_wave = self.sweepers(gpu).threads * HELD * gpu.sms;
            let pays = (l2..in_a_wave * MOST_SPACING).contains(&range);
            plans.insert(usize::from(!pays), GatherPlan::Windows { bits: (window / bytes).max(1).ilog2() });
        }
        plans
    }

    fn enqueue(self, plan: &GatherPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (Gather { source, output, .. }, space) = (self.gather, &self.indexed.space);
        let (bytes, count, indices) = (source.dtype.size(), output.layout.size(), self.indexed.signature());
        let (report, mut args) = (self.indexed.report(queue)?, Args::default());
        self.indexed.write(&mut args, queue, report);
        space.write_operand(&mut args, queue.start_of(source), &space.layouts[0].strides);
        args.pointer(queue.start_of(output));
        match *plan {
            GatherPlan::Direct { width } => {
                // Narrow words need more loads in flight, and large blocks find more of them in L1.
                let [threads, items] = if bytes * width < 16 { [512, 4] } else { [128, 2] };
                let (variant, words) =
                    (GatherVariant { bytes, width, threads, items, indices }, count / width);
                queue.launch(&variant, Grid::new(words.div_ceil(threads * items), threads), args.wide(words))
            }
            GatherPlan::Windows { bits } => {
                args.narrow(count).narrow(bits as usize);
                queue.launch(&WindowsVariant { bytes, indices }, self.sweepers(gpu), &mut args)
            }
        }
    }
}

impl fmt::Display for GatherPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct { width: 1 } => write!(f, "single elements"),
            Self::Direct { width } => write!(f, "vectors of {width}"),
            Self::Windows { bits } => write!(f, "windows of {} elements in turn", 1 << bits),
        }
    }
}

#[derive(Hash)]
struct GatherVariant {
    bytes: usize,
    width: usize,
    threads: usize,
    items: usize,
    indices: IndicesType,
}

impl Variant for GatherVariant {
    const NAME: &'static str = "gather";
    const HEADER: &'static str = "gather.cuh";

    fn source(&self) -> String {
        let Self { bytes, width, threads, items, indices } = self;
        format!("using Kernel = Gather<u{}, {width}, {threads}, {items}, {indices}>;", 8 * bytes)
    }
}

#[derive(Hash)]
struct WindowsVariant {
    bytes: usize,
    indices: IndicesType,
}

impl Variant for WindowsVariant {
    const NAME: &'static str = "gather_windows";
    const HEADER: &'static str = "gather_windows.cuh";

    fn source(&self) -> String {
        format!("using Kernel = GatherInWindows<u{}, {}>;", 8 * self.bytes, self.indices)
    }
}
