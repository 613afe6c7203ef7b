//! Activation functions. Each fuses into the product before it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::graph::Call;
use crate::{Array, Result, select};

/// `max(x, 0)`.
pub fn relu(x: &Array) -> Result<Array> {
    // The result tells which side was taken, and the next layer keeps it anyway. So `x` need not be stored.
    let rule = |call: &Call, dy: &Array| Ok(vec![select(call.output.greater(0)?, dy, 0)?]);
    x.maximum(0)?.with_gradient([x.clone()], rule)
}

/// `x · sigmoid(x)`.
pub fn silu(x: &Array) -> Result<Array> {
    gated(x, |x| logistic(x, 1.0))
}

/// `x · Φ(x)`, where `Φ` is the normal distribution function.
pub fn gelu(x: &Array) -> Result<Array> {
    gated(x, |x| {
        let density = (x.square()? * -0.5).exp()? * (ROOT_OF_2_OVER_PI / 2.0);
        Ok(((x.mul(FRAC_1_SQRT_2)?.erf()? + 1.0) * 0.5, density))
    })
}

/// [`gelu`] with `Φ` approximated through `tanh`, as in GPT-2.
pub fn gelu_approx(x: &Array) -> Result<Array> {
    const CUBIC: f64 = 0.044715;
    gated(x, |x| {
        let square = x.square()?;
        let tanh = ((&square * CUBIC + 1.0) * x * ROOT_OF_2_OVER_PI).tanh()?;
        // Where the bound acts, `tanh` is flat, and an infinite square would turn that zero into NaN.
        let inner_slope = square.minimum(1e6)? * (1.5 * CUBIC * ROOT_OF_2_OVER_PI) + 0.5 * ROOT_OF_2_OVER_PI;
        Ok(((&tanh + 1.0) * 0.5, (1.0 - tanh.square()?) * inner_slope))
    })
}

/// [`gelu`] with `Φ(x)` approximated by `sigmoid(1.702 x)`.
pub fn gelu_fast_approx(x: &Array) -> Result<Array> {
    gated(x, |x| logistic(x, 1.702))
}

const ROOT_OF_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// `sigmoid(steepness · x)` and its slope.
fn logistic(x: &Array, steepness: f64) -> Result<(Array, Array)> {
    let steeper = |x: &Array| if steepness == 1.0 { x.clone() } else { x * steepness };
    let gate = steeper(x).sigmoid()?;
    let slope = steeper(&(&gate * (1.0 - &gate)));
    Ok((gate, slope))
}

/// `x · gate(x)`, where `gate` gives its value and its slope. Half types compute in `float32` and round once.
///
/// The gradient computes the gate again, so only `x` is stored for it.
fn gated(x: &Array, gate: fn(&Array) -> Result<(Array, Array)>) -> Result<Array> {
    let y = {
        let x = x.widened()?;
        x.mul(gate(&x)?.0)?
    };
    let y = if x.dtype().is_half() { y.astype(x.dtype())? } else { y };
    y.with_gradient([x.clone()], move |call, dy| {
        let x = call.inputs[0].widened()?;
        let (value, slope) = gate(&x)?;
        Ok(vec![((value + x * slope) * dy).astype(dy.dtype())?])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn activations_have_their_known_values() -> Result<()> {
        let x = Array::from_slice(&[-2.0, 0.0, 1.0], &[3])?;
        for (activation, want) in [
            (relu as fn(&Array) -> Result<Array>, [0.0, 0.0, 1.0]),
            (silu, [-0.238_405_844, 0.0, 0.731_058_579]),
            (gelu, [-0.045_500_264, 0.0, 0.841_344_746]),
            (gelu_approx, [-0.045_402_306, 0.0, 0.841_191_991]),
        ] {
            let want = Array::from_slice(&want, &[3])?;
            assert!(activation(&x)?.allclose(&want, 0.0, 1e-9, false)?.item::<bool>()?, "{want}");
            let half = activation(&x.astype(DType::BF16)?)?;
            assert_eq!(half.to_vec::<crate::bf16>()?, want.astype(DType::BF16)?.to_vec()?);
        }
        Ok(())
    }
}
