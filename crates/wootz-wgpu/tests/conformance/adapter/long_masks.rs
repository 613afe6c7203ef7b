//! Masked products with more blocks along k than a workgroup can list, which the shared suite does not reach.

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{Backend, DType, Factors, Kernel, Layout, MaskedMatmul, Result, View};

use super::open;

#[test]
fn every_live_block_of_a_very_long_sum_counts_once() -> Result<()> {
    let (gpu, block, k): (_, usize, usize) = (open(|gpu| gpu), 32, 70_001);
    // The first stretch is full, so the live blocks are uneven along k. The last one is ragged.
    let mask: Vec<_> = (0..k.div_ceil(block)).map(|nth| u8::from(nth < 1100 || nth % 3 == 0)).collect();
    let terms = (0..k).map(|depth| if mask[depth / block] == 1 { (depth % 211) as f32 } else { f32::NAN });
    let terms: Vec<_> = terms.collect();
    let wanted: f32 = terms.iter().filter(|term| !term.is_nan()).sum();

    for side in [1, 9] {
        let view = |buffer, dtype, stored: &[usize], shape: &[usize]| View {
            buffer,
            dtype,
            layout: Layout::contiguous(stored).broadcast(shape),
        };
        let factors = Factors {
            a: view(0, DType::F32, &[k], &[side, k]),
            b: view(1, DType::F32, &[], &[k, side]),
            allow_tf32: false,
            output: view(3, DType::F32, &[side, side], &[side, side]),
        };
        let a_mask = Some(view(2, DType::Bool, &[mask.len()], &[1, mask.len()]));
        let kernel =
            Kernel::MaskedMatmul(MaskedMatmul { factors, block, a_mask, b_mask: None, output_mask: None });
        for plan in 0..gpu.plans(&kernel).len() {
            let mut sums = vec![0f32; side * side];
            let contents = [cast_slice(&terms), cast_slice(&[1f32]), &mask[..], cast_slice(&sums)];
            let buffers = contents.iter().map(|bytes| gpu.upload(bytes)).collect::<Result<Vec<_>>>()?;
            // SAFETY: the buffers are new, and hold the views.
            unsafe { gpu.launch(&kernel, &buffers, plan) }?;
            gpu.download(&buffers[3], 0, cast_slice_mut(&mut sums))?;
            assert_eq!(sums, vec![wanted; side * side], "plan {plan}");
        }
    }
    Ok(())
}
