//! The masks of a product as sets of bits, turned as its plan turns it.

use std::iter::repeat_n;
use std::ops::Range;

use wootz_kernel::{DType, MaskedMatmul, Result, View, bf16, f16};

use super::scaling::scale;
use crate::data::{Array, Matrix, MatrixMut};
use crate::matmul::live::Live;
use crate::matmul::{Plan, Problem, Task};
use crate::number::with_number;
use crate::runtime::{Launch, List, chunks};
use crate::simd::AnySimd;

const WORD: usize = Live::MOST;
/// The words that a task fills when a mask is read.
const WORDS_PER_TASK: usize = 128;

/// One mask, as a matrix for each product of the batch.
struct Mask<'a> {
    firsts: Array<'a>,
    shape: [usize; 2],
    strides: [isize; 2],
    /// Which entries are on, row after row. A row is whole words.
    bits: List<'a, u64>,
}

impl<'a> Mask<'a> {
    fn new(launch: &Launch<'a>, view: &View, batch_axes: usize, is_transposed: bool) -> Result<Self> {
        let last = view.layout.rank() - 1;
        let axes = if is_transposed { [last, last - 1] } else { [last - 1, last] };
        let (shape, strides) =
            (axes.map(|axis| view.layout.shape[axis]), axes.map(|axis| view.layout.strides[axis]));
        let firsts = Array::in_order(launch, view, 0..batch_axes);
        let mask = Mask { firsts, shape, strides, bits: List::new(launch.memory) };
        let words = shape[1].div_ceil(WORD);
        let mut bits = List::of(launch.memory, repeat_n(0, mask.firsts.walk().size() * shape[0] * words))?;
        launch.for_each_piece(&mut bits, WORDS_PER_TASK, 0, &|task, bits, _| {
            for (index, bits) in (task * WORDS_PER_TASK..).zip(bits) {
                let (line, first) = (index / words, index % words * WORD);
                let (entries, row) = (mask.entries(line / shape[0]), line % shape[0]);
                // Shifting the sign out makes −0 a zero.
                *bits = with_number!(bits view.dtype, T => (first..shape[1].min(first + WORD))
                    .rfold(0, |bits, column| 2 * bits + u64::from(entries.get::<T>(row, column) << 1 != 0)));
            }
        })?;
        Ok(Mask { bits, ..mask })
    }

    fn entries(&self, product: usize) -> Matrix<'a> {
        // SAFETY: these are the axes that `firsts` left out.
        unsafe { self.firsts.matrix_at(product, self.shape, self.strides) }
    }

    /// Up to a word of a row's bits, from `first` on.
    #[inline]
    fn window(&self, product: usize, row: usize, first: usize) -> u64 {
        let words = self.shape[1].div_ceil(WORD);
        let row = &self.bits[(product * self.shape[0] + row) * words..][first / WORD..words];
        ((u128::from(row.get(1).copied().unwrap_or(0)) << WORD | u128::from(row[0])) >> (first % WORD)) as u64
    }
}

/// The masks of the left side and of the right, as lines by `k`, and that of the result.
pub struct Masks<'a> {
    /// The lines in a block: a power of two.
    pub block: usize,
    /// The steps in a block.
    pub grain: usize,
    /// The blocks of the right side that may be used together.
    pub resident: usize,
    masks: [Option<Mask<'a>>; 3],
}

impl<'a> Masks<'a> {
    /// Reads those of `product`. `cache` is the bytes of the second-level cache.
    pub fn new(
        launch: &Launch<'a>,
        product: &MaskedMatmul,
        problem: &Problem,
        plan: &Plan,
        cache: usize,
    ) -> Result<Self> {
        let read = |view: &Option<View>, is_transposed| {
            view.as_ref().map(|view| Mask::new(launch, view, problem.batch_axes, is_transposed)).transpose()
        };
        let mut masks = [
            read(&product.a_mask, false)?,
            read(&product.b_mask, true)?,
            read(&product.output_mask, plan.swapped)?,
        ];
        if plan.swapped {
            masks.swap(0, 1);
        }
        let (block, grain) = (product.block, product.block / plan.method.k_per_step());
        Ok(Masks {
            block,
            grain,
            resident: cache / 2 / (block * grain * problem.dtype.widened().size()),
            masks,
        })
    }

    /// The part of the steps that a block of the result is expected to take, if it is on.
    pub fn density(&self) -> f64 {
        let each = self.masks[..2].iter().flatten().map(|mask| {
            let on: u64 = mask.bits.iter().map(|word| u64::from(word.count_ones())).sum();
            on as f64 / (mask.firsts.walk().size() * mask.shape[0] * mask.shape[1]) as f64
        });
        each.product()
    }

    /// Those of one product of the batch.
    pub fn pattern(&self, product: usize) -> Pattern<'_> {
        Pattern { masks: self, product }
    }
}

/// The masks of one product. Ranges of lines or steps that it is asked about start where a block does.
#[derive(Clone, Copy)]
pub struct Pattern<'a> {
    /// Those of the whole batch.
    pub masks: &'a Masks<'a>,
    product: usize,
}

impl Pattern<'_> {
    /// Where the result's mask is, after those of the two sides.
    const RESULT: usize = 2;

    #[inline]
    fn window(&self, mask: usize, row: usize, first: usize) -> u64 {
        self.masks.masks[mask].as_ref().map_or(u64::MAX, |mask| mask.window(self.product, row, first))
    }

    /// The blocks of `steps`, at most [`Live::MOST`], that take part in any of these sums.
    pub fn live(&self, rows: Range<usize>, columns: Range<usize>, steps: Range<usize>) -> Live {
        let Masks { block, grain, .. } = *self.masks;
        let blocks = |range: Range<usize>, size: usize| {
            range.start >> size.ilog2()..(range.end + size - 1) >> size.ilog2()
        };
        let (depth, mut bits) = (blocks(steps, grain), 0);
        for row in blocks(rows, block) {
            let left = self.window(0, row, depth.start);
            for column in blocks(columns.clone(), block) {
                if self.window(Self::RESULT, row, column) & 1 == 1 {
                    bits |= left & self.window(1, column, depth.start);
                }
            }
        }
        Live { bits: bits & (u64::MAX >> (WORD - depth.len())), grain }
    }

    /// The blocks of `columns`, at most [`Live::MOST`], to whose sums in `row` the block at `step` adds.
    pub fn live_columns(&self, row: usize, columns: Range<usize>, step: usize) -> Live {
        let Masks { block, grain, .. } = *self.masks;
        let (row, depth, columns) =
            (row / block, step / grain, columns.start / block..columns.end.div_ceil(block));
        let mut bits = 0;
        if self.window(0, row, depth) & 1 == 1 {
            let on = self.window(Self::RESULT, row, columns.start);
            bits = on & columns.rfold(0, |bits, column| 2 * bits + (self.window(1, column, depth) & 1));
        }
        Live { bits, grain: block }
    }

    /// The most columns, up to those of `block`, whose live parts always fit the cache as `task` advances.
    pub fn width(&self, task: &Task, [most, depth]: [usize; 2]) -> usize {
        let mut blocks = most.div_ceil(self.masks.block);
        for steps in chunks(task.depth.clone(), depth) {
            let counts: Vec<_> = chunks(task.columns.clone(), self.masks.block)
                .map(|columns| {
                    self.live(task.rows.clone(), columns, steps.clone()).bits.count_ones() as usize
                })
                .collect();
            while blocks > 1
                && counts.chunks(blocks).any(|some| some.iter().sum::<usize>() > self.masks.resident)
            {
                blocks -= 1;
            }
        }
        most.min(blocks * self.masks.block)
    }

    /// Whether the mask of a side multiplies.
    pub fn scales(&self, side: usize) -> bool {
        self.masks.masks[side].as_ref().is_some_and(|mask| mask.firsts.dtype() != DType::Bool)
    }

    /// What the block of a side that has this line and this step is multiplied by, if it is on.
    pub fn factor(&self, side: usize, line: usize, step: usize) -> f64 {
        self.entry(side, line >> self.masks.block.ilog2(), step >> self.masks.grain.ilog2())
    }

    fn entry(&self, mask: usize, row: usize, column: usize) -> f64 {
        let Some(mask) = &self.masks.masks[mask] else { return 1.0 };
        let entries = mask.entries(self.product);
        match entries.dtype() {
            DType::Bool => 1.0,
            DType::F16 => entries.get::<f16>(row, column).into(),
            DType::BF16 => entries.get::<bf16>(row, column).into(),
            DType::F32 => entries.get::<f32>(row, column).into(),
            _ => entries.get(row, column),
        }
    }

    /// Multiplies the finished sums of `task`, whose rows lie in one block, by the result's mask.
    pub fn scale_sums(&self, simd: AnySimd, task: &Task, mut sums: MatrixMut) {
        let block = self.masks.block;
        for columns in chunks(0..task.columns.len(), block).take_while(|_| self.scales(Self::RESULT)) {
            let factor = self.entry(
                Self::RESULT,
                task.rows.start / block,
                (task.columns.start + columns.start) / block,
            );
            // A block that is off stays +0, even if its entry is −0.
            if factor != 0.0 {
                scale(simd, sums.part_mut(0..task.rows.len(), columns), factor, false);
            }
        }
    }
}
