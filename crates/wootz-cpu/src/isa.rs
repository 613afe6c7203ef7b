//! The instruction sets that kernels are compiled for.

use std::fmt;

use crate::simd::AnySimd;

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// AVX-512 with the `bfloat16` dot product.
    Avx512Bf16,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// Arm's Advanced SIMD.
    Neon,
    /// Plain Rust, for any processor.
    Portable,
}

impl Isa {
    /// Every instruction set, the best first.
    pub const ALL: [Isa; 5] = [Self::Avx512Bf16, Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];

    /// Those that this processor has, the best first.
    pub fn available() -> Vec<Isa> {
        Self::ALL.into_iter().filter(|&isa| AnySimd::detect(isa).is_some()).collect()
    }

    /// What `WOOTZ_CPU_ISA` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512Bf16 => "avx512bf16",
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
