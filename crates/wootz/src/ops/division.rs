//! Dividing by index.
//!
//! An element is divided once, by the product of its divisors. That rounds less than multiplying by reciprocals, which
//! integers do not have. But the product may lie far outside the range of the quotient.

use wootz_kernel::ScatterOp;

use super::selection::Selection;
use crate::{Array, DType, Kind, Operand, Result, ones, random, select};

/// The exponents of normal `float32` numbers reach this far either way.
const MOST_EXPONENT: i32 = 126;

impl Selection {
    /// `table` with the selected elements divided by `divisors`.
    pub(super) fn divide(&self, table: &Array, divisors: Operand) -> Result<Array> {
        let dtype = table.dtype();
        // A fraction that was cast to an integer would be another divisor, or zero.
        let narrow = if dtype.is_integer() && divisors.dtype().is_float() { DType::F64 } else { dtype };
        let wide = match narrow.kind() {
            Kind::Float | Kind::Complex => narrow.widened(),
            Kind::Unsigned => DType::U64,
            Kind::Signed | Kind::Bool => DType::I64,
        };
        let divisors = divisors.spread("scatter", self.shape(), narrow)?.astype(wide)?;
        if self.indices.is_empty() {
            self.update(ScatterOp::Set, table, quotient(&self.read(table)?, &divisors)?)
        } else if wide == DType::F32 {
            self.divide_in_range(table, &divisors)
        } else {
            quotient(table, &self.products(table, &divisors)?)
        }
    }

    /// Where a product leaves the range of `float32`, powers of two are taken out of its factors and counted apart.
    /// A wider dtype would do instead, but most GPUs have none.
    fn divide_in_range(&self, table: &Array, divisors: &Array) -> Result<Array> {
        let sizes = divisors.stop_gradient()?.abs()?;
        let plain = self.products(table, &sizes)?;
        let fits = self.read(&(plain.greater_equal(f32::MIN_POSITIVE)? & plain.isfinite()?))?;
        // Were they rounded to the nearest, what is left of many equal divisors would drift out of range too.
        let dither = random::uniform(0, 1, sizes.shape(), DType::F32, Some(&random::key(0)?))?;
        let logs = sizes.log2()?;
        let exponents = select(!fits & logs.isfinite()?, (&logs + dither).floor()?, 0)?.astype(DType::I32)?;
        let exponents = exponents.clip(-MOST_EXPONENT, MOST_EXPONENT)?;

        let rest = self.products(table, &(divisors * power_of_two(&-&exponents)?))?;
        let shift = -self.totals(table, &exponents)?.clip(-3 * MOST_EXPONENT, 3 * MOST_EXPONENT)?;
        let third = shift.floor_divide(3)?;
        let (step, last_step) = (power_of_two(&third)?, power_of_two(&(shift - third * 2))?);
        (table * &step / rest * step * last_step).astype(table.dtype())
    }

    /// The product of `factors` at each element of an array like `table`.
    fn products(&self, table: &Array, factors: &Array) -> Result<Array> {
        self.update(ScatterOp::Prod, &ones(table.shape(), factors.dtype())?, factors)
    }
}

/// Exactly, which `pow` need not be.
fn power_of_two(exponents: &Array) -> Result<Array> {
    (exponents + (f32::MAX_EXP - 1)).left_shift(f32::MANTISSA_DIGITS as i32 - 1)?.view(DType::F32)
}

/// `x / divisors` in the dtype of `x`, with integers rounded toward zero. A divisor of 1 changes nothing.
fn quotient(x: &Array, divisors: &Array) -> Result<Array> {
    let (dtype, exact) = (x.dtype(), || x.div(divisors)?.astype(x.dtype()));
    if dtype.is_float() {
        exact()
    } else if dtype == DType::C64 {
        // An infinite complex number over 1 has a part that is NaN.
        select(divisors.equal(1)? & !x.isfinite()?, x, exact()?)
    } else if divisors.dtype().is_float() {
        // An integer may have more digits than a float.
        select(divisors.equal(1)?, x, exact()?)
    } else {
        let floor = x.floor_divide(divisors)?;
        (&floor + (floor.less(0)? & x.remainder(divisors)?.not_equal(0)?)).astype(dtype)
    }
}
