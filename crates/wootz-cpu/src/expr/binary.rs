//! The loop for each binary operation and dtype.

use std::hint::select_unpredictable;

use num_traits::{Float, PrimInt};
use wootz_kernel::BinaryOp::{self, *};
use wootz_kernel::{DType, c64};

use super::loops::{map, zip, zip_broadcasting};
use super::math;
use crate::number::{Number, log_add_exp, max, min, with_number};
use crate::simd::{AnySimd, Baseline, Target, with_simd};

/// `out = op(x, y)` for operands of `dtype`, which is no half type. Returns false, having done nothing, if
/// one operand is a single value and there is no loop for that.
pub fn binary(simd: AnySimd, op: BinaryOp, dtype: DType, operands: [&[u8]; 2], out: &mut [u8]) -> bool {
    if dtype == DType::F32 && with_simd!(simd, simd => common_single(simd, op, operands, out)) {
        return true;
    }
    if operands[0].len() != operands[1].len() {
        return false;
    }
    match (dtype, op) {
        (DType::F32, _) => with_simd!(simd, simd => single(simd, op, operands, out)),
        (DType::F64, Pow) => {
            zip(Baseline, operands, out, |x: f64, y| if y == 2.0 { x * x } else { x.powf(y) })
        }
        (DType::F64, Atan2) => zip(Baseline, operands, out, f64::atan2),
        (DType::F64, LogAddExp) => zip(Baseline, operands, out, log_add_exp),
        (DType::F64, Rem) => with_simd!(simd, simd => remainder::<_, f64>(simd, operands, out)),
        (DType::F64, _) => float::<f64>(Baseline, op, operands, out),
        (DType::C64, Div) => zip(Baseline, operands, out, complex_quotient),
        (DType::C64, _) => number::<c64>(op, operands, out),
        (DType::U64, Threefry) => with_simd!(simd, simd => random_bits(simd, operands, out)),
        _ => with_number!(integer dtype, T => integer::<T>(op, operands, out)),
    }
    true
}

/// The cheap `float32` operations, for which spreading a scalar out would double the time.
fn common_single(simd: impl Target, op: BinaryOp, operands: [&[u8]; 2], out: &mut [u8]) -> bool {
    match op {
        Add => zip_broadcasting(simd, operands, out, |x, y| x + y),
        Sub => zip_broadcasting(simd, operands, out, |x, y| x - y),
        Mul => zip_broadcasting(simd, operands, out, |x, y| x * y),
        Div => zip_broadcasting(simd, operands, out, |x, y| x / y),
        Max => zip_broadcasting(simd, operands, out, max),
        Min => zip_broadcasting(simd, operands, out, min),
        Eq => zip_broadcasting(simd, operands, out, |x, y| u8::from(x == y)),
        Ne => zip_broadcasting(simd, operands, out, |x, y| u8::from(x != y)),
        Lt => zip_broadcasting(simd, operands, out, |x, y| u8::from(x < y)),
        Le => zip_broadcasting(simd, operands, out, |x, y| u8::from(x <= y)),
        Pow if operands[1] == 2_f32.to_ne_bytes() => map(simd, operands[0], out, |x: f32| x * x),
        _ => return false,
    }
    true
}

/// The other `float32` operations.
fn single<S: Target>(simd: S, op: BinaryOp, operands: [&[u8]; 2], out: &mut [u8]) {
    /// A function that is passed by name is called through a shim, which may not be inlined.
    macro_rules! vectorised {
        ($function:ident) => {
            zip(
                simd,
                operands,
                out,
                #[inline(always)]
                |x, y| math::$function::<S>(x, y),
            )
        };
    }
    match op {
        Pow => vectorised!(pow),
        LogAddExp => vectorised!(log_add_exp),
        Atan2 => vectorised!(atan2),
        Complex => zip(Baseline, operands, out, c64::new),
        _ => float::<f32>(simd, op, operands, out),
    }
}

#[allow(clippy::redundant_closure, reason = "only a closure is sure to be inlined")]
fn random_bits(simd: impl Target, operands: [&[u8]; 2], out: &mut [u8]) {
    zip(
        simd,
        operands,
        out,
        #[inline(always)]
        |key, counter| threefry(key, counter),
    );
}

fn number<T: Number>(op: BinaryOp, operands: [&[u8]; 2], out: &mut [u8]) {
    match op {
        Add => zip(Baseline, operands, out, T::plus),
        Sub => zip(Baseline, operands, out, T::minus),
        Mul => zip(Baseline, operands, out, T::times),
        Eq => zip(Baseline, operands, out, |x: T, y| u8::from(x == y)),
        Ne => zip(Baseline, operands, out, |x: T, y| u8::from(x != y)),
        _ => unreachable!("{op:?} does not take {}", T::DTYPE),
    }
}

fn ordered<T: Number + PartialOrd>(op: BinaryOp, operands: [&[u8]; 2], out: &mut [u8]) {
    match op {
        Max => zip(Baseline, operands, out, max::<T>),
        Min => zip(Baseline, operands, out, min::<T>),
        Lt => zip(Baseline, operands, out, |x: T, y| u8::from(x < y)),
        Le => zip(Baseline, operands, out, |x: T, y| u8::from(x <= y)),
        _ => number::<T>(op, operands, out),
    }
}

fn float<T: Number + Float>(target: impl Target, op: BinaryOp, operands: [&[u8]; 2], out: &mut [u8]) {
    match op {
        Div => zip(Baseline, operands, out, |x: T, y| x / y),
        FloorDiv => zip(target, operands, out, |x: T, y| (x / y).floor()),
        Rem => remainder::<_, T>(target, operands, out),
        _ => ordered::<T>(op, operands, out),
    }
}

/// While a quotient has bits to spare, it is at most one too far from zero, and a fused multiply-add leaves an exact
/// rest. If it was too far, that rest has the other sign, which comes to the same in the end.
fn remainder<S: Target, T: Number + Float>(target: S, operands: [&[u8]; 2], out: &mut [u8]) {
    #[inline(always)]
    fn with_sign_of<T: Float>(y: T, rest: T) -> T {
        let moved = select_unpredictable((rest < T::zero()) != (y < T::zero()), rest + y, rest);
        select_unpredictable(rest.is_zero(), rest.copysign(y), moved)
    }
    let [x, y] = operands.map(bytemuck::cast_slice::<_, T>);
    let is_quick = S::FUSED
        && target.run(
            #[inline(always)]
            move || {
                let pairs = x.iter().zip(y);
                pairs.fold(true, |all, (&x, &y)| {
                    all & ((x.abs() < y.abs() / T::epsilon()) | y.is_zero()) & y.is_finite()
                })
            },
        );
    if is_quick {
        zip(
            target,
            operands,
            out,
            #[inline(always)]
            |x: T, y| with_sign_of(y, (x / y).trunc().fused(-y, x)),
        );
    } else {
        zip(Baseline, operands, out, |x: T, y| with_sign_of(y, x % y));
    }
}

fn integer<T: Number + PrimInt>(op: BinaryOp, operands: [&[u8]; 2], out: &mut [u8]) {
    let width = 8 * size_of::<T>();
    let count = move |y: T| y.to_usize().filter(|&count| count < width);
    match op {
        FloorDiv => zip(Baseline, operands, out, floor_quotient::<T>),
        Rem => zip(Baseline, operands, out, |x: T, y| x.minus(floor_quotient(x, y).times(y))),
        Pow => zip(Baseline, operands, out, integer_power::<T>),
        And => zip(Baseline, operands, out, |x: T, y| x & y),
        Or => zip(Baseline, operands, out, |x: T, y| x | y),
        Xor => zip(Baseline, operands, out, |x: T, y| x ^ y),
        Shl => zip(Baseline, operands, out, move |x: T, y| count(y).map_or(T::zero(), |count| x << count)),
        Shr => zip(Baseline, operands, out, move |x: T, y| {
            count(y).map_or(x >> (width - 1) >> 1, |count| x >> count)
        }),
        _ => ordered::<T>(op, operands, out),
    }
}

fn floor_quotient<T: Number + PrimInt>(x: T, y: T) -> T {
    match x.checked_div(&y) {
        Some(quotient) if quotient.times(y) != x && (x < T::zero()) != (y < T::zero()) => quotient - T::one(),
        Some(quotient) => quotient,
        None if y.is_zero() => y,
        None => x, // the least value over -1 wraps to itself
    }
}

fn integer_power<T: Number + PrimInt>(mut base: T, mut exponent: T) -> T {
    let mut power = if exponent < T::zero() { T::zero() } else { T::one() };
    while exponent > T::zero() {
        if (exponent & T::one()).is_one() {
            power = power.times(base);
        }
        (base, exponent) = (base.times(base), exponent >> 1);
    }
    power
}

/// In `float64`, where no product of two `float32` overflows.
fn complex_quotient(x: c64, y: c64) -> c64 {
    let [a, b, c, d] = [x.re, x.im, y.re, y.im].map(f64::from);
    let norm = c * c + d * d;
    c64::new(((a * c + b * d) / norm) as f32, ((b * c - a * d) / norm) as f32)
}

#[inline(always)]
fn threefry(key: u64, counter: u64) -> u64 {
    #[inline(always)]
    fn group([mut x, mut y]: [u32; 2], keys: [u32; 3], number: usize) -> [u32; 2] {
        for rotation in [[17, 29, 16, 24], [13, 15, 26, 6]][number % 2] {
            x = x.wrapping_add(y);
            y = y.rotate_left(rotation) ^ x;
        }
        [x.wrapping_add(keys[number % 3]), y.wrapping_add(keys[(number + 1) % 3]).wrapping_add(number as u32)]
    }
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1bd1_1bda];
    let mut words = [(counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high)];
    for number in 1..6 {
        words = group(words, keys, number);
    }
    u64::from(words[0]) | (u64::from(words[1]) << 32)
}

#[cfg(test)]
mod tests {
    use bytemuck::{bytes_of, bytes_of_mut};

    use super::*;
    use crate::Isa;

    fn check_remainders<T: Number + Float + std::fmt::Debug>(simd: AnySimd) {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut number = |bits| T::from((2.0 * rng.f64() - 1.0) * 2_f64.powi(rng.i32(bits))).unwrap();
        for _ in 0..20_000 {
            let (y, whole) = (number(-145..60), number(0..56).round());
            for x in [T::one() - T::epsilon(), T::one(), T::one() + T::epsilon()].map(|near| whole * y * near)
            {
                let (mut got, rest) = (T::zero(), x % y);
                binary(simd, Rem, T::DTYPE, [bytes_of(&x), bytes_of(&y)], bytes_of_mut(&mut got));
                let want = if rest * y.signum() < T::zero() { rest + y } else { rest };
                assert!(got == want || y.is_zero(), "{x:?} % {y:?} is {want:?}, not {got:?}");
            }
        }
    }

    #[test]
    fn remainders_are_exact_next_to_whole_quotients() {
        for simd in Isa::available().into_iter().filter_map(AnySimd::detect) {
            check_remainders::<f32>(simd);
            check_remainders::<f64>(simd);
        }
    }
}
