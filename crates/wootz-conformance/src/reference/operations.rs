//! The operations of an expression, on one element.
//!
//! `f64` has over twice the bits of `float32`, so arithmetic that is rounded to one and then to the other
//! is still correctly rounded.

use std::f64::consts::FRAC_2_SQRT_PI;

use wootz_kernel::Scalar::{Bool, Complex, Float, Int};
use wootz_kernel::{BinaryOp, DType, Scalar, UnaryOp};

use super::estimate::{Estimate, epsilon, least_normal, magnitude};

/// The error of a function that is not correctly rounded, in units of ε.
const FUNCTION_ERROR: f64 = 4.0;

fn approximately(value: Scalar, epsilons: f64, dtype: DType) -> Estimate {
    Estimate::within(value, epsilons * epsilon(dtype) * magnitude(value).max(least_normal(dtype)))
}

pub fn unary(op: UnaryOp, x: Scalar, dtype: DType) -> Estimate {
    use UnaryOp::*;
    Estimate::exactly(match (op, x) {
        (_, Float(x)) => return unary_float(op, x, dtype),
        (Not, Bool(x)) => Bool(!x),
        (Not, Int(x)) => Int(!x),
        (Neg, Int(x)) => Int(-x),
        (Abs, Int(x)) => Int(x.abs()),
        (Sign, Int(x)) => Int(x.signum()),
        (Neg, Complex(real, imag)) => Complex(-real, -imag),
        (Real, Complex(real, _)) => Float(real),
        (Imag, Complex(_, imag)) => Float(imag),
        _ => unreachable!("{op:?} does not take {x:?}"),
    })
}

fn unary_float(op: UnaryOp, x: f64, dtype: DType) -> Estimate {
    use UnaryOp::*;
    let exact = |y| Estimate::exactly(Float(y));
    let near = |y: f64| match y == 0.0 && x == 0.0 {
        true => exact(y), // the sign of a zero is kept
        false => approximately(Float(y), FUNCTION_ERROR, dtype),
    };
    match op {
        Neg => exact(-x),
        Abs => exact(x.abs()),
        Sign if x == 0.0 => Estimate::equal_to(Float(0.0)),
        Sign => exact(x.signum()),
        Floor => exact(x.floor()),
        Ceil => exact(x.ceil()),
        Round => exact(x.round_ties_even()),
        Trunc => exact(x.trunc()),
        Sqrt => exact(x.sqrt()),
        Rsqrt => near(x.sqrt().recip()),
        Exp => near(x.exp()),
        Expm1 => near(x.exp_m1()),
        Log => near(x.ln()),
        Log2 => near(x.log2()),
        Log10 => near(x.log10()),
        Log1p => near(x.ln_1p()),
        Sin => near(x.sin()),
        Cos => near(x.cos()),
        Tan => near(x.tan()),
        Asin => near(x.asin()),
        Acos => near(x.acos()),
        Atan => near(x.atan()),
        Sinh => near(x.sinh()),
        Cosh => near(x.cosh()),
        Tanh => near(x.tanh()),
        Asinh => near(libm::asinh(x)),
        Acosh if x < 1.0 => exact(f64::NAN),
        Acosh => near(libm::acosh(x)),
        Atanh => near(libm::atanh(x)),
        Erf => near(libm::erf(x)),
        // In `float64` the reference is itself a few ε off.
        ErfInv if dtype == DType::F64 => approximately(Float(inverse_erf(x)), 2.0 * FUNCTION_ERROR, dtype),
        ErfInv => near(inverse_erf(x)),
        Sigmoid => match 1.0 / (1.0 + (-x).exp()) {
            // By its definition it may be zero here, as `exp(-x)` overflows.
            y if y < least_normal(dtype) => Estimate::within(Float(y), least_normal(dtype)),
            y => near(y),
        },
        Not | Real | Imag => unreachable!("{op:?} does not take {dtype}"),
    }
}

/// Newton's method; in the tails on the logarithm of `erfc`, where `erf` is too flat.
fn inverse_erf(x: f64) -> f64 {
    let size = x.abs();
    if size >= 1.0 {
        return if size == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let improve = |y: f64, _| {
        let slope = FRAC_2_SQRT_PI * (-y * y).exp();
        if size < 0.5 {
            y - (libm::erf(y) - size) / slope
        } else {
            let tail = libm::erfc(y);
            y + (tail / (1.0 - size)).ln() * tail / slope
        }
    };
    (0..6).fold((-(-size * size).ln_1p()).sqrt(), improve).copysign(x)
}

/// `dtype` is that of the operands.
pub fn binary(op: BinaryOp, x: Scalar, y: Scalar, dtype: DType) -> Estimate {
    use BinaryOp::{And, Eq, Le, Lt, Ne, Or, Xor};
    Estimate::exactly(match (op, x, y) {
        (Eq, ..) => Bool(x == y),
        (Ne, ..) => Bool(x != y),
        (And, Bool(x), Bool(y)) => Bool(x & y),
        (Or, Bool(x), Bool(y)) => Bool(x | y),
        (Xor, Bool(x), Bool(y)) => Bool(x ^ y),
        (Lt, Int(x), Int(y)) => Bool(x < y),
        (Le, Int(x), Int(y)) => Bool(x <= y),
        (_, Int(x), Int(y)) => Int(binary_integer(op, x, y, 8 * dtype.size() as i128)),
        (_, Float(x), Float(y)) => return binary_float(op, x, y, dtype),
        (_, Complex(..), Complex(..)) => return binary_complex(op, x, y),
        _ => unreachable!("{op:?} does not take {x:?} and {y:?}"),
    })
}

fn binary_integer(op: BinaryOp, x: i128, y: i128, width: i128) -> i128 {
    use BinaryOp::*;
    let floor_div = || if y < 0 { (-x).div_euclid(-y) } else { x.div_euclid(y) };
    let shift = if (0..width).contains(&y) { y } else { width };
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x.wrapping_mul(y),
        FloorDiv if y == 0 => 0,
        FloorDiv => floor_div(),
        Rem if y == 0 => x,
        Rem => x - floor_div() * y,
        Pow if y < 0 => 0,
        Pow => (0..width).rev().fold(1, |power: i128, bit| {
            power.wrapping_mul(power).wrapping_mul(if (y >> bit) & 1 == 1 { x } else { 1 })
        }),
        Max => x.max(y),
        Min => x.min(y),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << shift,
        Shr => x >> shift,
        Threefry => threefry(x as u64, y as u64).into(),
        _ => unreachable!("{op:?} does not take integers"),
    }
}

fn threefry(key: u64, counter: u64) -> u64 {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1bd1_1bda];
    let (mut x, mut y) = ((counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high));
    for group in 1..=5 {
        for rotation in if group % 2 == 1 { [13, 15, 26, 6] } else { [17, 29, 16, 24] } {
            x = x.wrapping_add(y);
            y = y.rotate_left(rotation) ^ x;
        }
        x = x.wrapping_add(keys[group % 3]);
        y = y.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    u64::from(x) | (u64::from(y) << 32)
}

fn binary_float(op: BinaryOp, x: f64, y: f64, dtype: DType) -> Estimate {
    use BinaryOp::*;
    let exact = |z| Estimate::exactly(Float(z));
    match op {
        Add => exact(x + y),
        Sub => exact(x - y),
        Mul => exact(x * y),
        Div => exact(x / y),
        FloorDiv => exact(Float(x / y).cast(dtype.widened()).real().floor()),
        Rem => match x % y {
            0.0 => exact(0.0_f64.copysign(y)),
            rest => exact(if (rest < 0.0) == (y < 0.0) { rest } else { rest + y }),
        },
        Pow => approximately(Float(x.powf(y)), FUNCTION_ERROR, dtype),
        Max => exact(if x > y || x.is_nan() { x } else { y }),
        Min => exact(if x < y || x.is_nan() { x } else { y }),
        Atan2 => approximately(Float(x.atan2(y)), FUNCTION_ERROR, dtype),
        LogAddExp if x.is_nan() || y.is_nan() => exact(f64::NAN),
        LogAddExp if x.is_infinite() || y.is_infinite() => Estimate::equal_to(Float(x.max(y))),
        LogAddExp => {
            // The two terms may cancel, and `exp` magnifies the rounding of the gap.
            let (greater, gap) = (x.max(y), (x - y).abs().min(f64::MAX));
            let excess = (-gap).exp().ln_1p();
            let scale = greater.abs() + excess * (1.0 + gap / FUNCTION_ERROR) + least_normal(dtype);
            Estimate::within(Float(greater + excess), FUNCTION_ERROR * epsilon(dtype) * scale)
        }
        Lt => Estimate::exactly(Bool(x < y)),
        Le => Estimate::exactly(Bool(x <= y)),
        Complex => Estimate::exactly(Scalar::Complex(x, y)),
        _ => unreachable!("{op:?} does not take {dtype}"),
    }
}

fn binary_complex(op: BinaryOp, x: Scalar, y: Scalar) -> Estimate {
    let [a, b, c, d] = [x.real(), x.imag(), y.real(), y.imag()];
    let norm = c * c + d * d;
    let value = match op {
        BinaryOp::Add => return Estimate::exactly(Complex(a + c, b + d)),
        BinaryOp::Sub => return Estimate::exactly(Complex(a - c, b - d)),
        BinaryOp::Mul => Complex(a * c - b * d, a * d + b * c),
        BinaryOp::Div => Complex((a * c + b * d) / norm, (b * c - a * d) / norm),
        _ => unreachable!("{op:?} does not take complex numbers"),
    };
    // At the very ends of the range, sound formulas differ in what overflows or underflows.
    let is_ordinary = |z| magnitude(z) == 0.0 || (1e-30..1e37).contains(&magnitude(z));
    if [x, y, value].into_iter().all(is_ordinary) {
        approximately(value, FUNCTION_ERROR, DType::C64)
    } else {
        Estimate::unspecified(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threefry_gives_the_known_split_of_key_zero() {
        let words = |counter| [threefry(0, counter) as u32, (threefry(0, counter) >> 32) as u32];
        assert_eq!(words(2 << 32), [4146024105, 2718843009]);
        assert_eq!(words((3 << 32) + 1), [967050713, 1272950319]);
    }

    #[test]
    fn the_inverse_of_erf_is_right_from_the_middle_to_the_tails() {
        for y in [1e-200, 1e-9, 0.3, 0.47, 0.48, 1.0] {
            assert!((inverse_erf(-libm::erf(y)) / -y - 1.0).abs() < 4.0 * f64::EPSILON, "{y}");
        }
        for tail in [0.25, 1.0 / 1024.0, f64::EPSILON] {
            assert!((libm::erfc(inverse_erf(1.0 - tail)) / tail - 1.0).abs() < 1e-14, "{tail}");
        }
    }

    #[test]
    fn integers_floor_wrap_and_never_trap() {
        use BinaryOp::*;
        let divisions = [(FloorDiv, -7, 2, -4), (FloorDiv, 7, -2, -4), (FloorDiv, -128, -1, -128)];
        let remainders = [(Rem, -7, 2, 1), (Rem, 7, -2, -1), (Rem, 5, 0, 5), (FloorDiv, 5, 0, 0)];
        let others = [(Pow, 3, 5, -13), (Pow, 1, -1, 0), (Shl, 1, 8, 0), (Shr, -5, -1, -1)];
        for (op, x, y, want) in divisions.into_iter().chain(remainders).chain(others) {
            let got = binary(op, Int(x), Int(y), DType::I8).value.cast(DType::I8);
            assert_eq!(got, Int(want), "{op:?} of {x} and {y}");
        }
    }
}
