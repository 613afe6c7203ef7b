//! Activation functions. Each fuses into the product before it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::{Array, Result};

/// `max(x, 0)`.
pub fn relu(x: &Array) -> Result<Array> {
    x.maximum(0)
}

/// `x · sigmoid(x)`.
pub fn silu(x: &Array) -> Result<Array> {
    gated(x, Array::sigmoid)
}

/// `x · Φ(x)`, where `Φ` is the normal distribution function.
pub fn gelu(x: &Array) -> Result<Array> {
    gated(x, |x| (x.mul(FRAC_1_SQRT_2)?.erf()? + 1.0).mul(0.5))
}

/// [`gelu`] with `Φ` approximated through `tanh`, as in GPT-2.
pub fn gelu_approx(x: &Array) -> Result<Array> {
    gated(x, |x| {
        let cubic = (x.square()? * 0.044715 + 1.0) * x;
        ((cubic * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).tanh()? + 1.0).mul(0.5)
    })
}

/// `x · gate(x)`. Half types compute in `float32` and round once.
fn gated(x: &Array, gate: impl FnOnce(&Array) -> Result<Array>) -> Result<Array> {
    let wide = x.astype(x.dtype().widened())?;
    let y = wide.mul(gate(&wide)?)?;
    if x.dtype().is_half() { y.astype(x.dtype()) } else { Ok(y) }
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
