//! No convolution stores its matrix of windows.

use wootz::*;

use crate::{alone, heap};

fn stored(shape: &[usize], dtype: DType) -> Result<Array> {
    ones(shape, dtype)?.contiguous().and_then(|array| array.eval().map(|()| array))
}

/// The most memory that evaluating `result` takes, on the host or the device, beyond the result itself.
fn scratch(result: &Array) -> Result<usize> {
    let device = Device::current();
    // The pool keeps what a kernel gives back, so that is still counted.
    let pooled = || device.memory_usage().map(|usage| usage.active + usage.cached);
    device.synchronize()?;
    device.clear_cache()?;
    let (pooled_before, heap_before) = (pooled()?, heap::used());
    heap::reset_peak();
    result.eval()?;
    device.synchronize()?;
    let taken = (pooled()? - pooled_before).max(heap::peak() - heap_before);
    Ok(taken.checked_sub(result.nbytes()).expect("the result is among what was counted"))
}

#[test]
fn scratch_stays_under_the_size_of_input_and_output() -> Result<()> {
    /// Ten times a batch of four.
    const BATCH: usize = 40;
    let _alone = alone();
    let padded = |padding| Conv::default().padding(padding);
    let layers: [(&str, &[usize], &[usize], Conv); 9] = [
        ("aligned", &[56, 56, 64], &[64, 3, 3, 64], padded(1)),
        ("strided", &[56, 56, 64], &[128, 3, 3, 64], padded(1).stride(2)),
        ("few channels", &[128, 128, 3], &[64, 7, 7, 3], padded(3).stride(2)),
        ("odd channels", &[100, 100, 13], &[27, 3, 3, 13], padded(1)),
        ("few filters", &[64, 64, 64], &[3, 3, 3, 64], padded(1)),
        ("depthwise", &[40, 40, 96], &[96, 7, 7, 1], padded(3).groups(96)),
        ("narrow groups", &[40, 40, 128], &[128, 3, 3, 4], padded(1).groups(32)),
        ("transposed", &[32, 32, 64], &[32, 4, 4, 64], padded(2).input_dilation(2).flip(true)),
        ("three axes", &[8, 24, 24, 32], &[32, 3, 3, 3, 32], padded(1)),
    ];
    for dtype in [DType::F32, DType::BF16] {
        for (name, image, filters, settings) in &layers {
            let operands = (stored(&[&[BATCH], *image].concat(), dtype)?, stored(filters, dtype)?);
            let layer = |(input, weight): &(Array, Array)| conv_general(input, weight, settings);
            let cotangent = stored(layer(&operands)?.shape(), dtype)?;
            let (output, (of_input, of_weight)) = vjp(layer, &operands, &cotangent)?;
            let allowed = operands.0.nbytes() + output.nbytes();
            for (pass, result) in
                [("output", output), ("input gradient", of_input), ("weight gradient", of_weight)]
            {
                let taken = scratch(&result)?;
                assert!(
                    taken < allowed,
                    "{name}, {dtype}, {pass}: {taken} bytes of scratch, not under {allowed}"
                );
            }
        }
    }
    Ok(())
}
