//! Attention and its gradient as compositions, which store the scores. Their inputs and results are those of
//! the [primitives](super::attention_fused).

use wootz_kernel::Attended;

use super::attention_fused::Attention;
use super::creation::positions;
use crate::{Array, DType, Result, concatenate, keep, select};

impl Attention {
    /// The result and the statistics.
    pub(super) fn unfused(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let scores = self.scores(inputs)?;
        let maximum = scores.max(keep(-1))?.stop_gradient()?;
        let powers = (scores - &maximum).exp()?;
        let total = powers.sum(keep(-1))?;
        let result = in_groups(&(powers / &total), &inputs[2])?.astype(inputs[0].dtype())?;
        Ok(vec![result.swapaxes(1, 2)?, concatenate(&[maximum, total], -1)?])
    }

    /// `dq`, `dk` and `dv`.
    pub(super) fn unfused_gradient(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let ([weights, slopes], cotangent, q, k) = (self.slopes(inputs)?, &inputs[0], &inputs[3], &inputs[4]);
        let over_queries = |a: &Array, b: &Array| stacked(a, k)?.mt()?.matmul(&stacked(b, k)?);
        let gradients = [
            in_groups(&slopes, k)? * self.scale,
            over_queries(&slopes, q)? * self.scale,
            over_queries(&weights, cotangent)?,
        ];
        gradients.iter().map(|gradient| gradient.astype(q.dtype())?.swapaxes(1, 2)).collect()
    }

    /// The weights and the scores' cotangents, from the gradient's inputs.
    pub(super) fn slopes(&self, inputs: &[Array]) -> Result<[Array; 2]> {
        let (cotangent, statistics, row_sums, v) = (&inputs[0], &inputs[1], &inputs[2], &inputs[5]);
        let scores = self.scores(&inputs[3..])?;
        let weights = (&scores - statistics.narrow(3, ..1)?).exp()? / statistics.narrow(3, 1..)?;
        let slopes = &weights * (in_groups(cotangent, &v.mt()?)? - row_sums.expand_dims(-1)?);
        Ok([weights, select(scores.equal(Attended::MASKED)?, 0, slopes)?])
    }

    /// With −∞ outside the band.
    fn scores(&self, inputs: &[Array]) -> Result<Array> {
        let (queries, keys) = (inputs[0].shape()[2], inputs[1].shape()[2]);
        let mut scores = in_groups(&inputs[0], &inputs[1].mt()?)? * self.scale;
        match inputs.get(3) {
            Some(mask) if mask.dtype() == DType::Bool => scores = select(mask, scores, Attended::MASKED)?,
            Some(mask) => {
                let sum = scores + mask;
                scores = select(sum.less_equal(Attended::MASKED)?, Attended::MASKED, sum)?;
            }
            None => {}
        }
        let lead = positions(&[keys])? - positions(&[queries, 1])? + (queries as i64 - keys as i64);
        let in_band =
            lead.less_equal(self.band.ahead as i64)? & lead.greater_equal(-(self.band.behind as i64))?;
        select(in_band, scores, f64::NEG_INFINITY)
    }
}

/// `x`, widened, with the rows of each group of heads in one matrix, as `shared` has.
fn stacked(x: &Array, shared: &Array) -> Result<Array> {
    let (shape, groups) = (x.shape(), shared.shape()[1]);
    x.widened()?.reshape(&[shape[0], groups, shape[1] / groups * shape[2], shape[3]])
}

/// `x × shared`, widened, where each head of `shared` serves a group of the heads of `x`.
fn in_groups(x: &Array, shared: &Array) -> Result<Array> {
    let shape = x.shape();
    stacked(x, shared)?.matmul(shared)?.reshape(&[shape[0], shape[1], shape[2], shared.shape()[3]])
}
