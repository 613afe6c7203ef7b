//! `bfloat16` products keep subnormal numbers, whichever instruction multiplies them.

use wootz_cpu::Cpu;
use wootz_kernel::{Backend, Conv, ConvAxis, ConvShape, DType, Formula, Kernel, Layout, Matmul, View, bf16};

const SIDE: usize = 70;

fn view(buffer: usize, layout: Layout) -> View {
    View { buffer, dtype: DType::BF16, layout }
}

/// `a × bᵀ` of two square matrices, as a product and as a convolution.
fn kernels() -> [Kernel; 2] {
    let (square, allow_tf32) = (Layout::contiguous(&[SIDE; 2]), false);
    let (epilogue, outputs) = (Formula::product(DType::BF16), vec![view(2, square.clone())]);
    let conv = Conv {
        shape: ConvShape {
            batch: SIDE,
            axes: [ConvAxis::ABSENT; 3],
            groups: 1,
            channels: SIDE,
            filters: SIDE,
        },
        input: view(0, Layout::contiguous(&[SIDE, 1, 1, 1, SIDE])),
        weight: view(1, Layout::contiguous(&[1, SIDE, 1, 1, 1, SIDE])),
        allow_tf32,
        epilogue: epilogue.clone(),
        outputs: outputs.clone(),
    };
    let (b, a) = (view(1, square.select([1, 0])), view(0, square));
    [
        Kernel::Matmul(Matmul { a, b, alpha: 1.0, addend: None, allow_tf32, epilogue, outputs }),
        Kernel::Conv(conv),
    ]
}

/// The name and the result of every plan of both.
fn results(a: &[bf16], b: &[bf16]) -> Vec<(String, Vec<bf16>)> {
    let (cpu, mut results) = (Cpu::new(), Vec::new());
    for kernel in kernels() {
        for (index, name) in cpu.plans(&kernel).into_iter().enumerate() {
            let buffers = [a, b, a].map(|values| cpu.upload(bytemuck::cast_slice(values)).unwrap());
            // SAFETY: each view is a whole buffer.
            unsafe { cpu.launch(&kernel, &buffers, index) }.unwrap();
            results.push((name, bytemuck::cast_slice(buffers[2].host_bytes().unwrap()).to_vec()));
        }
    }
    results
}

#[test]
fn a_subnormal_operand_or_sum_is_kept() {
    for factors in [[1e-39, 1e38], [1e38, -1e-39], [1e-20, 1e-19]].map(|pair| pair.map(bf16::from_f32)) {
        for (row, column, k) in [(0, 0, 0), (SIDE - 1, 20, SIDE - 1), (35, SIDE - 1, 33)] {
            let [mut a, mut b, mut want] = [(); 3].map(|()| vec![bf16::ZERO; SIDE * SIDE]);
            [a[row * SIDE + k], b[column * SIDE + k]] = factors;
            want[row * SIDE + column] = bf16::from_f32(factors[0].to_f32() * factors[1].to_f32());
            for (plan, got) in results(&a, &b) {
                assert!(got == want, "{factors:?} at {row}, {column}, {k} by {plan}");
            }
        }
    }
}

#[test]
fn a_subnormal_operand_changes_no_other_row() {
    // The second half of each sum cancels the first, so that the sums are nothing but rounding errors.
    let value =
        |index: usize| bf16::from_f32((index as f32).sin() * (index as f32 * 0.7).cos().exp().powi(6));
    let matrix = |first: usize, sign: f32| -> Vec<bf16> {
        let half = |index: usize| value(first + index / SIDE * SIDE + index % (SIDE / 2));
        (0..SIDE * SIDE)
            .map(
                |index| {
                    if index % SIDE < SIDE / 2 { half(index) } else { half(index) * bf16::from_f32(sign) }
                },
            )
            .collect()
    };
    let (mut a, b) = (matrix(1, -1.0), matrix(9999, 1.0));
    let before = results(&a, &b);
    a[0] = bf16::from_f32(1e-39);
    for ((plan, before), (_, after)) in before.into_iter().zip(results(&a, &b)) {
        assert!(before[SIDE..] == after[SIDE..], "{plan}");
    }
}
