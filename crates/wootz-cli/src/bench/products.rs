//! Problems of the matrix families.

use wootz::{Array, BlockMasks, DType, MatrixIndices, addmm, block_masked_mm, gather_mm, nn};

use super::case::{Case, Sum};
use super::pattern::{Pattern, seeded, shuffled};

const BLOCK: usize = 64;

/// `[m, k] × [k, n]`.
#[derive(Clone, Copy)]
pub struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub dtype: DType,
    /// Whether the right operand lies as `[n, k]`, as a layer's weights do.
    pub is_turned: bool,
}

impl Product {
    fn right(self, stored: &Array) -> wootz::Result<Array> {
        if self.is_turned { stored.t() } else { Ok(stored.clone()) }
    }

    fn term(self, x: &[Pattern], row: usize, column: usize, step: usize) -> f64 {
        x[0].get(&[row, step]) * x[1].get(&if self.is_turned { [column, step] } else { [step, column] })
    }

    pub fn dense(self) -> Case {
        let (Product { m, n, k, dtype, is_turned }, rng) = (self, &mut seeded());
        let right = if is_turned { [n, k] } else { [k, n] };
        Case {
            problem: format!("{m} × {n} × {k}"),
            dtype,
            operands: vec![Pattern::noise(&[m, k], dtype, rng), Pattern::noise(&right, dtype, rng)],
            call: Box::new(move |x| x[0].matmul(&self.right(&x[1])?)),
            element: Box::new(move |x, at| Sum::of((0..k).map(|step| self.term(x, at[0], at[1], step)))),
            operations: 2 * m * n * k,
            unread: 0,
        }
    }

    /// The dense case, with a third operand and some more words.
    fn with(self, operand: Pattern, words: &str) -> Case {
        let mut case = self.dense();
        case.operands.push(operand);
        Case { problem: format!("{}, {words}", case.problem), ..case }
    }

    pub fn with_bias_and_relu(self) -> Case {
        Case {
            call: Box::new(move |x| nn::relu(&addmm(&x[2], &x[0], &self.right(&x[1])?, 1.0, 1.0)?)),
            element: Box::new(move |x, at| {
                let terms = (0..self.k).map(|step| self.term(x, at[0], at[1], step));
                let sum = Sum::of(terms.chain([x[2].get(&at[1..])]));
                Sum { value: sum.value.max(0.0), ..sum }
            }),
            ..self.with(Pattern::noise(&[self.n], self.dtype, &mut seeded()), "bias, relu")
        }
    }

    /// A random quarter of the right operand's blocks is on.
    pub fn with_masked_weights(self) -> Case {
        let Product { m, n, k, dtype, .. } = self;
        let is_on = shuffled(k / BLOCK * (n / BLOCK), &mut seeded()).into_iter().map(|rank| rank % 4 == 0);
        Case {
            call: Box::new(move |x| {
                let masks = BlockMasks { rhs: Some(x[2].clone()), ..BlockMasks::default() };
                block_masked_mm(&x[0], &self.right(&x[1])?, BLOCK, &masks)
            }),
            element: Box::new(move |x, at| {
                let mask = |step: usize| x[2].get(&[step / BLOCK, at[1] / BLOCK]);
                Sum::of((0..k).map(|step| mask(step) * self.term(x, at[0], at[1], step)))
            }),
            operations: 2 * m * n * k / 4,
            unread: n * k * dtype.size() / 4 * 3,
            ..self.with(
                Pattern::new(&[k / BLOCK, n / BLOCK], DType::Bool, is_on.map(f32::from)),
                "¼ of weights",
            )
        }
    }

    /// A diagonal band of a quarter of the result's blocks is on.
    pub fn with_banded_output(self) -> Case {
        let (rows, columns) = (self.m / BLOCK, self.n / BLOCK);
        let is_on = (0..rows * columns)
            .map(|at| (at % columns * rows / columns + rows - at / columns) % rows < rows / 4);
        Case {
            call: Box::new(move |x| {
                let masks = BlockMasks { out: Some(x[2].clone()), ..BlockMasks::default() };
                block_masked_mm(&x[0], &self.right(&x[1])?, BLOCK, &masks)
            }),
            element: Box::new(move |x, at| {
                let mask = x[2].get(&[at[0] / BLOCK, at[1] / BLOCK]);
                Sum::of((0..self.k).map(|step| mask * self.term(x, at[0], at[1], step)))
            }),
            operations: 2 * self.m * self.n * self.k / 4,
            ..self.with(Pattern::new(&[rows, columns], DType::Bool, is_on.map(f32::from)), "¼ of results")
        }
    }

    /// Each row is multiplied by the weights of one of `experts`, drawn at random and sorted.
    pub fn among_experts(self, experts: usize) -> Case {
        let (Product { m, n, k, .. }, rng) = (self, &mut seeded());
        let mut picks: Vec<_> = (0..m).map(|_| rng.usize(..experts) as f32).collect();
        picks.sort_by(f32::total_cmp);
        let mut case = self.with(Pattern::new(&[m], DType::U32, picks), &format!("{experts} experts"));
        (case.operands[0].shape, case.operands[1].shape) = (vec![m, 1, k], vec![experts, n, k]);
        Case {
            call: Box::new(|x| {
                let picks = MatrixIndices { lhs: None, rhs: Some(x[2].clone()), sorted: true };
                gather_mm(&x[0], &x[1].swapaxes(1, 2)?, &picks)
            }),
            element: Box::new(move |x, at| {
                let expert = x[2].get(&at[..1]) as usize;
                Sum::of((0..k).map(|step| x[0].get(&[at[0], 0, step]) * x[1].get(&[expert, at[2], step])))
            }),
            ..case
        }
    }
}
