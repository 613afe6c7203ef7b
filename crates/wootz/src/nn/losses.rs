//! Losses. Each is the mean over all examples, in `float32` or wider.
//!
//! ```
//! # use wootz::{nn::losses, *};
//! let (found, wanted) = (Array::from_slice(&[1.0f32, 5.0], &[2])?, Array::from_slice(&[2.0f32, 2.0], &[2])?);
//! assert_eq!(losses::l1(&found, &wanted)?.item::<f32>()?, 2.0);
//! assert_eq!(losses::mse(&found, &wanted)?.item::<f32>()?, 5.0);
//! assert_eq!(losses::huber(&found, &wanted, 2.0)?.item::<f32>()?, (0.5 + 4.0) / 2.0);
//! # Ok::<(), Error>(())
//! ```

use crate::{Array, DType, Error, Result, select};

/// Of logits `[.., classes]` and class indices `[..]`. [`Array::cross_entropy`] gives each example's own.
pub fn cross_entropy(logits: &Array, targets: &Array) -> Result<Array> {
    logits.cross_entropy(targets)?.mean(..)
}

/// Of logits and the probabilities that they should give.
pub fn binary_cross_entropy(logits: &Array, targets: &Array) -> Result<Array> {
    let logits = widened("binary_cross_entropy", logits, targets)?;
    // Unlike in `softplus(x) - x · target`, nothing cancels when a prediction is confident and right.
    let (if_false, if_true) = (logits.logaddexp(0)?, logits.negative()?.logaddexp(0)?);
    (if_false * (1.0 - targets) + if_true * targets).mean(..)
}

/// The absolute error.
pub fn l1(predictions: &Array, targets: &Array) -> Result<Array> {
    widened("l1", predictions, targets)?.sub(targets)?.abs()?.mean(..)
}

/// The squared error.
pub fn mse(predictions: &Array, targets: &Array) -> Result<Array> {
    widened("mse", predictions, targets)?.sub(targets)?.square()?.mean(..)
}

/// Half the squared error up to an error of `delta`, and a straight line from there on.
pub fn huber(predictions: &Array, targets: &Array, delta: f64) -> Result<Array> {
    if delta.is_nan() || delta <= 0.0 {
        return Err(Error::invalid("huber", format!("delta must be positive, not {delta}")));
    }
    let error = widened("huber", predictions, targets)?.sub(targets)?.abs()?;
    select(error.less(delta)?, error.square()? * 0.5, (error - 0.5 * delta) * delta)?.mean(..)
}

/// The shapes must be equal: `[n, 1]` would broadcast against `[n]`, and compare every pair.
fn widened(op: &'static str, predictions: &Array, targets: &Array) -> Result<Array> {
    let (left, right) = (&predictions.spec().shape, &targets.spec().shape);
    if left != right {
        return Err(Error::invalid(op, format!("predictions {left} and targets {right} differ in shape")));
    }
    predictions.astype(predictions.dtype().promote(DType::F32))
}
