//! Counts, differences, means and variances. Half types are widened first, so that a large sum cannot overflow.

use super::limits::{MOST_STEPS, check_count};
use super::operand::inexact;
use crate::{Array, Axes, DType, Result, keep};

impl Array {
    /// How many elements along `axes` are not zero, as `int32`.
    ///
    /// ```
    /// # use wootz::*;
    /// assert_eq!(eye(3, 3, 1, DType::F32)?.count_nonzero(..)?.item::<i32>()?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn count_nonzero(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.astype(DType::Bool)?.astype(DType::I32)?.sum(axes)
    }

    /// The [`min`](Self::min) and the [`max`](Self::max) along `axes`.
    ///
    /// ```
    /// # use wootz::*;
    /// let (least, greatest) = arange(2, 6, 1, DType::I32)?.minmax(..)?;
    /// assert_eq!((least.item::<i32>()?, greatest.item::<i32>()?), (2, 5));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn minmax(&self, axes: impl Into<Axes>) -> Result<(Array, Array)> {
        let axes = axes.into();
        Ok((self.min(axes.clone())?, self.max(axes)?))
    }

    /// Each entry along `axis` less the one before it, `times` over.
    ///
    /// ```
    /// # use wootz::*;
    /// assert_eq!(Array::from_slice(&[1, 4, 9, 16], &[4])?.diff(2, 0)?.to_vec::<i32>()?, [2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn diff(&self, times: usize, axis: isize) -> Result<Array> {
        if times >= self.shape()[self.axis("diff", axis)?] {
            return self.narrow(axis, ..0);
        }
        check_count("diff", "differences", times, MOST_STEPS)?;
        (0..times).try_fold(self.clone(), |x, _| x.narrow(axis, 1..)?.sub(x.narrow(axis, ..-1)?))
    }

    /// The mean along `axes`, in floating point.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Array> {
        let dtype = inexact(self.dtype());
        self.astype(dtype.widened())?.average("mean", axes.into(), 0.0)?.astype(dtype)
    }

    /// The variance along `axes`: the squared distances from the mean, summed, over their count less `ddof`.
    pub fn var(&self, axes: impl Into<Axes>, ddof: f64) -> Result<Array> {
        self.wide_variance("var", axes.into(), ddof)?.astype(self.spread_dtype())
    }

    /// The square root of the [variance](Self::var).
    pub fn std(&self, axes: impl Into<Axes>, ddof: f64) -> Result<Array> {
        self.wide_variance("std", axes.into(), ddof)?.sqrt()?.astype(self.spread_dtype())
    }

    fn spread_dtype(&self) -> DType {
        if self.dtype().is_float() { self.dtype() } else { DType::F32 }
    }

    fn wide_variance(&self, op: &'static str, axes: Axes, ddof: f64) -> Result<Array> {
        let wide = self.astype(inexact(self.dtype()).widened())?;
        let distance = wide.sub(wide.average(op, keep(axes.clone()), 0.0)?)?;
        distance.mul(distance.conj()?)?.real()?.average(op, axes, ddof)
    }

    fn average(&self, op: &'static str, axes: Axes, ddof: f64) -> Result<Array> {
        let count: usize = axes.resolve(op, self.ndim())?.iter().map(|&axis| self.shape()[axis]).product();
        self.sum(axes)?.div((count as f64 - ddof).max(0.0))
    }
}
