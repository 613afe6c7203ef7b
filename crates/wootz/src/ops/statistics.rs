//! Means and variances. Half types are widened first, so that a large sum cannot overflow.

use super::operand::inexact;
use crate::{Array, Axes, DType, Result, keep};

impl Array {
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
