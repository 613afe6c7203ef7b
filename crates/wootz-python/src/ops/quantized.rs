//! Weights that are packed into a few bits each.

use pyo3::prelude::*;
use wootz::{DType, MatrixIndices, Quantization, Quantized};

use super::ops;
use super::products::given;
use crate::arguments::{Strict, length};
use crate::dtype::Dtype;
use crate::error::Result;

const BFLOAT16: Dtype = Dtype(DType::BF16);

ops! {
    pub fn register;

    /// Packs matrices, cutting each row into groups that share a scale. Returns the uint32 codes, the scales and, if the
    /// mode is "affine", the biases. The other modes are "mxfp4", "mxfp8" and "nvfp4"; only the last has a `global_scale`.
    quantize(
        w: Strict, /, group_size: Option<isize> = None, bits: Option<isize> = None, mode: &str = "affine", *,
        global_scale: Option<Strict> = None, ..
    ) => {
        let packed = wootz::quantize(&w, format(mode, group_size, bits)?, global_scale.as_deref());
        packed.map(|packed| packed.parts().collect::<Vec<_>>())
    };
    /// The matrices that the results of `quantize` stand for: by default in the dtype of affine scales or a
    /// global one, else bfloat16.
    dequantize(
        w: Strict, /, scales: Strict, biases: Option<Strict> = None, group_size: Option<isize> = None,
        bits: Option<isize> = None, mode: &str = "affine", global_scale: Option<Strict> = None,
        dtype: Option<Dtype> = None, *, ..
    ) => {
        let w = packed(format(mode, group_size, bits)?, [w, scales], biases, global_scale);
        wootz::dequantize(&w, dtype.map(|dtype| dtype.0))
    };
    /// `x @ W.T`, or without `transpose` `x @ W`, where `W` is `dequantize(w, scales, biases)` but is never stored.
    quantized_matmul(
        x: Strict, w: Strict, /, scales: Strict, biases: Option<Strict> = None, transpose: bool = true,
        group_size: Option<isize> = None, bits: Option<isize> = None, mode: &str = "affine", *, ..
    ) => wootz::quantized_matmul(&x, &packed(format(mode, group_size, bits)?, [w, scales], biases, None), transpose);
    /// `gather_mm` with a right operand as in `quantized_matmul`. A `global_scale` has an entry for each matrix of `w`.
    gather_qmm(
        x: Strict, w: Strict, /, scales: Strict, biases: Option<Strict> = None, lhs_indices: Option<Strict> = None,
        rhs_indices: Option<Strict> = None, transpose: bool = true, group_size: Option<isize> = None,
        bits: Option<isize> = None, mode: &str = "affine", global_scale: Option<Strict> = None, *,
        sorted_indices: bool = false, ..
    ) => {
        let w = packed(format(mode, group_size, bits)?, [w, scales], biases, global_scale);
        let indices = MatrixIndices { lhs: given(lhs_indices), rhs: given(rhs_indices), sorted: sorted_indices };
        wootz::gather_qmm(&x, &w, transpose, &indices)
    };

    /// The nearest E4M3 numbers, as uint8. Magnitudes beyond 448 become 448.
    to_fp8(x: Strict, *, ..) => wootz::to_fp8(&x);
    /// The values of E4M3 numbers, which are stored as uint8. The default `dtype` is bfloat16.
    #[pyo3(text_signature = "(x, dtype=..., *, stream=None)")]
    from_fp8(x: Strict, dtype: Dtype = BFLOAT16, *, ..) => wootz::from_fp8(&x, dtype.0);
}

fn format(mode: &str, group_size: Option<isize>, bits: Option<isize>) -> Result<Quantization> {
    Ok(wootz::quantization(mode, group_size.map(length).transpose()?, bits.map(length).transpose()?)?)
}

fn packed(
    format: Quantization,
    [codes, scales]: [Strict; 2],
    biases: Option<Strict>,
    global_scale: Option<Strict>,
) -> Quantized {
    Quantized {
        format,
        codes: codes.0,
        scales: scales.0,
        biases: given(biases),
        global_scale: given(global_scale),
    }
}
