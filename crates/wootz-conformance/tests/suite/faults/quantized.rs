//! Faults in products with packed weights.

use wootz_conformance::{Trial, checks};
use wootz_kernel::{DType, Kernel, QuantizedMatmul, Result, Scalar};

use super::{catches, last_element, misreading, rewrite};
use crate::host::{Plan, right};
use crate::rounding::factored;

fn product(kernel: &Kernel) -> QuantizedMatmul {
    let Kernel::QuantizedMatmul(product) = kernel else { unreachable!() };
    product.clone()
}

fn thin(trial: &mut Trial) {
    checks::thin_quantized_products(trial, checks::FOUR_BITS);
}

fn float_codes(trial: &mut Trial) {
    checks::thin_quantized_products(trial, checks::FLOAT_CODES);
}

fn picked(trial: &mut Trial) {
    checks::picked_quantized_products(trial, checks::COMMON);
}

/// Runs the reference on words of codes that `change` has been through.
fn misreading_codes(kernel: &Kernel, memory: &mut [Vec<u8>], change: impl Fn(u32) -> u32) -> Result<()> {
    let codes = product(kernel).weights.codes;
    misreading(kernel, memory, |seen| rewrite(&codes, seen, |word| change(word.real() as u32).into()))
}

#[test]
fn catches_codes_that_are_misread() {
    let swapped: Plan = |kernel, memory| {
        misreading_codes(kernel, memory, |word| (word & 0x0f0f_0f0f) << 4 | word >> 4 & 0x0f0f_0f0f)
    };
    catches("are wrong", &[swapped], thin);
    let unstraddled: Plan = |kernel, memory| {
        let kept = if product(kernel).weights.format.bits == 5 { !1 } else { !0 };
        misreading_codes(kernel, memory, |word| word & kept)
    };
    catches("are wrong", &[unstraddled], |trial| checks::quantized_widths(trial, 64));
}

#[test]
fn catches_subnormal_codes_that_are_flushed() {
    let flushing: Plan = |kernel, memory| {
        let is_e4m3 = product(kernel).weights.format.bits == 8;
        let flush = |code: u8| if is_e4m3 && code & 0x78 == 0 { 0 } else { code };
        misreading_codes(kernel, memory, |word| u32::from_le_bytes(word.to_le_bytes().map(flush)))
    };
    catches("are wrong", &[flushing], float_codes);
}

#[test]
fn catches_one_bias_dropped_from_a_deep_product() {
    let forgetful: Plan = |kernel, memory| {
        let product = product(kernel);
        misreading(kernel, memory, |seen| {
            for biases in product.weights.biases.iter().filter(|_| product.sizes()[2] > 2000) {
                seen[biases.buffer][last_element(biases)].fill(0);
            }
        })
    };
    catches("are wrong", &[forgetful], thin);
}

#[test]
fn catches_biases_that_are_read_at_the_offset_of_the_scales() {
    let hasty: Plan = |kernel, memory| {
        let mut product = product(kernel);
        product.weights.biases.as_mut().unwrap().layout = product.weights.scales.layout.clone();
        right(&Kernel::QuantizedMatmul(product), memory)
    };
    catches("are wrong", &[hasty], thin);
}

#[test]
fn catches_an_input_or_sums_that_lose_bits() {
    let coarse: Plan = |kernel, memory| {
        let shortened = |x: Scalar| Scalar::Float((x.real() * 4096.0).round() / 4096.0);
        misreading(kernel, memory, |seen| rewrite(&product(kernel).a, seen, shortened))
    };
    catches("are wrong", &[coarse], |trial| checks::quantized_products(trial, checks::FLOAT_SCALES));
    catches("are wrong", &[|kernel, memory| factored(kernel, memory, |_| DType::BF16)], thin);
}

#[test]
fn catches_picks_that_do_not_move_the_scales() {
    let stuck: Plan = |kernel, memory| {
        let mut product = product(kernel);
        product.picks.as_mut().unwrap().scale_step = 0;
        right(&Kernel::QuantizedMatmul(product), memory)
    };
    catches("whose indices are", &[stuck], picked);
}

#[test]
fn catches_a_bad_pick_that_is_not_reported() {
    let silent: Plan = |kernel, memory| right(kernel, memory).or(Ok(()));
    catches("the launch gave Ok", &[silent], picked);
}
