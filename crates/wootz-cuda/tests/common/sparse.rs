//! Masked, gathered and segmented products. Their masks, indices or segments are in buffer 3.

use wootz_kernel::{
    DType, Factors, GatheredMatmul, Kernel, Layout, MaskedMatmul, Scalar, SegmentedMatmul, View,
};

use super::indexing::indices;
use super::{Problem, dense};

/// Which blocks of a mask are on.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// Each with this chance.
    Random(f64),
    /// This share of each row, from the diagonal on.
    Banded(f64),
    Causal,
}

#[derive(Clone, Copy, Debug)]
pub enum Sparsity {
    /// With masks for `a`, `b` and the output.
    Masked { block: usize, patterns: [Option<Pattern>; 3], scales: bool },
    /// Each position picks one of the `experts`, at random.
    Gathered { experts: usize, is_sorted: bool, claims_sorted: bool },
    /// The positions share K, at random.
    Segmented,
}

/// A product whose batch counts positions.
#[derive(Clone, Copy, Debug)]
pub struct Sparse {
    pub dense: Problem,
    pub sparsity: Sparsity,
}

/// A number from 0 to 1 that looks random.
fn scrambled(seed: usize) -> f64 {
    let mixed = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 11) as f64 / (1u64 << 53) as f64
}

impl Sparse {
    /// `masks` has a letter for each mask: `a`, `b` or `o`.
    pub fn masked(dense: Problem, masks: &str, block: usize, pattern: Pattern) -> Sparse {
        let patterns = ['a', 'b', 'o'].map(|letter| masks.contains(letter).then_some(pattern));
        Sparse { dense, sparsity: Sparsity::Masked { block, patterns, scales: false } }
    }

    /// The same with masks that multiply.
    pub fn scaled(mut self) -> Sparse {
        if let Sparsity::Masked { scales, .. } = &mut self.sparsity {
            *scales = true;
        }
        self
    }

    pub fn gathered(each: Problem, positions: usize, experts: usize, is_sorted: bool) -> Sparse {
        let sparsity = Sparsity::Gathered { experts, is_sorted, claims_sorted: is_sorted };
        Sparse { dense: Problem { batch: positions, ..each }, sparsity }
    }

    pub fn segmented(whole: Problem, segments: usize) -> Sparse {
        Sparse { dense: Problem { batch: segments, ..whole }, sparsity: Sparsity::Segmented }
    }

    /// How many matrices `a` and `b` have.
    pub fn matrices(&self) -> [usize; 2] {
        match self.sparsity {
            Sparsity::Masked { .. } => [self.dense.batch; 2],
            Sparsity::Gathered { experts, .. } => [self.dense.batch, experts],
            Sparsity::Segmented => [1, 1],
        }
    }

    /// The elements of `a`, `b` and the output.
    pub fn counts(&self) -> [usize; 3] {
        let ([m, n, k], [of_a, of_b]) = (self.dense.sizes, self.matrices());
        [of_a * m * k, of_b * k * n, self.dense.batch * m * n]
    }

    fn entry_dtype(&self) -> DType {
        match self.sparsity {
            Sparsity::Masked { scales, .. } => {
                if scales {
                    self.dense.dtype
                } else {
                    DType::Bool
                }
            }
            _ => DType::I32,
        }
    }

    /// Where the masks would lie, one after another, if there were all three.
    pub fn mask_layouts(&self, block: usize) -> [Layout; 3] {
        let ([m, n, k], mut end) = (self.dense.sizes.map(|length| length.div_ceil(block)), 0);
        [[m, k], [k, n], [m, n]].map(|[rows, columns]| {
            let layout = Layout { offset: end, ..Layout::contiguous(&[self.dense.batch, rows, columns]) };
            end += layout.size();
            layout
        })
    }

    /// What buffer 3 holds. A mask that the product lacks is all ones.
    pub fn entries(&self) -> Vec<f64> {
        let draw = |count, bound: usize| (0..count).map(move |i| (scrambled(i) * bound as f64).floor());
        let sorted = |mut values: Vec<f64>| {
            values.sort_by(f64::total_cmp);
            values
        };
        match self.sparsity {
            Sparsity::Masked { block, patterns, scales } => {
                let mask = |(layout, pattern): (Layout, Option<Pattern>)| {
                    (0..layout.size()).map(move |i| {
                        let (rows, columns) = (layout.shape[1], layout.shape[2]);
                        let (down, across) = ((i / columns % rows) as f64, (i % columns) as f64);
                        let beyond_diagonal = across / columns as f64 - down / rows as f64;
                        let is_on = match pattern {
                            None => return 1.0,
                            Some(Pattern::Random(chance)) => scrambled(layout.offset + i) < chance,
                            Some(Pattern::Banded(share)) => beyond_diagonal.rem_euclid(1.0) < share,
                            Some(Pattern::Causal) => beyond_diagonal <= 0.0,
                        };
                        if !is_on {
                            0.0
                        } else if scales {
                            [1.0, -1.0, 0.5, 2.0][i % 7 % 4]
                        } else {
                            1.0
                        }
                    })
                };
                self.mask_layouts(block).into_iter().zip(patterns).flat_map(mask).collect()
            }
            Sparsity::Gathered { experts, is_sorted: false, .. } => draw(self.dense.batch, experts).collect(),
            Sparsity::Gathered { experts, .. } => sorted(draw(self.dense.batch, experts).collect()),
            Sparsity::Segmented => {
                let k = self.dense.sizes[2];
                sorted(draw(self.dense.batch - 1, k).chain([0.0, k as f64]).collect())
            }
        }
    }

    pub fn entry_bytes(&self) -> Vec<u8> {
        let dtype = self.entry_dtype();
        let bytes = |entry| Scalar::Float(entry).to_bytes(dtype).into_iter().take(dtype.size());
        self.entries().into_iter().flat_map(bytes).collect()
    }

    pub fn kernel(&self) -> Kernel {
        let (matmul, Problem { batch, allow_tf32, .. }) = (self.dense.matmul(), self.dense);
        let mut factors = Factors { a: matmul.a, b: matmul.b, allow_tf32, output: matmul.outputs[0].clone() };
        match self.sparsity {
            Sparsity::Masked { block, patterns, .. } => {
                let mut views = self.mask_layouts(block).into_iter();
                let [a_mask, b_mask, output_mask] = patterns.map(|pattern| {
                    pattern.and(views.next()).map(|layout| View {
                        buffer: 3,
                        dtype: self.entry_dtype(),
                        layout,
                    })
                });
                Kernel::MaskedMatmul(MaskedMatmul { factors, block, a_mask, b_mask, output_mask })
            }
            Sparsity::Gathered { experts, claims_sorted: is_sorted, .. } => {
                let step = std::mem::take(&mut factors.b.layout.strides[0]) as usize;
                let b_indices = indices(3, DType::I32, batch, experts, step);
                Kernel::GatheredMatmul(GatheredMatmul { factors, a_indices: None, b_indices, is_sorted })
            }
            Sparsity::Segmented => {
                (factors.a.layout.strides[0], factors.b.layout.strides[0]) = (0, 0);
                let mut segments = [(); 2].map(|()| dense(3, DType::I32, &[batch]));
                segments[1].layout.offset = 1;
                Kernel::SegmentedMatmul(SegmentedMatmul { factors, segments })
            }
        }
    }
}

impl From<Sparse> for Kernel {
    fn from(sparse: Sparse) -> Kernel {
        sparse.kernel()
    }
}
