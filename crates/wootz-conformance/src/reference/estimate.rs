//! A right answer, and how far from it a result may be.

use std::fmt;

use wootz_kernel::{DType, Scalar};

/// What one element must be.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// The answer, before it is rounded or wrapped to its dtype.
    pub value: Scalar,
    tolerance: Tolerance,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tolerance {
    /// These very bytes, a NaN's too.
    Bytes([u8; 8]),
    /// These very bytes, but it may change places with such elements next to it in its row.
    AnyOrder([u8; 8]),
    /// The same bits, but for a NaN's.
    Exact,
    /// The rounding of some number this close. Zeros of both signs are equal.
    Within(f64),
    /// The contracts leave it open.
    Unspecified,
}

impl Estimate {
    pub(crate) fn exactly(value: Scalar) -> Estimate {
        Estimate { value, tolerance: Tolerance::Exact }
    }

    /// The element of `dtype` that `bytes` starts with, bit for bit.
    pub(crate) fn copy_of(bytes: &[u8], dtype: DType) -> Estimate {
        let padded = std::array::from_fn(|i| if i < dtype.size() { bytes[i] } else { 0 });
        Estimate { value: Scalar::from_bytes(bytes, dtype), tolerance: Tolerance::Bytes(padded) }
    }

    /// Lets a copy change places with its neighbours.
    pub(crate) fn in_any_order(self) -> Estimate {
        let Tolerance::Bytes(bytes) = self.tolerance else { unreachable!("only copies are sorted") };
        Estimate { tolerance: Tolerance::AnyOrder(bytes), ..self }
    }

    /// Exact, but for the sign of a zero.
    pub(crate) fn equal_to(value: Scalar) -> Estimate {
        Self::within(value, 0.0)
    }

    pub(crate) fn within(value: Scalar, error: f64) -> Estimate {
        Estimate { value, tolerance: Tolerance::Within(error) }
    }

    pub(crate) fn unspecified(value: Scalar) -> Estimate {
        Estimate { value, tolerance: Tolerance::Unspecified }
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.tolerance == Tolerance::Exact
    }

    pub(crate) fn is_in_any_order(&self) -> bool {
        matches!(self.tolerance, Tolerance::AnyOrder(_))
    }

    /// The bytes of a right element of `dtype`, followed by zeros.
    pub fn to_bytes(&self, dtype: DType) -> [u8; 8] {
        match self.tolerance {
            Tolerance::Bytes(bytes) | Tolerance::AnyOrder(bytes) => bytes,
            _ => self.value.to_bytes(dtype),
        }
    }

    /// Whether the element of `dtype` with these bytes is right, as far as it can be judged alone.
    pub(crate) fn admits(&self, bytes: &[u8], dtype: DType) -> bool {
        self.admits_flushing(bytes, dtype, false)
    }

    /// As [`admits`](Self::admits), but if `may_flush`, a zero can stand for a right part that is subnormal.
    pub(crate) fn admits_flushing(&self, bytes: &[u8], dtype: DType, may_flush: bool) -> bool {
        let got = Scalar::from_bytes(bytes, dtype);
        match self.tolerance {
            Tolerance::Bytes(want) => return want.starts_with(bytes),
            Tolerance::AnyOrder(_) => return true,
            _ if !dtype.is_inexact() => return got == self.value.cast(dtype),
            _ => {}
        }
        let round = |x: f64| Scalar::Float(x).cast(dtype).real();
        let may_be_zero = |want: f64, zero: f64| match self.tolerance {
            Tolerance::Within(error) => want.abs() - error < least_normal(dtype),
            _ => want.abs() < least_normal(dtype) && want.signum() == zero.signum(),
        };
        let part_is_right = |want: f64, got: f64| match self.tolerance {
            Tolerance::Unspecified => true,
            _ if may_flush && got == 0.0 && may_be_zero(want, got) => true,
            _ if want.is_nan() => got.is_nan(),
            // Rounding is monotonic, so the rounded ends bound every rounded number between them.
            Tolerance::Within(error) if want.is_finite() => {
                round(want - error) <= got && got <= round(want + error)
            }
            _ => round(want).to_bits() == got.to_bits(),
        };
        part_is_right(self.value.real(), got.real())
            && (dtype != DType::C64 || part_is_right(self.value.imag(), got.imag()))
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tolerance {
            Tolerance::Within(error) if error > 0.0 => write!(f, "{:?} ± {error:.1e}", self.value),
            Tolerance::Bytes(bytes) if self.value.real().is_nan() => {
                write!(f, "the NaN with bits {:#x}", u64::from_le_bytes(bytes))
            }
            _ => write!(f, "{:?}", self.value),
        }
    }
}

/// The gap between 1 and the next number, in the type that `dtype` computes in.
pub fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The least normal number of the type that `dtype` computes in.
pub fn least_normal(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// The error of a sum in any order, as a share of the sum of its terms' magnitudes.
///
/// A short sum gets the worst case. The roundings of a long one are as good as random, and grow as the root.
pub fn sum_error(terms: usize, dtype: DType) -> f64 {
    let terms = terms as f64;
    (4.0 + terms.min(8.0 * terms.sqrt())) * epsilon(dtype)
}

/// Multiples of 1/4 whose magnitudes add up to less than this have an exact `float32` sum, in any order.
pub const EXACT_SUM_LIMIT: f64 = (1 << 22) as f64;

/// Whether both parts are integers.
pub fn is_whole(x: Scalar) -> bool {
    [x.real(), x.imag()].iter().all(|&part| part == f64::from(part as i32))
}

/// The absolute value, of a complex number too.
pub fn magnitude(x: Scalar) -> f64 {
    if let Scalar::Complex(real, imag) = x { real.hypot(imag) } else { x.real().abs() }
}
