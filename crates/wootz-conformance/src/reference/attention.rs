//! Attention and its gradient, with the whole matrix of scores of one head at a time.

use wootz_kernel::Scalar::Float;
use wootz_kernel::{Attended, Attention, AttentionGradient, AttentionShape, DType};

use super::estimate::{Estimate, epsilon, least_normal, sum_error};
use super::matmul::{TF32_ERROR, multiply};
use super::{reals, transposed};

/// The error of the few steps around each weight (`exp`, rescalings, a reciprocal), in units of ε.
const STEPS_ERROR: f64 = 16.0;

/// A number, and how far from it a kernel's may be.
#[derive(Clone, Copy, Default)]
struct Rough {
    value: f64,
    error: f64,
}

impl From<Rough> for Estimate {
    fn from(Rough { value, error }: Rough) -> Estimate {
        Estimate::within(Float(value), error)
    }
}

/// The result, and the statistics if they are wanted.
pub fn attention(kernel: &Attention, buffers: &[Vec<u8>]) -> Vec<Vec<Estimate>> {
    let operands = Operands::new(&kernel.attended, buffers);
    let AttentionShape { batch, queries, keys, width, .. } = operands.shape;
    let (mut results, mut statistics) = (Vec::new(), Vec::new());
    for head in 0..batch * operands.shape.heads() {
        let mut weights = Vec::new();
        for scores in operands.scores(head).chunks(keys) {
            let maximum = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
            let powers: Vec<_> = scores.iter().map(|&score| operands.power(score, maximum)).collect();
            let total: f64 = powers.iter().map(|power| power.value).sum();
            let total_error =
                powers.iter().map(|power| power.error).sum::<f64>() + total * sum_error(keys, operands.dtype);
            let rivals = scores.iter().filter(|score| score.value + score.error >= maximum - 1.0);
            let maximum_error = rivals.map(|score| score.error).fold(0.0, f64::max);
            statistics.push(Rough { value: maximum, error: maximum_error }.into());
            statistics.push(Rough { value: total, error: total_error + total * maximum_error }.into());
            weights.extend(powers.iter().map(|power| Rough {
                value: power.value / total,
                error: (power.error + power.value * total_error / total) / total,
            }));
        }
        let product = operands.product(&weights, operands.values(head), [queries, width, keys], 1.0);
        results.extend(product.into_iter().map(Estimate::from));
    }
    [results, statistics].into_iter().take(kernel.outputs.len()).collect()
}

/// `dq`, `dk` and `dv`, by a kernel whose weights, slopes, terms and partial sums may each be off by a further `lost`.
pub fn gradient(kernel: &AttentionGradient, buffers: &[Vec<u8>], lost: f64) -> Vec<Vec<Estimate>> {
    let operands = Operands::new(&kernel.attended, buffers);
    let AttentionShape { batch, key_heads, group, queries, keys, depth, width, .. } = operands.shape;
    let [cotangent, statistics, row_sums] =
        [&kernel.cotangent, &kernel.statistics, &kernel.row_sums].map(|view| reals(view, buffers));
    let (mut gradients, scale) = (vec![Vec::new(); 3], kernel.attended.scale);
    // The heads of a group are stacked, so that one product sums over them too.
    let rows = group * queries;
    for key_head in 0..batch * key_heads {
        let (head, cotangent) = (key_head * group, &cotangent[key_head * rows * width..][..rows * width]);
        let scores = (head..head + group).flat_map(|head| operands.scores(head));
        let pulls = operands.dots(cotangent, operands.values(head), width);
        let (mut weights, mut slopes) = (Vec::new(), Vec::new());
        for (place, (score, pull)) in scores.zip(pulls).enumerate() {
            let row = key_head * rows + place / keys;
            let (power, total) = (operands.power(score, statistics[2 * row]), statistics[2 * row + 1]);
            let weight = Rough { value: power.value / total, error: power.error / total + lost };
            let excess = pull.value - row_sums[row];
            let excess_error = pull.error + 2.0 * epsilon(operands.dtype) * row_sums[row].abs();
            let error = weight.error * excess.abs() + weight.value * excess_error + lost;
            let slope = Rough { value: weight.value * excess, error };
            weights.push(weight);
            slopes.push(if score.value == Attended::MASKED { Rough::default() } else { slope });
        }
        let q = &operands.q[key_head * rows * depth..][..rows * depth];
        let products = [
            operands.product(&slopes, operands.keys(head), [rows, depth, keys], scale),
            operands.product(&transposed(&slopes, keys), q, [keys, depth, rows], scale),
            operands.product(&transposed(&weights, keys), cotangent, [keys, width, rows], 1.0),
        ];
        for ((gradient, product), terms) in gradients.iter_mut().zip(products).zip([keys, rows, rows]) {
            let lost = 2.0 * terms as f64 * lost * scale.abs().max(1.0);
            gradient
                .extend(product.into_iter().map(|x| Estimate::from(Rough { error: x.error + lost, ..x })));
        }
    }
    gradients
}

/// The elements that both kernels read. Heads of queries are counted through the whole batch.
struct Operands<'a> {
    attended: &'a Attended,
    shape: AttentionShape,
    dtype: DType,
    q: Vec<f64>,
    k: Vec<f64>,
    v: Vec<f64>,
    mask: Vec<f64>,
    /// What rounding both factors of a term may cost.
    tf32_error: f64,
}

impl<'a> Operands<'a> {
    fn new(attended: &'a Attended, buffers: &[Vec<u8>]) -> Self {
        let [q, k, v] = [&attended.q, &attended.k, &attended.v].map(|view| reals(view, buffers));
        let mask = attended.mask.as_ref().map_or(Vec::new(), |mask| reals(mask, buffers));
        let dtype = attended.q.dtype;
        let tf32_error = if attended.allow_tf32 && dtype == DType::F32 { TF32_ERROR } else { 0.0 };
        Operands { attended, shape: attended.shape(), dtype, q, k, v, mask, tf32_error }
    }

    fn keys(&self, head: usize) -> &[f64] {
        let size = self.shape.keys * self.shape.depth;
        &self.k[head / self.shape.group * size..][..size]
    }

    fn values(&self, head: usize) -> &[f64] {
        let size = self.shape.keys * self.shape.width;
        &self.v[head / self.shape.group * size..][..size]
    }

    /// `[queries, keys]`, with −∞ outside the band.
    fn scores(&self, head: usize) -> Vec<Rough> {
        let AttentionShape { queries, keys, depth, .. } = self.shape;
        let dots = self.dots(&self.q[head * queries * depth..][..queries * depth], self.keys(head), depth);
        let (scale, exactly) = (self.attended.scale, |value| Rough { value, error: 0.0 });
        let score = |(place, dot): (usize, Rough)| {
            let (query, key) = (place / keys, place % keys);
            let mask = self
                .attended
                .mask
                .as_ref()
                .map(|view| (view.dtype, self.mask[head * queries * keys + place]));
            let added = match mask {
                Some((DType::Bool, 0.0)) => f64::NEG_INFINITY,
                Some((DType::Bool, _)) | None => 0.0,
                Some((_, added)) => added,
            };
            let value = scale * dot.value + added;
            if !self.shape.keys_of(query..query + 1).contains(&key) {
                exactly(f64::NEG_INFINITY)
            } else if value <= Attended::MASKED {
                exactly(Attended::MASKED)
            } else {
                Rough { value, error: scale.abs() * dot.error + 2.0 * epsilon(self.dtype) * added.abs() }
            }
        };
        dots.into_iter().enumerate().map(score).collect()
    }

    /// `exp(score - maximum)`, which magnifies the rounding of its argument.
    fn power(&self, score: Rough, maximum: f64) -> Rough {
        let value = (score.value - maximum).exp();
        if value == 0.0 {
            return Rough::default();
        }
        let sizes = if maximum == Attended::MASKED { 0.0 } else { score.value.abs() + maximum.abs() };
        let share = score.error + (STEPS_ERROR + 2.0 * sizes) * epsilon(self.dtype);
        Rough { value, error: value * share + least_normal(self.dtype) }
    }

    /// `a × bᵀ`, where the rows of both have `length` elements.
    fn dots(&self, a: &[f64], b: &[f64], length: usize) -> Vec<Rough> {
        let (sizes, b) = ([a.len() / length, b.len() / length, length], transposed(b, length));
        let share = sum_error(length, self.dtype) + self.tf32_error;
        let masses = multiply(&magnitudes(a), &magnitudes(&b), sizes);
        multiply(a, &b, sizes)
            .into_iter()
            .zip(masses)
            .map(|(value, mass)| Rough { value, error: share * mass })
            .collect()
    }

    /// `scale · a × b`, where `a` may be rounded to the dtype first, before or after it is scaled.
    fn product(&self, a: &[Rough], b: &[f64], sizes: [usize; 3], scale: f64) -> Vec<Rough> {
        let (rounding, underflow) = match self.dtype {
            DType::BF16 => (2f64.powi(-8), 0.0),
            DType::F16 => (2f64.powi(-11), 2f64.powi(-25)),
            _ => (self.tf32_error, 0.0),
        };
        let share = rounding + sum_error(sizes[2], self.dtype);
        let error = |x: &Rough| match x.value {
            0.0 => x.error * scale.abs(),
            _ => (x.error + share * x.value.abs()) * scale.abs() + underflow * scale.abs().max(1.0),
        };
        let values = multiply(&a.iter().map(|x| x.value * scale).collect::<Vec<_>>(), b, sizes);
        let errors = multiply(&a.iter().map(error).collect::<Vec<_>>(), &magnitudes(b), sizes);
        values.into_iter().zip(errors).map(|(value, error)| Rough { value, error }).collect()
    }
}

fn magnitudes(matrix: &[f64]) -> Vec<f64> {
    matrix.iter().map(|x| x.abs()).collect()
}
