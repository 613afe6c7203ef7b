//! The Rust types that loops compute in: `u8` stands for bool, and `f32` for the half types.

use std::hint::select_unpredictable;
use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;
use wootz_kernel::{Element, c64};

/// The arithmetic that every dtype has. Integers wrap.
pub trait Number: Pod + Element {
    /// The sum.
    fn plus(self, other: Self) -> Self;

    /// The difference.
    fn minus(self, other: Self) -> Self;

    /// The product.
    fn times(self, other: Self) -> Self;

    /// `self · factor + addend`, which real floats round once.
    #[inline(always)]
    fn fused(self, factor: Self, addend: Self) -> Self {
        self.times(factor).plus(addend)
    }
}

macro_rules! number {
    ($type:ty, $plus:ident, $minus:ident, $times:ident $(, $fused:ident)?) => {
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.$minus(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.$times(other)
            }

            $(#[inline(always)]
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.$fused(factor, addend)
            })?
        }
    };
    ($($integer:ty)*) => {
        $(number!($integer, wrapping_add, wrapping_sub, wrapping_mul);)*
    };
}

number!(u8 u16 u32 u64 i8 i16 i32 i64);
number!(f32, add, sub, mul, mul_add);
number!(f64, add, sub, mul, mul_add);
number!(c64, add, sub, mul);

/// Whether `x` is NaN, for any ordered type.
#[inline(always)]
pub fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// `x` if it is greater or NaN, else `y`.
#[inline(always)]
pub fn max<T: PartialOrd + Copy>(x: T, y: T) -> T {
    select_unpredictable((x > y) | is_nan(x), x, y)
}

/// `x` if it is less or NaN, else `y`.
#[inline(always)]
pub fn min<T: PartialOrd + Copy>(x: T, y: T) -> T {
    select_unpredictable((x < y) | is_nan(x), x, y)
}

/// `log(eˣ + eʸ)`.
pub fn log_add_exp(x: f64, y: f64) -> f64 {
    max(x, y) + if x == y { std::f64::consts::LN_2 } else { (-(x - y).abs()).exp().ln_1p() }
}

/// Evaluates `$body` with `$T` standing for the type of a dtype, which must be in the named family.
macro_rules! with_number {
    (integer $dtype:expr, $T:ident => $body:expr) => {
        with_number!(@integers_and [] $dtype, $T, $body)
    };
    (ordered $dtype:expr, $T:ident => $body:expr) => {
        with_number!(@integers_and [F32 f32, F64 f64] $dtype, $T, $body)
    };
    (any $dtype:expr, $T:ident => $body:expr) => {
        with_number!(@integers_and [F32 f32, F64 f64, C64 wootz_kernel::c64] $dtype, $T, $body)
    };
    // The unsigned integer of the same size, for loops that only move elements.
    (bits $dtype:expr, $T:ident => $body:expr) => {
        with_number!(@match $dtype.size(), $T, $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64)
    };
    (@integers_and [$($variant:ident $type:ty),*] $dtype:expr, $T:ident, $body:expr) => {{
        use wootz_kernel::DType as D;
        with_number!(@match $dtype, $T, $body, D::Bool | D::U8 => u8, D::U16 => u16, D::U32 => u32, D::U64 => u64,
            D::I8 => i8, D::I16 => i16, D::I32 => i32, D::I64 => i64 $(, D::$variant => $type)*)
    }};
    (@match $key:expr, $T:ident, $body:expr, $($pattern:pat => $type:ty),*) => {
        match $key {
            $($pattern => {
                type $T = $type;
                $body
            })*
            other => unreachable!("no loop is compiled for {other:?}"),
        }
    };
}
pub(crate) use with_number;
