//! The copies of a weight gradient's operands, and how they share its scratch memory with the partial sums.
//!
//! Both operands may need a copy, and a padded one is larger than they are. So the pixels are cut into pieces, which
//! take turns in the same memory. Each piece adds further splits to the partial sums.

use std::fmt;

use wootz_kernel::{Result, View};

use super::part::Part;
use crate::Gpu;
use crate::launch::Queue;
use crate::plan::conv::repack::{dense_copy, repack_into};
use crate::plan::matmul::cost;
use crate::plan::matmul::product::Product;
use crate::plan::matmul::schedule::Splits;
use crate::plan::space::NARROW_LIMIT;

/// Padding makes a copy eight times as large at most, which 32 pieces make up for even if they are uneven.
const MOST_CUTS: u32 = 5;
/// The share of the allowance that copies should keep to, and the least that partial sums get if they do not.
const COPIES_SHARE: f64 = 0.75;
const LEAST_PARTIALS_SHARE: f64 = 0.125;

#[derive(Clone, Copy)]
pub struct Copies {
    /// How often each part is halved.
    pub cuts: u32,
    /// The channels of a group in a dense copy of the input, and the filters in one of the cotangent, if they are made.
    channels: Option<usize>,
    filters: Option<usize>,
}

impl Copies {
    /// The bytes of the copies of a piece's input and cotangent.
    fn bytes(self, Part { shape, input, cotangent, .. }: &Part) -> [usize; 2] {
        [(input, shape.channels, self.channels), (cotangent, shape.filters, self.filters)].map(
            |(view, length, padded)| view.layout.size() / length * padded.unwrap_or(0) * view.dtype.size(),
        )
    }

    /// The most that they are for any piece.
    fn most_bytes(self, parts: &[Vec<Part>]) -> [usize; 2] {
        [0, 1]
            .map(|operand| parts.iter().flatten().fold(0, |most, piece| self.bytes(piece)[operand].max(most)))
    }

    /// `piece` as it reads the copies, which lie in `buffers`.
    fn apply(self, piece: &Part, buffers: [usize; 2]) -> Part {
        let mut copied = piece.clone();
        if let Some(padded) = self.channels {
            copied.input = dense_copy(&piece.input, [piece.shape.channels, padded], buffers[0]);
            copied.shape.channels = padded;
        }
        if let Some(padded) = self.filters {
            copied.cotangent = dense_copy(&piece.cotangent, [piece.shape.filters, padded], buffers[1]);
        }
        copied
    }
}

/// The end of a plan's description.
impl fmt::Display for Copies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.channels.map_or(Ok(()), |channels| write!(f, ", input repacked to {channels} channels"))?;
        self.filters.map_or(Ok(()), |filters| write!(f, ", cotangent repacked to {filters}"))?;
        if self.cuts > 0 { write!(f, ", in {} pieces", 1 << self.cuts) } else { Ok(()) }
    }
}

/// What a path asks of its operands.
pub struct Needs<'a> {
    /// The channels in a copy of the input, unless it reads that where it is.
    pub channels: Option<usize>,
    /// Whether it reads a piece's cotangent, which is this matrix, where it is; and the filters in a copy otherwise.
    pub reads_cotangent: &'a dyn Fn(&Part, &View) -> bool,
    pub filters: usize,
    /// The columns of a tap in its partial sums.
    pub columns: usize,
}

/// A gradient in the fewest pieces that meet a path's needs within the allowance.
pub struct Staging {
    pub copies: Copies,
    /// Those of all parts, as they read the copies. The one with the most pixels comes first.
    pub pieces: Vec<Part>,
    /// The pieces of a part, and the splits that each of them may have.
    count: usize,
    pub most_splits: usize,
    /// The bytes that it takes with one split to a piece.
    pub least: f64,
}

impl Staging {
    pub fn new(parts: &[Part], needs: &Needs, allowance: f64) -> Staging {
        let sums = parts.iter().fold(0, |most, part| part.sums(needs.columns).max(most));
        let sums_bytes = sums as f64 * parts[0].input.dtype.widened().size() as f64;
        let is_read =
            |piece: &Part| piece.matrix().is_some_and(|matrix| (needs.reads_cotangent)(piece, &matrix));
        let mut best: Option<Staging> = None;
        for cuts in (0..=MOST_CUTS).filter(|&cuts| cuts == 0 || sums < NARROW_LIMIT >> cuts) {
            let cut = Vec::from_iter(parts.iter().map(|part| part.pieces(cuts)));
            let filters = (!cut.iter().flatten().all(is_read)).then_some(needs.filters);
            let copies = Copies { cuts, channels: needs.channels, filters };
            let copied = copies.most_bytes(&cut).iter().sum::<usize>() as f64;
            let count = cut.iter().fold(1, |most, pieces| pieces.len().max(most));
            let least = copied + count as f64 * sums_bytes;
            if best.as_ref().is_none_or(|best| least < best.least) {
                let room = (allowance - copied).max(LEAST_PARTIALS_SHARE * allowance);
                let most_splits = (((room / sums_bytes) as usize).min(NARROW_LIMIT / sums) / count).max(1);
                let mut pieces =
                    Vec::from_iter(cut.iter().flatten().map(|piece| copies.apply(piece, [0; 2])));
                pieces.sort_by_key(|piece| std::cmp::Reverse(piece.shape.pixels()));
                best = Some(Staging { copies, pieces, count, most_splits, least });
            }
            if copied == 0.0 || copied <= COPIES_SHARE * allowance && least <= allowance {
                break;
            }
        }
        best.expect("the uncut parts have been tried")
    }

    /// The splits worth trying for `tiles` tiles of `product`, in `slots` for blocks, by multiples of `block` pixels.
    pub fn splits(
        &self,
        product: &Product,
        tiles: usize,
        slots: usize,
        block: usize,
    ) -> impl Iterator<Item = Splits> {
        let most = self.most_splits;
        Splits::candidates(product, tiles, slots.min(tiles.saturating_mul(most)), block)
            .filter(move |splits| splits.count <= most)
    }

    /// The time of a part's copies.
    pub fn copying_cycles(&self, gpu: &Gpu) -> f64 {
        let Part { input, cotangent, .. } = &self.pieces[0];
        let copied = [(self.copies.channels, input), (self.copies.filters, cotangent)].into_iter();
        let bytes = copied.filter_map(|(copy, view)| copy.map(|_| view.layout.size() * view.dtype.size()));
        self.count as f64 * bytes.map(|bytes| cost::of_repacking(bytes as f64, gpu)).sum::<f64>()
    }

    /// The time of a whole part, if the `product` of a piece takes `multiplying`.
    pub fn cycles(&self, product: &Product, splits: Splits, multiplying: f64, gpu: &Gpu) -> f64 {
        let summing = cost::of_summing(product, self.count * splits.count, gpu);
        self.copying_cycles(gpu) + self.count as f64 * multiplying + summing
    }
}

/// The memory of the copies.
pub struct Stage {
    copies: Copies,
    buffers: [usize; 2],
    /// The input whose copy it holds. Uncut parts all have the same.
    held: Option<View>,
}

impl Stage {
    pub fn new(copies: Copies, parts: &[Vec<Part>], queue: &mut dyn Queue) -> Result<Stage> {
        let [input, cotangent] =
            copies.most_bytes(parts).map(|bytes| if bytes > 0 { queue.scratch(bytes) } else { Ok(0) });
        Ok(Stage { copies, buffers: [input?, cotangent?], held: None })
    }

    /// Enqueues the copies of `piece` over those of the one before, and returns it as it reads them.
    pub fn load(&mut self, piece: &Part, gpu: &Gpu, queue: &mut dyn Queue) -> Result<Part> {
        let Part { shape, input, cotangent, .. } = piece;
        if let Some(padded) = self.copies.channels.filter(|_| self.held.as_ref() != Some(input)) {
            repack_into(input, [shape.channels, padded], self.buffers[0], gpu, queue)?;
            self.held = Some(input.clone());
        }
        if let Some(padded) = self.copies.filters {
            repack_into(cotangent, [shape.filters, padded], self.buffers[1], gpu, queue)?;
        }
        Ok(self.copies.apply(piece, self.buffers))
    }
}
