//! Rotary position embedding.

use std::ops::Range;

use crate::{Array, DType, Error, Result, Shape, arange, eval, stack};

/// Turns elements `i` and `i + width / 2` of each head as a pair, by its position times frequency `i`.
///
/// It has no parameters, only tables of sines and cosines, which are computed once.
///
/// ```
/// # use wootz::{nn::Rotary, *};
/// let rotary = Rotary::new(&Rotary::frequencies(2, 10_000.0), 100, DType::F32)?;
/// let x = Array::from_slice(&[1.0f32, 0.0], &[1, 1, 2])?; // one position, one head
/// let turned = rotary.at(3..4)?.forward(&x)?.to_vec::<f32>()?;
/// assert!((turned[0] - 3f32.cos()).abs() < 1e-6 && (turned[1] - 3f32.sin()).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rotary {
    /// `[positions, 1, 1, width / 2]`.
    cos: Array,
    /// `[positions, 1, 2, width / 2]`, negated for the first of a pair.
    sin: Array,
}

impl Rotary {
    /// The usual frequencies for heads of an even `width`: they fall geometrically from 1 towards `1 / base`.
    pub fn frequencies(width: usize, base: f64) -> Vec<f64> {
        (0..width / 2).map(|pair| base.powf(-2.0 * pair as f64 / width as f64)).collect()
    }

    /// Computes the tables for `0..positions`. Angles are in `float32` at least, whatever `dtype` is.
    pub fn new(frequencies: &[f64], positions: usize, dtype: DType) -> Result<Rotary> {
        if !dtype.is_float() {
            return Err(Error::DType { op: "rotary", found: dtype, needed: "a floating-point dtype" });
        }
        let frequencies = Array::from_slice(frequencies, &[frequencies.len()])?.astype(dtype.widened())?;
        let angles = arange(0, positions as u64, 1, dtype.widened())?.outer(&frequencies)?.expand_dims(1)?;
        let (cos, sin) = (angles.cos()?.astype(dtype)?, angles.sin()?.astype(dtype)?);
        let tables = [cos.expand_dims(2)?, stack(&[-&sin, sin], 2)?];
        eval(&tables)?;
        let [cos, sin] = tables;
        Ok(Rotary { cos, sin })
    }

    /// The embedding of only these positions, for the next part of a sequence. It copies nothing.
    pub fn at(&self, positions: Range<usize>) -> Result<Rotary> {
        let known = self.cos.shape()[0];
        if positions.end > known {
            return Err(Error::invalid(
                "rotary",
                format!("positions {positions:?} are not all below {known}"),
            ));
        }
        Ok(Rotary { cos: self.cos.narrow(0, positions.clone())?, sin: self.sin.narrow(0, positions)? })
    }

    /// Turns `[.., positions, heads, width]`, in one kernel.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        let (positions, pairs) = (self.cos.shape()[0], self.cos.shape()[3]);
        if !matches!(*x.shape(), [.., length, _, width] if length == positions && width == 2 * pairs) {
            let (width, found) = (2 * pairs, Shape::from(x.shape()));
            let reason = format!("needs shape (.., {positions}, heads, {width}), not {found}");
            return Err(Error::invalid("rotary", reason));
        }
        // With the halves along an axis of their own, swapping them is a view.
        let halves = x.unflatten(-1, &[2, pairs])?;
        (&halves * &self.cos + halves.flip(-2)? * &self.sin).reshape(x.shape())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain;

    #[test]
    fn each_pair_turns_by_its_own_angle() -> Result<()> {
        let values: Vec<f64> = (0..24).map(f64::from).collect();
        let rotary = Rotary::new(&Rotary::frequencies(4, 100.0), 9, DType::F64)?;
        let turned = rotary.at(6..9)?.forward(&Array::from_slice(&values, &[3, 2, 4])?)?;
        assert_eq!(explain(&turned)?.kernels.len(), 1);
        for (row, (x, y)) in values.chunks(4).zip(turned.to_vec::<f64>()?.chunks(4)).enumerate() {
            for (i, frequency) in [1.0, 0.1].into_iter().enumerate() {
                let (sin, cos) = ((6 + row / 2) as f64 * frequency).sin_cos();
                assert!((y[i] - (x[i] * cos - x[i + 2] * sin)).abs() < 1e-12);
                assert!((y[i + 2] - (x[i + 2] * cos + x[i] * sin)).abs() < 1e-12);
            }
        }
        assert!(rotary.at(8..10).is_err());
        assert!(rotary.at(0..1)?.forward(&turned).is_err(), "one position must not broadcast over three");
        Ok(())
    }
}
