//! One number of any dtype.

use std::hash::{Hash, Hasher};

use crate::{DType, Element, with_element};

/// One number, wide enough to hold an element of any dtype exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// Any signed or unsigned integer.
    Int(i128),
    /// Any real floating-point number.
    Float(f64),
    /// The real part and the imaginary part.
    Complex(f64, f64),
}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match *self {
            Self::Bool(truth) => truth.hash(state),
            Self::Int(integer) => integer.hash(state),
            Self::Float(real) => real.to_bits().hash(state),
            Self::Complex(real, imag) => (real.to_bits(), imag.to_bits()).hash(state),
        }
    }
}

impl Scalar {
    /// The real part.
    #[inline]
    pub fn real(self) -> f64 {
        f64::from_scalar(self)
    }

    /// The imaginary part.
    #[inline]
    pub fn imag(self) -> f64 {
        if let Self::Complex(_, imag) = self { imag } else { 0.0 }
    }

    /// The value after a cast to `dtype`.
    pub fn cast(self, dtype: DType) -> Scalar {
        with_element!(dtype, T => T::from_scalar(self).into())
    }

    /// The bytes of this value as an element of `dtype`, followed by zeros.
    pub fn to_bytes(self, dtype: DType) -> [u8; 8] {
        let mut bytes = [0; 8];
        let element = &mut bytes[..dtype.size()];
        with_element!(dtype, T => element.copy_from_slice(bytemuck::bytes_of(&T::from_scalar(self))));
        bytes
    }

    /// The element of `dtype` that `bytes` starts with.
    pub fn from_bytes(bytes: &[u8], dtype: DType) -> Scalar {
        if dtype == DType::Bool {
            return Self::Bool(bytes[0] != 0);
        }
        with_element!(dtype, T => bytemuck::checked::pod_read_unaligned::<T>(&bytes[..dtype.size()]).into())
    }
}
