//! The lists that sparse products keep of their work come from the pool, and so may be refused.

use wootz_cpu::{Cpu, Isa};
use wootz_kernel::{
    Backend, Bounds, DType, Error, Factors, GatheredMatmul, Indices, Kernel, Layout, MaskedMatmul,
    SegmentedMatmul, View,
};

/// One zero, which stands for a whole array.
fn zeros(dtype: DType, shape: &[usize]) -> View {
    View { buffer: 0, dtype, layout: Layout::contiguous(&[]).broadcast(shape) }
}

fn factors([batch, m, k]: [usize; 3]) -> Factors {
    let output = View { buffer: 1, dtype: DType::F32, layout: Layout::contiguous(&[batch, m, 1]) };
    let [a, b] = [[batch, m, k], [batch, k, 1]].map(|shape| zeros(DType::F32, &shape));
    Factors { a, b, allow_tf32: false, output }
}

fn masked([batch, m, k]: [usize; 3]) -> Kernel {
    let a_mask = Some(zeros(DType::Bool, &[batch, m.div_ceil(32), k.div_ceil(32)]));
    let factors = factors([batch, m, k]);
    Kernel::MaskedMatmul(MaskedMatmul { factors, block: 32, a_mask, b_mask: None, output_mask: None })
}

/// Each kind of product, with this many results.
fn kernels(batch: usize) -> [Kernel; 3] {
    let (factors, values) = (factors([batch, 1, 1]), zeros(DType::U32, &[batch]));
    let segmented = SegmentedMatmul { factors: factors.clone(), segments: [values.clone(), values.clone()] };
    let b_indices = Indices { values, bounds: Bounds::of(0, 1), step: 1 };
    let gathered =
        GatheredMatmul { factors, a_indices: Some(b_indices.clone()), b_indices, is_sorted: false };
    [masked([batch, 1, 1]), Kernel::GatheredMatmul(gathered), Kernel::SegmentedMatmul(segmented)]
}

#[test]
fn bookkeeping_that_does_not_fit_is_an_error() {
    let roomy = Cpu::with(Isa::Portable, 2).unwrap();
    let buffers = [roomy.upload(&[0; 4]).unwrap(), roomy.allocate(4 << 20).unwrap()];
    let cpu = roomy.as_if_memory_were(1 << 20);
    // SAFETY: the inputs are one element, and no output has more than 2²⁰.
    let launch = |kernel: &Kernel| unsafe { cpu.launch(kernel, &buffers, 0) }.map(drop);

    // First the tasks are too many, then the indices, and last the bits of one mask.
    let too_large = [1 << 15, 1 << 20].into_iter().flat_map(kernels).chain([masked([1, 1 << 20, 1 << 30])]);
    for kernel in too_large {
        assert!(matches!(launch(&kernel), Err(Error::OutOfMemory { .. })), "{}", kernel.name());
        assert_eq!(cpu.memory_usage().active, 0);
    }
    kernels(3000).iter().for_each(|kernel| launch(kernel).unwrap());
}
