//! Functions of complex numbers, composed of real ones.
//!
//! Back ends know only complex arithmetic. Each composition here fuses into one kernel, and gets its
//! derivatives from its parts.

use std::f64::consts::{FRAC_PI_2, LN_2, LN_10};

use wootz_kernel::{BinaryOp, ReduceOp, UnaryOp};

use crate::{Array, Axes, DType, Error, Operand, Result, c64, keep, select};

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
        Log2 => over_real(&z.log()?, LN_2),
        Log10 => over_real(&z.log()?, LN_10),
        Log1p => {
            let near_zero = (&x * (2 + &x) + &y * &y).log1p()? / 2;
            complex(select(z.abs()?.less(0.5)?, near_zero, (1 + z).abs()?.log()?)?, y.atan2(1 + x)?)
        }
        Sinh => complex(x.sinh()? * y.cos()?, x.cosh()? * y.sin()?),
        Cosh => complex(x.cosh()? * y.cos()?, x.sinh()? * y.sin()?),
        Tanh => Ok(complex(x.tanh()?, y.tan()?)? / complex(1, x.tanh()? * y.tan()?)?),
        Asinh => {
            // It is odd, and the formula cancels on the left. Working in parts keeps the signs of zeros.
            let side = side(&x)?;
            let (x, y) = (x * &side, y * &side);
            let root = complex(&x * &x - &y * &y + 1, 2 * &x * &y)?.sqrt()?;
            over_real(&(complex(x, y)? + root).log()?, side)
        }
        Acosh => (z + (z + 1).sqrt()? * (z - 1).sqrt()?).log(),
        Atanh => over_real(&(z.log1p()? - (-z).log1p()?), 2),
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
        BinaryOp::FloorDiv => z.div(w), // as in MLX, where nothing is rounded
        BinaryOp::Pow => {
            let is_zero = z.equal(0)?;
            let power = (w * select(&is_zero, c64::ONE, z)?.log()?).exp()?;
            let of_zero = select(w.real()?.greater(0)? | w.equal(0)?, w.equal(0)?, f64::NAN)?;
            select(is_zero, of_zero, power)
        }
        BinaryOp::LogAddExp => {
            let (greater, lesser) = (z.maximum(w)?, z.minimum(w)?);
            let sum = &greater + (&lesser - &greater).exp()?.log1p()?;
            select(lesser.real()?.isneginf()?, greater, sum)
        }
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr => {
            Err(Error::DType { op: name, found: DType::C64, needed: "bool or integers" })
        }
        _ => Err(Error::DType { op: name, found: DType::C64, needed: "real numbers" }),
    }
}

/// `z / w` with C's limits: over zero each part is infinite, and a finite number over an infinite one is zero.
/// The kernels' `divide` gives NaN for both.
pub(super) fn quotient(
    z: &Array,
    w: &Array,
    divide: impl Fn(Array, Array) -> Result<Array>,
) -> Result<Array> {
    let (by_zero, vanishes) = (w.equal(0)?, w.isinf()? & z.isfinite()?);
    // Each branch divides by 1 where it is not chosen, which keeps NaN out of the gradient.
    let ordinary = divide(z.clone(), select(&by_zero | &vanishes, 1, w)?)?;
    let infinite = over_real(z, select(&by_zero, w.real()?, 1)?)?;
    select(by_zero, infinite, select(vanishes, 0, ordinary)?)
}

/// The greatest or least along `axes`, or its place, in the order of [`binary`].
pub(super) fn extreme(name: &'static str, op: ReduceOp, z: &Array, axes: &Axes) -> Result<Array> {
    let (by_value, loser) = match op {
        ReduceOp::Max | ReduceOp::ArgMax => (ReduceOp::Max, f64::NEG_INFINITY),
        _ => (ReduceOp::Min, f64::INFINITY),
    };
    let x = select(z.isnan()?, f64::NAN, z.real()?)?;
    let best = x.reduce(name, by_value, &keep(axes.clone()))?;
    let y = select(x.equal(&best)?, z.imag()?, select(x.isnan()?, &x, loser)?)?.reduce(name, op, axes)?;
    if op == by_value { complex(best.reshape(y.shape())?, y) } else { Ok(y) }
}

/// `z` over a real number. As a complex divisor, that would turn an infinite part into NaN.
fn over_real(z: &Array, divisor: impl Into<Operand> + Clone) -> Result<Array> {
    complex(z.real()?.div(divisor.clone())?, z.imag()?.div(divisor)?)
}

/// -1 or 1. On a branch cut the sign of zero says which side is meant.
fn side(x: &Array) -> Result<Array> {
    select(x.less(0)? | x.reciprocal()?.less(0)?, -1, 1)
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
    let side = side(y)?;
    select(on_left, complex(&smaller * &side, &larger * side)?, complex(&larger, &smaller)?)
}
