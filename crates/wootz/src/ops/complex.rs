//! Functions of complex numbers, composed of real ones.
//!
//! Back ends know only complex arithmetic. Each composition here fuses into one kernel, and gets its
//! derivatives from its parts.

use std::f64::consts::{FRAC_PI_2, LN_2, LN_10};

use wootz_kernel::{BinaryOp, UnaryOp};

use crate::{Array, DType, Error, Operand, Result, c64, select};

/// The `complex64` numbers with these real and imaginary parts.
pub fn complex(real: impl Into<Operand>, imag: impl Into<Operand>) -> Result<Array> {
    super::binary::binary("complex", BinaryOp::Complex, real.into(), imag.into())
}

impl Array {
    /// The complex conjugate. A real number is its own.
    pub fn conj(&self) -> Result<Array> {
        if self.dtype() == DType::C64 { complex(self.real()?, -self.imag()?) } else { Ok(self.clone()) }
    }
}

pub(super) fn unary(name: &'static str, op: UnaryOp, z: &Array) -> Result<Array> {
    use UnaryOp::*;
    let (x, y) = (z.real()?, z.imag()?);
    let times_i = |z: Array| complex(-z.imag()?, z.real()?);
    // f(z) = -i · g(i · z) takes each hyperbolic function to its circular twin.
    let rotated = |g: fn(&Array) -> Result<Array>| Ok(-times_i(g(&times_i(z.clone())?)?)?);
    match op {
        Abs => modulus(&x, &y),
        Sign => Ok(z / select(z.equal(0)?, 1, z.abs()?)?),
        Round => complex(x.round()?, y.round()?),
        Sqrt => sqrt(z, &x, &y),
        Rsqrt => z.sqrt()?.reciprocal(),
        Exp => complex(x.exp()? * y.cos()?, x.exp()? * y.sin()?),
        Expm1 => complex(x.expm1()? * y.cos()? - 2 * (&y / 2).sin()?.square()?, x.exp()? * y.sin()?),
        Log => complex(z.abs()?.log()?, y.atan2(x)?),
        Log2 => Ok(z.log()? / LN_2),
        Log10 => Ok(z.log()? / LN_10),
        Log1p => {
            let near_zero = (&x * (2 + &x) + &y * &y).log1p()? / 2;
            complex(select(z.abs()?.less(0.5)?, near_zero, (1 + z).abs()?.log()?)?, y.atan2(1 + x)?)
        }
        Sinh => complex(x.sinh()? * y.cos()?, x.cosh()? * y.sin()?),
        Cosh => complex(x.cosh()? * y.cos()?, x.sinh()? * y.sin()?),
        Tanh => Ok(complex(x.tanh()?, y.tan()?)? / complex(1, x.tanh()? * y.tan()?)?),
        Asinh => {
            // It is odd, and the formula cancels on the left.
            let side = select(x.less(0)?, -1, 1)?;
            Ok((z * &side + (z * z + 1).sqrt()?).log()? * side)
        }
        Acosh => (z + (z + 1).sqrt()? * (z - 1).sqrt()?).log(),
        Atanh => Ok((z.log1p()? - (-z).log1p()?) / 2),
        Sin => rotated(Array::sinh),
        Cos => times_i(z.clone())?.cosh(),
        Tan => rotated(Array::tanh),
        Asin => rotated(Array::asinh),
        Acos => Ok(FRAC_PI_2 - z.asin()?),
        Atan => rotated(Array::atanh),
        Sigmoid => (1 + (-z).exp()?).reciprocal(),
        _ => Err(Error::DType { op: name, found: DType::C64, needed: "real numbers" }),
    }
}

/// Complex numbers are ordered by real part, then by imaginary part.
pub(super) fn binary(name: &'static str, op: BinaryOp, z: &Array, w: &Array) -> Result<Array> {
    let ordered = |tie: Array| Ok(z.real()?.less(w.real()?)? | (z.real()?.equal(w.real()?)? & tie));
    match op {
        BinaryOp::Lt => ordered(z.imag()?.less(w.imag()?)?),
        BinaryOp::Le => ordered(z.imag()?.less_equal(w.imag()?)?),
        BinaryOp::Max => select(z.greater(w)? | z.isnan()?, z, w),
        BinaryOp::Min => select(z.less(w)? | z.isnan()?, z, w),
        BinaryOp::Pow => {
            let is_zero = z.equal(0)?;
            let power = (w * select(&is_zero, c64::ONE, z)?.log()?).exp()?;
            select(is_zero, w.equal(0)?, power)
        }
        _ => Err(Error::DType { op: name, found: DType::C64, needed: "real numbers" }),
    }
}

/// `sqrt(x² + y²)`, scaled so that the squares neither overflow nor vanish.
fn modulus(x: &Array, y: &Array) -> Result<Array> {
    let largest = x.abs()?.maximum(y.abs()?)?.stop_gradient()?;
    let ordinary = largest.greater(0)? & largest.less(f64::INFINITY)?;
    let scale = select(&ordinary, &largest, 1)?;
    let squares = (x / &scale).square()? + (y / &scale).square()?;
    select(&ordinary, select(&ordinary, squares, 1)?.sqrt()? * scale, largest)
}

/// The larger part comes from a sum that cannot cancel, and the smaller from it by division.
fn sqrt(z: &Array, x: &Array, y: &Array) -> Result<Array> {
    let on_left = x.less(0)?;
    let larger = (z.abs()? / 2 + select(&on_left, -x, x)? / 2).sqrt()?;
    let smaller = y / select(larger.equal(0)?, 1, 2 * &larger)?;
    let side = select(y.less(0)? | y.reciprocal()?.less(0)?, -1, 1)?; // -0 lies below the cut
    select(on_left, complex(&smaller * &side, &larger * side)?, complex(&larger, &smaller)?)
}
