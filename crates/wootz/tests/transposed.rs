//! Reductions of transposed arrays whose columns are so long that the CPU reads several segments at once.

use wootz::{Array, Device, Result};

#[test]
fn a_transposed_array_sums_to_the_bits_of_its_copy() -> Result<()> {
    let _on_cpu = Device::Cpu.scope();
    for shape in [[1500, 70], [3000, 45], [4096, 40], [9001, 33]] {
        let values: Vec<f32> = (0..shape[0] * shape[1]).map(|at| (at as f32).sin()).collect();
        let turned = Array::from_slice(&values, &shape)?.t()?;
        let copy = Array::from_slice(&turned.to_vec::<f32>()?, turned.shape())?;
        assert_eq!(turned.sum(..)?.item::<f32>()?, copy.sum(..)?.item::<f32>()?, "{shape:?}");
        assert_eq!(turned.argmax(..)?.item::<u32>()?, copy.argmax(..)?.item::<u32>()?, "{shape:?}");
    }
    Ok(())
}
