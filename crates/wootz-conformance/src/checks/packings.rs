//! Kinds of packed weights. Each is compiled anew, so a check takes only a few.

use wootz_kernel::DType::{self, BF16, F16, F32};
use wootz_kernel::Quantization;
use wootz_kernel::QuantizationMode::{self, Affine, Mxfp4, Mxfp8, Nvfp4};

/// What a quantised product is compiled for.
#[derive(Clone, Copy)]
pub struct Packing {
    pub(super) dtype: DType,
    pub(super) format: Quantization,
    pub(super) is_transposed: bool,
}

const fn packing(dtype: DType, mode: QuantizationMode, bits: usize, group_size: usize) -> Packing {
    Packing { dtype, format: Quantization { mode, group_size, bits }, is_transposed: true }
}

pub(super) const fn affine(dtype: DType, bits: usize, group_size: usize) -> Packing {
    packing(dtype, Affine, bits, group_size)
}

const fn untransposed(packing: Packing) -> Packing {
    Packing { is_transposed: false, ..packing }
}

/// Affine weights of 4 bits, in half types.
pub const FOUR_BITS: &[Packing] = &[affine(BF16, 4, 64), affine(F16, 4, 32), affine(BF16, 4, 128)];

/// Affine weights of 8 bits, in half types.
pub const EIGHT_BITS: &[Packing] = &[affine(BF16, 8, 64), affine(F16, 8, 128), affine(BF16, 8, 32)];

/// Affine weights of 4 and 8 bits, in `float32`.
pub const FLOAT_SCALES: &[Packing] = &[affine(F32, 4, 64), affine(F32, 8, 64), affine(F32, 4, 32)];

/// The modes whose codes are floating-point numbers.
pub const FLOAT_CODES: &[Packing] =
    &[packing(BF16, Mxfp4, 4, 32), packing(F32, Mxfp8, 8, 32), packing(F16, Nvfp4, 4, 16)];

/// Affine groups along `n`, as in the gradient of a linear layer.
pub const UNTRANSPOSED: &[Packing] =
    &[untransposed(affine(BF16, 4, 64)), untransposed(affine(F32, 8, 32)), untransposed(affine(F16, 3, 128))];

/// The other modes, with groups along `n`.
pub const UNTRANSPOSED_FLOAT_CODES: &[Packing] = &[
    untransposed(packing(F16, Mxfp4, 4, 32)),
    untransposed(packing(BF16, Mxfp8, 8, 32)),
    untransposed(packing(F32, Nvfp4, 4, 16)),
];

/// What most models use.
pub const COMMON: &[Packing] = &[affine(BF16, 4, 64), affine(F32, 8, 64)];

/// One of each other kind.
pub const UNCOMMON: &[Packing] =
    &[packing(BF16, Mxfp4, 4, 32), affine(F16, 6, 32), untransposed(affine(F32, 4, 64))];
