//! Logic, special values and approximate equality, all composed of simpler ops.

use super::operand::inexact;
use crate::{Array, DType, Error, Operand, Result, bf16, f16, full, scalar, select};

impl Array {
    /// Whether each element is zero.
    pub fn logical_not(&self) -> Result<Array> {
        self.astype(DType::Bool)?.bitwise_invert()
    }

    /// Whether neither is zero.
    pub fn logical_and(&self, other: impl Into<Operand>) -> Result<Array> {
        self.astype(DType::Bool)?.bitwise_and(other.into().to_array(DType::Bool)?)
    }

    /// Whether either is not zero.
    pub fn logical_or(&self, other: impl Into<Operand>) -> Result<Array> {
        self.astype(DType::Bool)?.bitwise_or(other.into().to_array(DType::Bool)?)
    }

    /// Whether exactly one is not zero.
    pub fn logical_xor(&self, other: impl Into<Operand>) -> Result<Array> {
        self.astype(DType::Bool)?.bitwise_xor(other.into().to_array(DType::Bool)?)
    }

    /// Whether each element is NaN.
    pub fn isnan(&self) -> Result<Array> {
        self.not_equal(self)
    }

    /// Whether each element is positive infinity.
    pub fn isposinf(&self) -> Result<Array> {
        self.is_exactly(f64::INFINITY)
    }

    /// Whether each element is negative infinity.
    pub fn isneginf(&self) -> Result<Array> {
        self.is_exactly(f64::NEG_INFINITY)
    }

    /// Whether each element, or either part of a complex one, is infinite.
    pub fn isinf(&self) -> Result<Array> {
        match self.dtype() {
            DType::C64 => self.real()?.isinf()?.bitwise_or(self.imag()?.isinf()?),
            _ => self.abs()?.isposinf(),
        }
    }

    /// Whether each element is neither infinite nor NaN.
    pub fn isfinite(&self) -> Result<Array> {
        Ok(!(self.isinf()? | self.isnan()?))
    }

    /// Replaces NaN and the infinities. By default those become the dtype's greatest and least numbers.
    pub fn nan_to_num(&self, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Result<Array> {
        let greatest = match self.dtype() {
            DType::F16 => f16::MAX.to_f64(),
            DType::BF16 => bf16::MAX.to_f64(),
            DType::F32 => f32::MAX.into(),
            DType::F64 => f64::MAX,
            DType::C64 if posinf.is_some() && neginf.is_some() => f64::NAN, // no default is needed
            found @ DType::C64 => {
                return Err(Error::DType { op: "nan_to_num", found, needed: "real numbers" });
            }
            _ => return Ok(self.clone()),
        };
        let finite = select(self.isneginf()?, neginf.unwrap_or(-greatest), self)?;
        select(self.isnan()?, nan, select(self.isposinf()?, posinf.unwrap_or(greatest), finite)?)
    }

    /// Each element brought into the range from `low` to `high`.
    pub fn clip(&self, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<Array> {
        self.maximum(low)?.minimum(high)
    }

    /// Whether `|x - y| <= atol + rtol · |y|`. An infinity is close only to itself.
    pub fn isclose(&self, other: &Array, rtol: f64, atol: f64, equal_nan: bool) -> Result<Array> {
        let dtype = inexact(self.dtype().promote(other.dtype())).widened();
        let (x, y) = (self.astype(dtype)?, other.astype(dtype)?);
        let near = x.sub(&y)?.abs()?.less_equal(atol + rtol * y.abs()?)? & y.isfinite()?;
        Ok(near | (self.same_values(other, equal_nan)? & !y.isfinite()?))
    }

    /// Whether every element [is close](Self::isclose).
    pub fn allclose(&self, other: &Array, rtol: f64, atol: f64, equal_nan: bool) -> Result<Array> {
        self.isclose(other, rtol, atol, equal_nan)?.all(..)
    }

    /// Whether the two have the same shape and values.
    pub fn array_equal(&self, other: &Array, equal_nan: bool) -> Result<Array> {
        if self.shape() == other.shape() {
            self.same_values(other, equal_nan)?.all(..)
        } else {
            scalar(false)
        }
    }

    fn same_values(&self, other: &Array, equal_nan: bool) -> Result<Array> {
        let equal = self.equal(other)?;
        Ok(if equal_nan { equal | (self.isnan()? & other.isnan()?) } else { equal })
    }

    fn is_exactly(&self, infinity: f64) -> Result<Array> {
        if self.dtype().is_inexact() { self.equal(infinity) } else { full(self.shape(), false, DType::Bool) }
    }
}
