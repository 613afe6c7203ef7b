//! Packing and unpacking whole matrices. The order of the arithmetic is MLX's, so the bits are too.

use super::bits::{grouped, pack, per_group, unpack};
use super::minifloat::{E2M1, E4M3, Minifloat, e8m0_above, from_e8m0};
use super::{Affine, Mxfp8, Nvfp4, Quantization, Quantized, check_float, check_format, check_global_scale};
use crate::{Array, DType, Error, Result, select};

/// The greatest magnitude that `nvfp4` holds without a global scale.
pub(super) const NVFP4_RANGE: f64 = E2M1.greatest * E4M3.greatest;

/// Packs matrices, cutting each row into groups that share a scale. No temporary has as many bytes as `w`.
///
/// `global_scale` is for `nvfp4`, and is usually the greatest magnitude in `w`.
///
/// ```
/// # use wootz::*;
/// let w = arange(0, 128, 1, DType::F32)?.remainder(16)?.reshape(&[2, 64])?;
/// let packed = quantize(&w, quantization("affine", None, Some(4))?, None)?;
/// assert_eq!((packed.codes.shape(), packed.scales.shape()), (&[2, 8][..], &[2, 1][..]));
/// assert_eq!(dequantize(&packed, None)?.to_vec::<f32>()?, w.to_vec::<f32>()?);
/// # Ok::<(), Error>(())
/// ```
pub fn quantize(w: &Array, format: Quantization, global_scale: Option<&Array>) -> Result<Quantized> {
    const OP: &str = "quantize";
    check_format(OP, format)?;
    check_float(OP, w.dtype())?;
    let ([_, columns], size) = (w.matrix_shape(OP)?, format.group_size);
    if !columns.is_multiple_of(size) {
        let shape = &w.spec().shape;
        return Err(Error::invalid(OP, format!("the rows of shape {shape} are not whole groups of {size}")));
    }
    let batch = &w.shape()[..w.ndim() - 2];
    global_scale.iter().try_for_each(|scale| check_global_scale(OP, scale, format.mode, batch))?;

    let (groups, global_scale) = (grouped(w, format)?, global_scale.cloned());
    if format.mode == Affine {
        let [scales, biases] = grid(&groups, format.bits)?;
        let steps = (groups.astype(DType::F32)? - per_group(&biases)?) / per_group(&scales)?;
        let codes = pack(&steps.round()?.clip(0, (1 << format.bits) - 1)?, format)?;
        let (scales, biases) = (scales.astype(w.dtype())?, Some(biases.astype(w.dtype())?));
        return Ok(Quantized { format, codes, scales, biases, global_scale });
    }
    let (codes, scales) = minifloats(&groups, format, global_scale.as_ref())?;
    Ok(Quantized { format, codes: pack(&codes, format)?, scales, biases: None, global_scale })
}

/// The matrices that `w` stands for. By default they have the dtype of affine scales or a global one, else `bfloat16`.
pub fn dequantize(w: &Quantized, dtype: Option<DType>) -> Result<Array> {
    const OP: &str = "dequantize";
    w.check(OP)?;
    let dtype = dtype.or(w.dtype()).or(w.global_scale.as_ref().map(Array::dtype)).unwrap_or(DType::BF16);
    check_float(OP, dtype)?;
    let codes = unpack(&w.codes, w.format)?;
    let groups = match w.biases.as_ref().zip(w.dtype()) {
        Some((biases, own)) => codes.astype(own)? * per_group(&w.scales)? + per_group(biases)?,
        None => {
            element(w.format).decode(&codes)?
                * per_group(&decoded(&w.scales, w.format, w.global_scale.as_ref())?)?
        }
    };
    groups.astype(dtype)?.reshape(&w.shape())
}

/// The affine scale and bias of each group, in `float32`. The extreme of greater magnitude is code 0, and the spacing is
/// adjusted so that zero has a code too.
fn grid(groups: &Array, bits: usize) -> Result<[Array; 2]> {
    const FINEST: f64 = 1e-7;
    let (low, high) = (groups.min([-2, -1])?.astype(DType::F32)?, groups.max([-2, -1])?.astype(DType::F32)?);
    let spacing = ((&high - &low) / ((1 << bits) - 1)).maximum(FINEST)?;
    if bits == 1 {
        return Ok([spacing, low]);
    }
    let starts_low = low.abs()?.greater(high.abs()?)?;
    let (anchor, spacing) = (select(&starts_low, low, high)?, select(&starts_low, &spacing, -&spacing)?);
    let steps = (&anchor / &spacing).round()?;
    let is_zero = steps.equal(0)?;
    Ok([select(&is_zero, spacing, &anchor / steps)?, select(is_zero, 0, anchor)?])
}

/// The codes and scales of a mode that is not affine. Quotients are rounded to the weights' dtype.
fn minifloats(groups: &Array, format: Quantization, global_scale: Option<&Array>) -> Result<(Array, Array)> {
    let (element, dtype) = (element(format), groups.dtype());
    let gain =
        global_scale.map(|global| per_matrix(global).map(|global| NVFP4_RANGE / global)).transpose()?;
    let amplified =
        |x: Array, gain: Option<Array>| gain.iter().try_fold(x.astype(DType::F32)?, |x, gain| x.mul(gain));

    let exact = amplified(groups.abs()?.max([-2, -1])? / element.greatest, gain.clone())?;
    let scales =
        if format.mode == Nvfp4 { E4M3.encode(&exact)?.astype(DType::U8)? } else { e8m0_above(&exact)? };
    let divisors = select(scales.equal(0)?, f64::INFINITY, decoded(&scales, format, None)?)?.astype(dtype)?;
    let elements = amplified(groups / per_group(&divisors)?, gain.as_ref().map(per_group).transpose()?)?;
    Ok((element.encode(&elements)?, scales))
}

fn element(format: Quantization) -> &'static Minifloat {
    if format.mode == Mxfp8 { &E4M3 } else { &E2M1 }
}

/// What the codes of each group are multiplied by, in a mode that is not affine.
fn decoded(scales: &Array, format: Quantization, global_scale: Option<&Array>) -> Result<Array> {
    if format.mode != Nvfp4 {
        return from_e8m0(scales);
    }
    let scales = E4M3.decode(&scales.astype(DType::U32)?)?;
    global_scale.map_or(Ok(scales.clone()), |global| scales.mul(per_matrix(global)? / NVFP4_RANGE))
}

/// A global scale, ready to be broadcast over matrices.
pub(super) fn per_matrix(global_scale: &Array) -> Result<Array> {
    if global_scale.size() == 1 { global_scale.reshape(&[]) } else { global_scale.expand_dims([-2, -1]) }
}
