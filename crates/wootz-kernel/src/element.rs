//! The Rust type behind each dtype.

use crate::{DType, Scalar, bf16, c64, f16};

/// A Rust type that arrays can hold.
pub trait Element:
    bytemuck::NoUninit + Default + PartialEq + std::fmt::Debug + Into<Scalar> + Send + Sync
{
    /// The dtype of an array of these.
    const DTYPE: DType;

    /// Converts as [`Op::Cast`](crate::Op::Cast) does.
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! element {
    ($($type:ty: $dtype:ident, |$element:ident| $widen:expr, |$scalar:ident| $narrow:expr;)*) => {$(
        impl From<$type> for Scalar {
            #[inline]
            fn from($element: $type) -> Scalar {
                $widen
            }
        }

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn from_scalar($scalar: Scalar) -> Self {
                $narrow
            }
        }
    )*};
}

/// Rust's `as`, from whichever number the scalar holds.
macro_rules! convert {
    ($scalar:ident as $type:ty) => {
        match $scalar {
            Scalar::Bool(value) => u8::from(value) as $type,
            Scalar::Int(value) => value as $type,
            Scalar::Float(value) | Scalar::Complex(value, _) => value as $type,
        }
    };
}

element! {
    bool: Bool, |x| Scalar::Bool(x), |s| s.real() != 0.0 || s.imag() != 0.0;
    u8: U8, |x| Scalar::Int(x.into()), |s| convert!(s as u8);
    u16: U16, |x| Scalar::Int(x.into()), |s| convert!(s as u16);
    u32: U32, |x| Scalar::Int(x.into()), |s| convert!(s as u32);
    u64: U64, |x| Scalar::Int(x.into()), |s| convert!(s as u64);
    i8: I8, |x| Scalar::Int(x.into()), |s| convert!(s as i8);
    i16: I16, |x| Scalar::Int(x.into()), |s| convert!(s as i16);
    i32: I32, |x| Scalar::Int(x.into()), |s| convert!(s as i32);
    i64: I64, |x| Scalar::Int(x.into()), |s| convert!(s as i64);
    f16: F16, |x| Scalar::Float(x.to_f64()), |s| f16::from_f32(convert!(s as f32));
    bf16: BF16, |x| Scalar::Float(x.to_f64()), |s| bf16::from_f32(convert!(s as f32));
    f32: F32, |x| Scalar::Float(x.into()), |s| convert!(s as f32);
    f64: F64, |x| Scalar::Float(x), |s| convert!(s as f64);
    c64: C64, |x| Scalar::Complex(x.re.into(), x.im.into()), |s| c64::new(convert!(s as f32), s.imag() as f32);
}

/// Evaluates `$body` with `$T` standing for the [`Element`] type of a dtype.
///
/// ```
/// use wootz_kernel::{DType, with_element};
/// assert_eq!(with_element!(DType::BF16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body, Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8,
            I16 i16, I32 i32, I64 i64, F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64, C64 $crate::c64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}
