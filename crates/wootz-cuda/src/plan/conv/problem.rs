//! A convolution's operands, and the product that they stand for.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;
use wootz_kernel::{Conv, ConvShape, DType, Result, Strides, View};

use super::phases::Phases;
use super::repack::{allowance, repack};
use crate::Gpu;
use crate::launch::Queue;
use crate::plan::matmul::cost;
use crate::plan::matmul::product::{Matrix, Product};
use crate::plan::matmul::schedule::Splits;

pub struct Problem {
    pub shape: ConvShape,
    pub dtype: DType,
    pub allow_tf32: bool,
    pub input: View,
    pub weight: View,
}

/// All that a plan may depend on: not where the operands lie, but for their alignment.
impl Hash for Problem {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.shape, self.dtype, self.allow_tf32).hash(state);
        for View { layout, .. } in [&self.input, &self.weight] {
            (layout.offset % 16, &layout.strides).hash(state);
        }
    }
}

/// The copies that a plan makes before its product.
#[derive(Clone, Copy, Default)]
pub struct Repacks {
    pub input: bool,
    pub weight: bool,
    /// The zeros that both then have after each group's channels.
    pub padding: usize,
}

impl Problem {
    pub fn new(conv: &Conv) -> Problem {
        let (input, weight) = (conv.input.clone(), conv.weight.clone());
        Problem { shape: conv.shape, dtype: input.dtype, allow_tf32: conv.allow_tf32, input, weight }
    }

    fn bytes(&self, elements: usize) -> f64 {
        elements as f64 * self.dtype.size() as f64
    }

    /// The bytes of a copy of `view` with `padding` further channels.
    fn padded_bytes(&self, view: &View, padding: usize) -> f64 {
        self.bytes(view.layout.size()) * (1.0 + padding as f64 / self.shape.channels as f64)
    }

    /// The bytes of each copy.
    fn copies(&self, repacks: Repacks) -> impl Iterator<Item = f64> {
        let copied = [(repacks.input, &self.input), (repacks.weight, &self.weight)].into_iter();
        copied.filter(|copy| copy.0).map(move |(_, view)| self.padded_bytes(view, repacks.padding))
    }

    /// What these copies leave of the [`allowance`].
    pub fn room_beside(&self, repacks: Repacks) -> f64 {
        allowance(&self.shape, self.dtype) - self.copies(repacks).sum::<f64>()
    }

    /// The copies that fill the channels up to whole vectors, if there is room for them.
    pub fn padded(&self) -> Option<Repacks> {
        let ConvShape { channels, groups, .. } = self.shape;
        let padded = channels.next_multiple_of(16 / self.dtype.size());
        let repacks = Repacks { input: true, weight: true, padding: padded - channels };
        let is_addressable = padded * self.shape.taps().max(groups) <= i32::MAX as usize;
        (is_addressable && self.room_beside(repacks) >= 0.0).then_some(repacks)
    }

    /// The product of one launch, in which a tap is `tap_depth` deep. Phases count with their mean depth,
    /// and the operands as matrices that run along K, but lie nowhere.
    pub fn product(&self, phases: &Phases, tap_depth: usize) -> Product {
        let depth = (phases.taps() * tap_depth).div_ceil(phases.count()).max(1);
        let matrix = |rows| {
            let batch_strides = Strides::from_slice(&[0]);
            Matrix { buffer: 0, offset: 0, rows, depth, row_stride: 0, k_stride: 1, batch_strides }
        };
        let (a, b) = (matrix(phases.rows()), matrix(self.shape.filters));
        Product {
            dtype: self.dtype,
            allow_tf32: self.allow_tf32,
            batch: [self.shape.groups * phases.count()].into(),
            a,
            b,
        }
    }

    /// Those of [`Splits::candidates`] whose partial sums have room beside `repacks`. Phases differ in depth,
    /// and are not split.
    pub fn splits(
        &self,
        phases: &Phases,
        product: &Product,
        repacks: Repacks,
        tiles: usize,
        slots: usize,
        block: usize,
    ) -> SmallVec<[Splits; 4]> {
        let each = (product.output_size() * self.dtype.widened().size()) as f64;
        let room = if phases.signature().is_spread { 0.0 } else { self.room_beside(repacks) };
        let most = ((room / each) as usize).max(1);
        let candidates = Splits::candidates(product, tiles, slots.min(most.saturating_mul(tiles)), block);
        candidates.filter(|splits| splits.count <= most).collect()
    }

    /// The time to read the operands and to write the output once.
    pub fn memory_cycles(&self, gpu: &Gpu) -> f64 {
        let ConvShape { axes, groups, filters, .. } = self.shape;
        // A stride beyond the filter skips pixels.
        let met: f64 = axes.iter().map(|axis| (axis.taps as f64 / axis.stride as f64).min(1.0)).product();
        let read = met * self.bytes(self.input.layout.size()) + self.bytes(self.weight.layout.size());
        cost::of_traffic(read, self.bytes(self.shape.pixels() * groups * filters), gpu)
    }

    pub fn repack_cycles(&self, repacks: Repacks, gpu: &Gpu) -> f64 {
        self.copies(repacks).map(|bytes| cost::of_repacking(bytes, gpu)).sum()
    }

    /// Enqueues the copies, and becomes the convolution of those.
    pub fn repack(&mut self, repacks: Repacks, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let channels = self.shape.channels;
        self.shape.channels += repacks.padding;
        for (is_copied, view) in [(repacks.input, &mut self.input), (repacks.weight, &mut self.weight)] {
            if is_copied {
                *view = repack(view, channels, self.shape.channels, gpu, queue)?;
            }
        }
        Ok(())
    }
}
