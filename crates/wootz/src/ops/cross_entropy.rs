//! The cross entropy of logits and class indices.

use super::selection::Selection;
use crate::graph::Call;
use crate::{Array, DType, Error, Result, arange, keep, select};

const OP: &str = "cross_entropy";

impl Array {
    /// `logsumexp(logits) - logits[target]` along the last axis, in `float32` or wider.
    ///
    /// It reads the logits twice, and its gradient once. Neither stores a wider copy of them. A target that is
    /// negative or too large is an [`Error::Index`] when the loss or its gradient is evaluated.
    ///
    /// ```
    /// # use wootz::*;
    /// let losses = zeros(&[2, 10], DType::BF16)?.cross_entropy(&Array::from_slice(&[3, 9], &[2])?)?;
    /// assert!((losses.mean(..)?.item::<f32>()? - 10f32.ln()).abs() < 1e-6);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cross_entropy(&self, targets: &Array) -> Result<Array> {
        let (shape, last) = (&self.spec().shape, self.last_axis(OP)?);
        if !self.dtype().is_float() {
            return Err(Error::DType { op: OP, found: self.dtype(), needed: "floating-point logits" });
        } else if !targets.dtype().is_integer() {
            return Err(Error::DType { op: OP, found: targets.dtype(), needed: "integer targets" });
        } else if targets.shape() != &shape[..last] || shape[last] == 0 {
            let found = &targets.spec().shape;
            let reason =
                format!("logits {shape} need the shape of targets {found}, and then at least one class");
            return Err(Error::invalid(OP, reason));
        }
        let (targets, maximum) = (targets.expand_dims(-1)?, self.stop_gradient()?.max(keep(-1))?);
        let total = shifted(self, &maximum)?.exp()?.sum(keep(-1))?;
        let picked = Selection::along_axis(OP, shape, &targets, last)?.unwrapped().read(self)?;
        // Beside an infinite logit the total is NaN, but every other class is infinitely unlikely.
        let loss = select(maximum.isposinf()?, 0, total.log()?)? - shifted(&picked, &maximum)?;
        loss.with_gradient([self.clone(), targets, maximum, total], gradient)?.squeeze(-1)
    }
}

/// Each use gets its own nodes, since what two kernels share is stored.
fn shifted(logits: &Array, maximum: &Array) -> Result<Array> {
    Ok(logits.widened()? - maximum)
}

/// One pass, where the gradient of the parts would take three and round twice.
fn gradient(call: &Call, cotangent: &Array) -> Result<Vec<Array>> {
    let [logits, targets, maximum, total] = call.inputs else { unreachable!("these were saved") };
    let classes = arange(0, logits.dim(-1)? as u64, 1, DType::I32)?;
    // The loss gives the target's probability less one without cancelling, and passes on a bad index.
    let at_target = call.output.negative()?.expm1()? * cotangent;
    let elsewhere = shifted(logits, maximum)?.exp()? * (cotangent / total);
    let slopes = select(classes.equal(targets.astype(DType::I32)?)?, at_target, elsewhere)?;
    Ok(vec![slopes.astype(logits.dtype())?])
}
