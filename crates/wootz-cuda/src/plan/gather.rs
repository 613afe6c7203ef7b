//! Plans for gather.cuh.

use std::fmt;

use wootz_kernel::{Gather, Result};

use super::indices::{IndexedSpace, IndicesType};
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

pub struct GatherJob<'a> {
    gather: &'a Gather,
    indexed: IndexedSpace<'a>,
}

#[derive(Clone, Copy)]
pub struct GatherPlan {
    width: usize,
}

impl<'a> GatherJob<'a> {
    pub fn new(gather: &'a Gather) -> GatherJob<'a> {
        let source = &gather.source.layout;
        GatherJob { gather, indexed: IndexedSpace::new(&source.shape, &gather.indices, [source.clone()]) }
    }

    /// The most elements, up to 16 bytes, that always lie side by side from a multiple of their number on.
    fn widest_word(&self) -> usize {
        let (Gather { source, indices, output }, space) = (self.gather, &self.indexed.space);
        let (&step, outer) = space.layouts[0].strides.split_last().expect("a space has an axis");
        if step != 1 || self.indexed.layouts().iter().any(|layout| layout.strides[outer.len()] != 0) {
            return 1;
        }
        let strides = outer.iter().chain(indices.iter().map(|array| &array.step)).map(|s| s.unsigned_abs());
        let sizes =
            [16 / source.dtype.size(), space.line_length(), source.layout.offset, output.layout.offset];
        1 << strides.chain(sizes).fold(0, |bits, n| bits | n).trailing_zeros()
    }
}

impl Job for GatherJob<'_> {
    type Plan = GatherPlan;

    fn plans(&self, _: &Gpu) -> Plans<GatherPlan> {
        let widest = self.widest_word();
        [widest].into_iter().chain((widest > 1).then_some(1)).map(|width| GatherPlan { width }).collect()
    }

    fn enqueue(self, &GatherPlan { width }: &GatherPlan, _: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (Gather { source, output, .. }, space) = (self.gather, &self.indexed.space);
        let (bytes, words) = (source.dtype.size(), output.layout.size() / width);
        let (report, mut args) = (self.indexed.report(queue)?, Args::default());
        self.indexed.write(&mut args, queue, report);
        space.write_operand(&mut args, queue.start_of(source), &space.layouts[0].strides);
        args.pointer(queue.start_of(output)).wide(words);
        // Narrow words need more loads in flight, and large blocks find more of them in L1.
        let [threads, items] = if bytes * width < 16 { [512, 4] } else { [128, 2] };
        let variant = GatherVariant { bytes, width, threads, items, indices: self.indexed.signature() };
        queue.launch(&variant, Grid::new(words.div_ceil(threads * items), threads), &mut args)
    }
}

impl fmt::Display for GatherPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.width {
            1 => write!(f, "single elements"),
            width => write!(f, "vectors of {width}"),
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
