//! Dropout.

use crate::{Array, Error, Result, random, select};

/// Zeroes each element with some probability, and scales the others to keep the mean.
///
/// ```
/// # use wootz::{nn::Dropout, *};
/// let (dropout, x) = (Dropout::new(0.75)?, ones(&[10_000], DType::F32)?);
/// let thinned = dropout.forward(&x, Some(&random::key(0)?))?;
/// assert_eq!(thinned.max(..)?.item::<f32>()?, 4.0);
/// assert!((thinned.mean(..)?.item::<f32>()? - 1.0).abs() < 0.1);
/// assert_eq!(dropout.forward(&x, None)?.min(..)?.item::<f32>()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    kept: f64,
}

impl Dropout {
    /// `probability` is at least 0 and less than 1.
    pub fn new(probability: f64) -> Result<Dropout> {
        if !(0.0..1.0).contains(&probability) {
            let reason = format!("the probability must be at least 0 and less than 1, not {probability}");
            return Err(Error::invalid("dropout", reason));
        }
        Ok(Dropout { kept: 1.0 - probability })
    }

    /// Training passes a fresh [key](random::key) for each call. Without one, `x` comes back as it is.
    pub fn forward(&self, x: &Array, key: Option<&Array>) -> Result<Array> {
        if key.is_none() || self.kept == 1.0 {
            return Ok(x.clone());
        }
        let scaled = x.widened()?.mul(self.kept.recip())?;
        let y = select(random::bernoulli(self.kept, x.shape(), key)?, scaled, 0)?;
        if x.dtype().is_half() { y.astype(x.dtype()) } else { Ok(y) }
    }
}
