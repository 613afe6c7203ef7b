//! Element types and their promotion.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    /// One byte. Kernels write 0 or 1, and may rely on reading nothing else.
    Bool,
    /// `u8`, which also holds the bits of 8-bit floats.
    U8,
    /// `u16`.
    U16,
    /// `u32`, which also holds random keys and packed weights.
    U32,
    /// `u64`.
    U64,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// IEEE 754's half precision: 11 significant bits, up to 65,504.
    F16,
    /// The upper half of an `f32`: the same range, with 8 significant bits.
    BF16,
    /// `f32`, the default for real numbers.
    F32,
    /// `f64`.
    F64,
    /// Two `f32`, the real part first.
    C64,
}

/// A family of dtypes, from the narrowest set of numbers to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// True or false.
    Bool,
    /// Integers from zero up.
    Unsigned,
    /// Integers of either sign, in two's complement.
    Signed,
    /// Real floating-point numbers.
    Float,
    /// Pairs of a real and an imaginary part.
    Complex,
}

impl DType {
    /// Every dtype.
    pub const ALL: [DType; 14] = {
        use DType::*;
        [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64]
    };

    #[inline]
    const fn facts(self) -> (&'static str, Kind, usize) {
        match self {
            Self::Bool => ("bool", Kind::Bool, 1),
            Self::U8 => ("uint8", Kind::Unsigned, 1),
            Self::U16 => ("uint16", Kind::Unsigned, 2),
            Self::U32 => ("uint32", Kind::Unsigned, 4),
            Self::U64 => ("uint64", Kind::Unsigned, 8),
            Self::I8 => ("int8", Kind::Signed, 1),
            Self::I16 => ("int16", Kind::Signed, 2),
            Self::I32 => ("int32", Kind::Signed, 4),
            Self::I64 => ("int64", Kind::Signed, 8),
            Self::F16 => ("float16", Kind::Float, 2),
            Self::BF16 => ("bfloat16", Kind::Float, 2),
            Self::F32 => ("float32", Kind::Float, 4),
            Self::F64 => ("float64", Kind::Float, 8),
            Self::C64 => ("complex64", Kind::Complex, 8),
        }
    }

    /// The name that NumPy uses, such as `float32`.
    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    /// The family that this dtype belongs to.
    #[inline]
    pub const fn kind(self) -> Kind {
        self.facts().1
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        self.facts().2
    }

    /// Signed or unsigned, but not bool.
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Unsigned | Kind::Signed)
    }

    /// A real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    /// Floating-point, real or complex.
    pub const fn is_inexact(self) -> bool {
        matches!(self.kind(), Kind::Float | Kind::Complex)
    }

    /// `float16` or `bfloat16`.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The type in which arithmetic and sums are done: `float32` for the half types, else the type itself.
    #[inline]
    pub const fn widened(self) -> DType {
        if self.is_half() { Self::F32 } else { self }
    }

    /// The unsigned integer of the same size, as which a kernel may move elements that it does not compute with.
    pub const fn as_bits(self) -> DType {
        [Self::U8, Self::U16, Self::U32, Self::U64][self.size().ilog2() as usize]
    }

    /// The dtype of a binary operation on arrays of these two dtypes.
    pub fn promote(self, other: DType) -> DType {
        let rank = |dtype: DType| (dtype.kind(), dtype.size());
        let (low, high) = if rank(self) <= rank(other) { (self, other) } else { (other, self) };
        match (low, high) {
            (Self::F16, Self::BF16) | (Self::BF16, Self::F16) => Self::F32,
            (Self::U8, Self::I8) => Self::I16,
            (Self::U16, Self::I8 | Self::I16) => Self::I32,
            (Self::U32, Self::I8 | Self::I16 | Self::I32) => Self::I64,
            (Self::U64, _) if high.kind() == Kind::Signed => Self::F32,
            _ => high,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name).ok_or_else(|| {
            Error::invalid(
                "dtype",
                format!("{name:?} is not one of {}", Self::ALL.map(Self::name).join(", ")),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::DType::{self, *};

    #[test]
    fn promotion_is_symmetric_and_keeps_every_integer_that_it_can() {
        for (a, b) in DType::ALL.into_iter().flat_map(|a| DType::ALL.map(|b| (a, b))) {
            assert_eq!(a.promote(b), b.promote(a));
        }
        let cases = [(U8, I8, I16), (U8, I32, I32), (U32, I16, I64), (U64, I8, F32), (U64, F16, F16)];
        for (a, b, want) in cases.into_iter().chain([(F16, BF16, F32), (F64, C64, C64), (Bool, U8, U8)]) {
            assert_eq!(a.promote(b), want, "{a} with {b}");
        }
    }
}
