//! What quantised ops cost. Their values are held against MLX's by the Python tests.

use wootz::nn::{Linear, silu};
use wootz::*;

fn drawn(shape: &[usize]) -> Result<Array> {
    let array = random::normal(0.0, 1.0, shape, DType::BF16, None)?;
    array.eval().map(|()| array)
}

fn packed(shape: &[usize], bits: usize) -> Result<Quantized> {
    let weights = quantize(&drawn(shape)?, quantization("affine", None, Some(bits))?, None)?;
    eval(&weights).map(|()| weights)
}

#[test]
fn a_bias_an_activation_and_a_residual_join_the_product() -> Result<()> {
    let (layer, x) =
        (Linear::new(64, 64, true)?.quantized(quantization("affine", None, None)?)?, drawn(&[2, 3, 64])?);
    let x = x.astype(DType::F32)?;
    eval(&(layer.clone(), x.clone()))?;
    let y = silu(&layer.forward(&x)?)? + &x;
    let report = explain(&y)?;
    assert!(report.kernels.len() == 1 && report.kernels[0].problem.contains("m=6 n=64 k=64,"), "{report}");
    Ok(())
}

#[test]
fn the_filled_part_of_a_cache_is_read_in_place() -> Result<()> {
    let cache = packed(&[2, 3, 256, 64], 8)?.map(|part| part.narrow(2, ..10)?.expand_dims(2))?;
    for (transpose, k, problem) in [(true, 64, "m=4 n=10 k=64"), (false, 10, "m=4 n=64 k=10")] {
        let report = explain(&quantized_matmul(&drawn(&[2, 3, 4, 1, k])?, &cache, transpose)?)?;
        assert!(report.kernels.len() == 1 && report.kernels[0].problem.contains(problem), "{report}");
    }
    Ok(())
}

#[test]
fn unpacking_is_one_kernel_if_no_code_straddles_words() -> Result<()> {
    for bits in [1, 2, 4, 8] {
        let report = explain(&dequantize(&packed(&[3, 128], bits)?, None)?)?;
        assert_eq!(report.kernels.len(), 1, "{report}");
    }
    Ok(())
}

#[test]
fn packing_stores_nothing_as_large_as_the_weights() -> Result<()> {
    let w = drawn(&[64, 256])?;
    for (mode, bits) in [("affine", 4), ("affine", 3), ("mxfp4", 4), ("mxfp8", 8), ("nvfp4", 4)] {
        let report = explain(&quantize(&w, quantization(mode, None, Some(bits))?, None)?)?;
        assert!(report.kernels.iter().all(|kernel| kernel.bytes < 2 * w.nbytes()), "{report}");
    }
    Ok(())
}

#[test]
fn an_expert_that_does_not_exist_is_an_error() -> Result<()> {
    let routing = MatrixIndices { rhs: Some(Array::from_slice(&[0, 3], &[2])?), ..MatrixIndices::default() };
    let outcome = gather_qmm(&drawn(&[2, 1, 64])?, &packed(&[3, 8, 64], 4)?, true, &routing)?.eval();
    assert!(matches!(outcome, Err(Error::Index { index: 3, length: 3, .. })), "{outcome:?}");
    Ok(())
}
