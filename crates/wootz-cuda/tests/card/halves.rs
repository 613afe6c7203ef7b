//! The functions that have a cheaper form for the half types, at every value that those can hold.

use wootz_kernel::BinaryOp::{Max, Min};
use wootz_kernel::{Backend, DType, Formula, Input, Kernel, Map, Op, Scalar, UnaryOp};

use crate::common::{binary, dense, launch};
use crate::{NEWEST, on_card};

/// Each result must be the rounding of a number within `error` of the function's value, relatively.
fn check(op: UnaryOp, dtype: DType, function: fn(f64) -> f64, error: f64) {
    on_card(NEWEST, |cuda| {
        let inputs: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_ne_bytes).collect();
        let mut formula = Formula::copy_of(dense(0, dtype, &[1 << 16]));
        formula.expr.results[0] = formula.expr.push(Op::Unary(op, 0), dtype);
        let kernel = Kernel::Map(Map { formula, outputs: vec![dense(1, dtype, &[1 << 16])] });
        for plan in 0..cuda.plans(&kernel).len() {
            let mut results = vec![0; inputs.len()];
            let buffers = [&inputs, &results].map(|bytes| cuda.upload(bytes).unwrap());
            launch(cuda, &kernel, &buffers, plan);
            cuda.download(&buffers[1], 0, &mut results).unwrap();
            for pair in inputs.chunks(2).zip(results.chunks(2)) {
                let [x, got] = [pair.0, pair.1].map(|bytes| Scalar::from_bytes(bytes, dtype).real());
                let (want, slack) = (function(x), function(x).abs() * error);
                let [low, high] = [want - slack, want + slack].map(|y| Scalar::Float(y).cast(dtype).real());
                assert!(
                    if x.is_nan() { got.is_nan() } else { low <= got && got <= high },
                    "{op:?} of {x} is {got}"
                );
            }
        }
    });
}

#[test]
fn tanh_of_bfloat16_is_correctly_rounded() {
    check(UnaryOp::Tanh, DType::BF16, f64::tanh, 0.0);
}

/// Vectors take these two at a time, by other instructions than single elements.
#[test]
fn maxima_and_minima_have_the_same_bits_in_any_vector() {
    const COUNT: usize = 1 << 19;
    let others = |x: u16| [x, x ^ 0x8000, x.wrapping_add(1), 0, 0x8000, 1, 0x7f80, 0xffff];
    let pairs = Vec::from_iter((0..=u16::MAX).flat_map(|x| others(x).map(|y| [x, y])));
    on_card(NEWEST, |cuda| {
        for (dtype, op) in
            [DType::F16, DType::BF16].into_iter().flat_map(|dtype| [(dtype, Max), (dtype, Min)])
        {
            let mut formula = Formula::default();
            let [x, y] = [0, 1].map(|buffer| formula.input(Input::Array(dense(buffer, dtype, &[COUNT]))));
            let result = binary(&mut formula, op, x, y);
            formula.expr.results.push(result);
            let kernel = Kernel::Map(Map { formula, outputs: vec![dense(2, dtype, &[COUNT])] });
            let [vectors, elements] = [0, 1].map(|plan| {
                let sides = [0, 1, 0]
                    .map(|side| Vec::from_iter(pairs.iter().flat_map(|pair| pair[side].to_ne_bytes())));
                let (buffers, mut results) =
                    (sides.map(|bytes| cuda.upload(&bytes).unwrap()), vec![0; 2 * COUNT]);
                launch(cuda, &kernel, &buffers, plan);
                cuda.download(&buffers[2], 0, &mut results).unwrap();
                results
            });
            let first_difference = vectors.iter().zip(&elements).position(|(x, y)| x != y);
            assert_eq!(first_difference.map(|byte| pairs[byte / 2]), None, "{op:?} of {dtype}");
        }
    });
}

#[test]
fn sigmoid_is_as_good_as_in_float32() {
    for dtype in [DType::F16, DType::BF16] {
        check(UnaryOp::Sigmoid, dtype, |x| 1.0 / (1.0 + (-x).exp()), 4.0 * f64::from(f32::EPSILON));
    }
}
