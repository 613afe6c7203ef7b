//! Max and average pooling: reductions over sliding windows.

use super::axes::named;
use super::per_axis::{PerAxis, setters};
use crate::{Array, Axes, DType, Error, Result, Scalar, full};

/// The settings of [`Array::max_pool`] and [`Array::avg_pool`].
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    window: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
}

impl Pool {
    /// Windows of this size, side by side and with no padding.
    pub fn new(window: impl Into<PerAxis>) -> Pool {
        let window = window.into();
        Pool { stride: window.clone(), window, padding: 0.into() }
    }

    setters! {
        /// The distance between neighbouring windows.
        stride,
        /// How far the windows reach past each end of the input.
        padding,
    }

    /// The windows of `x` with `border` around it, and the axes that run within a window.
    fn windows(&self, op: &'static str, x: &Array, border: f64) -> Result<(Array, Axes)> {
        let rank = x.ndim().saturating_sub(2);
        if rank == 0 {
            let reason =
                format!("needs an input (batch, .., channels) with a spatial axis, not {}", x.spec().shape);
            return Err(Error::invalid(op, reason));
        }
        let window = self.window.resolve(op, "the window", rank, 1)?;
        let stride = self.stride.resolve(op, "stride", rank, 1)?;
        let padding = self.padding.resolve(op, "padding", rank, 0)?;
        let widths: Vec<_> =
            [&[0], &padding[..], &[0]].concat().iter().map(|&p| (p as usize, p as usize)).collect();
        let mut windows = x.pad(&widths, full(&[], Scalar::Float(border), x.dtype())?)?;
        for axis in (0..rank).rev() {
            let (size, padded) = (window[axis] as usize, windows.shape()[axis + 1]);
            if size > padded {
                let sizes = format!("the window spans {size}, the input only {padded} with its padding");
                return Err(Error::invalid(
                    op,
                    format!("along spatial axis {axis} {sizes}; channels go last"),
                ));
            }
            windows = windows.windows(axis as isize + 1, size, stride[axis] as usize)?;
        }
        Ok((windows, named((1..=rank).map(|axis| 2 * axis))))
    }
}

impl Array {
    /// The greatest element in each window of `[batch, ..spatial, channels]`. Padding never wins.
    ///
    /// ```
    /// # use wootz::*;
    /// let image = arange(0, 16, 1, DType::F32)?.reshape(&[1, 4, 4, 1])?;
    /// assert_eq!(image.max_pool(&Pool::new(2))?.to_vec::<f32>()?, [5.0, 7.0, 13.0, 15.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool(&self, pool: &Pool) -> Result<Array> {
        let least = if self.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        let (windows, axes) = pool.windows("max_pool", self, least)?;
        windows.max(axes)
    }

    /// The mean of each window of `[batch, ..spatial, channels]`. Padding counts, as zeros.
    pub fn avg_pool(&self, pool: &Pool) -> Result<Array> {
        let (windows, axes) = pool.windows("avg_pool", self, 0.0)?;
        windows.mean(axes)
    }
}
