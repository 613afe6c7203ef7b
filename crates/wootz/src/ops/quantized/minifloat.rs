//! Floating-point numbers of 4 and 8 bits. They are coded by arithmetic, since reading a float's bits would not fuse.

use super::check_float;
use crate::{Array, DType, Error, Result, select};

/// The nearest E4M3 numbers, as `uint8`. Ties go to even, and magnitudes beyond 448 become 448.
///
/// ```
/// # use wootz::*;
/// let codes = to_fp8(&Array::from_slice(&[1.0f32, -17.0, 1e9], &[3])?)?;
/// assert_eq!(from_fp8(&codes, DType::F32)?.to_vec::<f32>()?, [1.0, -16.0, 448.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn to_fp8(x: &Array) -> Result<Array> {
    check_float("to_fp8", x.dtype())?;
    E4M3.encode(&x.astype(DType::F32)?)?.astype(DType::U8)
}

/// The values of E4M3 numbers, which are stored as `uint8`.
pub fn from_fp8(codes: &Array, dtype: DType) -> Result<Array> {
    const OP: &str = "from_fp8";
    if codes.dtype() != DType::U8 {
        return Err(Error::DType { op: OP, found: codes.dtype(), needed: "uint8" });
    }
    check_float(OP, dtype)?;
    E4M3.decode(&codes.astype(DType::U32)?)?.astype(dtype)
}

/// A sign bit, an exponent and a mantissa, with subnormal numbers and no infinity.
pub(super) struct Minifloat {
    exponent_bits: i32,
    mantissa_bits: i32,
    /// The least positive number.
    least: f64,
    pub(super) greatest: f64,
    /// The magnitude's code that stands for NaN.
    nan: Option<i32>,
    /// Whether -0 is coded with its sign. MLX's formats differ in that.
    keeps_sign_of_zero: bool,
}

pub(super) const E2M1: Minifloat = Minifloat {
    exponent_bits: 2,
    mantissa_bits: 1,
    least: 0.5,
    greatest: 6.0,
    nan: None,
    keeps_sign_of_zero: false,
};

pub(super) const E4M3: Minifloat = Minifloat {
    exponent_bits: 4,
    mantissa_bits: 3,
    least: 1.0 / 512.0,
    greatest: 448.0,
    nan: Some(0x7f),
    keeps_sign_of_zero: true,
};

impl Minifloat {
    fn sign_bit(&self) -> i32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// `uint32` codes from `float32` numbers.
    pub(super) fn encode(&self, x: &Array) -> Result<Array> {
        let units = select(x.abs()?.less(self.greatest)?, x.abs()?, self.greatest)? * self.least.recip();
        // How often the spacing of numbers has doubled up to here. An inexact logarithm errs only next to a power of
        // two, where both answers give the same code.
        let doublings = (units.log2()?.floor()? - self.mantissa_bits).maximum(0)?.astype(DType::U32)?;
        let steps = (units / (1 << &doublings)).round()?.astype(DType::U32)?;
        let mut code = (doublings << self.mantissa_bits) + steps;
        if let Some(nan) = self.nan {
            code = select(x.isnan()?, nan, code)?;
        }
        let signed = if self.keeps_sign_of_zero { x + x.reciprocal()? } else { x.clone() };
        select(signed.less(0)?, &code | self.sign_bit(), &code)
    }

    /// `float32` numbers from `uint32` codes.
    pub(super) fn decode(&self, codes: &Array) -> Result<Array> {
        let code = codes & (self.sign_bit() - 1);
        let doublings = (&code >> self.mantissa_bits).maximum(1)? - 1;
        let units = (&code - (&doublings << self.mantissa_bits)) << doublings;
        let mut magnitude = units.astype(DType::F32)? * self.least;
        if let Some(nan) = self.nan {
            magnitude = select(code.equal(nan)?, f64::NAN, magnitude)?;
        }
        select(codes.less(self.sign_bit())?, &magnitude, -&magnitude)
    }
}

/// E8M0 numbers are a `float32`'s exponent field alone.
const MANTISSA_BITS: i32 = 23;

/// The least powers of two that are no less than `float32` magnitudes, as `uint8` E8M0 codes.
pub(super) fn e8m0_above(x: &Array) -> Result<Array> {
    ((x.view(DType::U32)? + ((1 << MANTISSA_BITS) - 1)) >> MANTISSA_BITS).minimum(255)?.astype(DType::U8)
}

/// `2^(code − 127)` as `float32`, and NaN for 255.
pub(super) fn from_e8m0(codes: &Array) -> Result<Array> {
    // The first bit of the mantissa turns 0 into 2^-127, and infinity into NaN.
    let at_an_end = (codes.equal(0)? | codes.equal(255)?).astype(DType::U32)?;
    ((codes.astype(DType::U32)? << MANTISSA_BITS) | (at_an_end << (MANTISSA_BITS - 1))).view(DType::F32)
}
