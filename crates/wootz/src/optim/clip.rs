//! Gradient clipping.

use super::require_size;
use crate::{Array, Result, Tree, concatenate, scalar, select};

/// Scales a tree down so that its norm, as one long vector, is at most `limit`. It also gives the norm before.
///
/// ```
/// # use wootz::{optim::clip_norm, *};
/// let (clipped, norm) = clip_norm(&[scalar(3.0)?, scalar(-4.0)?], 2.5)?;
/// assert_eq!((clipped[1].item::<f32>()?, norm.item::<f32>()?), (-2.0, 5.0));
/// assert_eq!(clip_norm(&scalar(1.0)?, 2.5)?.0.item::<f32>()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
pub fn clip_norm<T: Tree>(gradients: &T, limit: f64) -> Result<(T, Array)> {
    require_size("clip_norm", "the limit", limit)?;
    let mut squares = vec![scalar(0.0)?.reshape(&[1])?];
    for array in gradients.arrays() {
        squares.push(array.widened()?.abs()?.square()?.sum(..)?.reshape(&[1])?);
    }
    let norm = concatenate(&squares, 0)?.sum(..)?.sqrt()?;
    let factor = select(norm.greater(limit)?, limit / &norm, 1)?;
    Ok((gradients.try_map(|_, array| array.widened()?.mul(&factor)?.astype(array.dtype()))?, norm))
}
