//! Faults in masked, gathered and segmented products.

use wootz_conformance::{Trial, checks, reference};
use wootz_kernel::{DType, Kernel, MaskedMatmul, Result, Scalar};

use super::{catches, misreading, rewrite, scale};
use crate::host::{Plan, changed, right};

fn thin(trial: &mut Trial) {
    checks::thin_masked_products(trial, &[DType::F32]);
}

fn gathered(trial: &mut Trial) {
    checks::gathered_products(trial, &[DType::F32]);
}

fn segmented(trial: &mut Trial) {
    checks::segmented_products(trial, &[DType::F32]);
}

/// Puts zeros in the blocks of `b` that are off, and then takes no more notice of its mask.
fn zero_filling(kernel: &Kernel, memory: &mut [Vec<u8>]) -> Result<()> {
    let Kernel::MaskedMatmul(MaskedMatmul { factors, block, a_mask: None, b_mask: Some(mask), .. }) = kernel
    else {
        return right(kernel, memory);
    };
    let ([m, n, k], entries) = (factors.dense().sizes(), reference::elements(mask, &memory[mask.buffer]));
    let a = reference::elements(&factors.a, &memory[factors.a.buffer]);
    let is_off = |matrix: usize, depth: usize, column: usize| {
        entries[(matrix * k.div_ceil(*block) + depth / block) * n.div_ceil(*block) + column / block].real()
            == 0.0
    };
    changed(kernel, memory, |i, value| {
        // It does skip the depths at which all of `b` is off, so only a block that is partly used can show it.
        let leaks = |&depth: &usize| {
            is_off(i / (m * n), depth, i % n)
                && (0..n).step_by(*block).any(|j| !is_off(i / (m * n), depth, j))
        };
        let spoilers = (0..k).filter(|depth| !a[i / n * k + depth].real().is_finite());
        if spoilers.filter(leaks).count() > 0 { Scalar::Float(f64::NAN) } else { value }
    })
}

#[test]
fn catches_a_masked_product_that_multiplies_by_zeros() {
    catches("is Float(NaN)", &[zero_filling], |trial| checks::masked_products(trial, &[DType::BF16]));
    let dense: Plan = |kernel, memory| {
        // An entry that is all but zero lets through what a zero would.
        let faint = |x| if x == Scalar::Float(0.0) { Scalar::Float(1e-40) } else { x };
        misreading(kernel, memory, |seen| rewrite(kernel.inputs()[2], seen, faint))
    };
    catches("is Float(NaN)", &[dense], thin);
}

#[test]
fn catches_a_mask_that_does_not_scale() {
    let boolean: Plan = |kernel, memory| {
        misreading(kernel, memory, |seen| rewrite(kernel.inputs()[2], seen, |x| x.cast(DType::Bool)))
    };
    catches("in block", &[boolean], thin);
}

#[test]
fn catches_an_empty_sum_that_is_a_negative_zero() {
    let negative: Plan = |kernel, memory| {
        changed(kernel, memory, |_, value| if value.real() == 0.0 { Scalar::Float(-0.0) } else { value })
    };
    catches("is Float(-0.0), not Float(0.0)", &[negative], thin);
    catches("is Float(-0.0), not Float(0.0)", &[negative], segmented);
}

#[test]
fn catches_a_gathered_product_that_trusts_its_indices_to_be_sorted() {
    let trusting: Plan = |kernel, memory| {
        let Kernel::GatheredMatmul(product) = kernel else { unreachable!() };
        let indices = &product.b_indices.values;
        let mut places = reference::elements(indices, &memory[indices.buffer]);
        if product.is_sorted {
            places.sort_by_key(|index| {
                (index.real() as i64).rem_euclid(product.b_indices.bounds.length as i64)
            });
        }
        misreading(kernel, memory, |seen| reference::store(indices, &mut seen[indices.buffer], places))
    };
    catches("whose indices are", &[trusting], gathered);
}

#[test]
fn catches_a_gathered_product_that_rounds_by_position() {
    let uneven: Plan = |kernel, memory| {
        let half = kernel.outputs()[0].layout.size() / 2;
        changed(kernel, memory, |i, value| scale(value, if i < half { 1.0 } else { 1.0 + 1e-7 }))
    };
    catches("in an equal row", &[uneven], gathered);
}

#[test]
fn catches_a_segment_that_starts_at_an_aligned_place() {
    let aligning: Plan = |kernel, memory| {
        let even = |start| if let Scalar::Int(start) = start { Scalar::Int(start & !1) } else { start };
        misreading(kernel, memory, |seen| rewrite(kernel.inputs()[0], seen, even))
    };
    catches("is Float(NaN)", &[aligning], segmented);
}
