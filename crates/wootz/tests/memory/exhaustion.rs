//! Running out of memory at any point loses nothing, leaks nothing and repeats nothing.

use wootz::DType::{F32, I32};
use wootz::*;

use crate::alone;

/// Small integers, so that every device gives the same bits.
fn integers(shape: &[usize], below: i32, dtype: DType) -> Result<Array> {
    let positions = arange(0, shape.iter().product::<usize>() as i64, 1, I32)?;
    (positions * 1009).remainder(below)?.astype(dtype)?.reshape(shape)
}

/// Half of the updates meet on one row, which a back end may take in a round of its own, after it has written the others.
fn skewed_scatter(x: &Array, width: usize, count: usize) -> Result<Array> {
    let table = (x + 1).reshape(&[x.size() / width, width])?;
    let spread = integers(&[count], table.dim(0)? as i32, I32)?;
    let rows = select(integers(&[count], 2, DType::Bool)?, spread, 5)?;
    table.at(rows).add(integers(&[count, width], 3, F32)?)
}

type Work = fn(&Array) -> Result<Array>;

const SHAPE: [usize; 2] = [32, 9216];

/// Kernels that need scratch memory, or write over their input, or both.
const WORKS: [(&str, Work); 6] = [
    ("a scatter of scalars", |x| skewed_scatter(x, 1, 80_000)),
    ("a scatter of rows", |x| skewed_scatter(x, 32, 16_000)),
    ("a long product", |x| (x + 1).matmul(&(x - 1).t()?)),
    ("a sort and a scan", |x| (x + 1).sort(-1)?.cumsum(-1)?.narrow_update(0, 3..4, x.sum(0)?)),
    ("an update by a product", |x| {
        let corner = x.narrow(1, ..32)?;
        (x + 1).narrow_update(1, ..32, corner.matmul(&corner)? + 1)
    }),
    ("the gradient of a convolution", |x| {
        let (images, settings) = (x.reshape(&[4, 48, 48, 32])?, Conv::default().stride(2));
        let total = |weight: &Array| nn::relu(&conv2d(&images, weight, &settings)?)?.sum(..);
        grad(total)(&(integers(&[16, 3, 3, 32], 3, F32)? - 1))
    }),
];

/// Runs each work plainly, and three times compiled: to be planned, recorded and replayed. `read` has to evaluate it.
fn check_works(device: Device, mut read: impl FnMut(&Array) -> Result<Vec<f32>>) -> Result<()> {
    let values: Vec<_> = (0..SHAPE[0] * SHAPE[1]).map(|at| (at % 7) as f32).collect();
    let input = || Array::from_slice(&values, &SHAPE);
    for (name, work) in WORKS {
        let _on_cpu = Device::Cpu.scope();
        let want = work(&input()?)?.to_vec::<f32>()?;
        let (_on_device, compiled) = (device.scope(), compile(work));
        for run in 0..4 {
            let result = if run == 0 { work(&input()?) } else { compiled(&input()?) }?;
            assert!(read(&result)? == want, "run {run} of {name} is wrong");
        }
    }
    Ok(())
}

#[test]
fn work_goes_on_after_an_array_that_no_device_can_hold() -> Result<()> {
    let (_alone, device) = (alone(), Device::current());
    let huge =
        |x: &Array| x.flatten(0, -1)?.narrow(0, ..1)?.broadcast_to(&[1 << 21, 1 << 21])?.exp()?.cumsum(0);
    let compiled = compile(huge);
    check_works(device, |result| {
        for failing in [huge(result)?, compiled(result)?] {
            assert!(matches!(failing.eval(), Err(Error::OutOfMemory { .. })));
        }
        result.to_vec()
    })?;
    assert_eq!(device.memory_usage()?.active, 0);
    Ok(())
}

/// Arrays of `bytes`, until there are `most` or no more fit. The CPU's are never touched, and so cost the host nothing.
fn hoard(device: Device, bytes: usize, most: usize) -> Result<Vec<Array>> {
    let _scope = device.scope();
    let take = |_| match device {
        Device::Cpu => Array::from_writer(&[bytes / 4], F32, |_| Ok(())),
        _ => arange(0, bytes as i64 / 4, 1, I32).and_then(|array| array.eval().map(|()| array)),
    };
    (0..most).map(take).take_while(|taken| !matches!(taken, Err(Error::OutOfMemory { .. }))).collect()
}

/// Fills the device, and gives back a crumb after each failure, so that one allocation after another is the one to fail.
fn squeeze(device: Device, crumb: usize) -> Result<()> {
    let _alone = alone();
    let room = hoard(device, crumb, 512)?;
    let ballast = [1 << 30, 1 << 25, 1 << 21].map(|bytes| hoard(device, bytes, usize::MAX));
    let ballast = ballast.into_iter().collect::<Result<Vec<_>>>()?;
    drop(room);
    check_works(device, |result| {
        let mut crumbs = hoard(device, crumb, usize::MAX)?;
        let all = crumbs.len();
        loop {
            match result.to_vec() {
                Err(Error::OutOfMemory { .. }) if crumbs.pop().is_some() => {}
                values => return values.inspect(|_| assert!(crumbs.len() < all, "memory never ran out")),
            }
        }
    })?;
    drop(ballast);
    assert_eq!(device.memory_usage()?.active, 0);
    device.clear_cache()
}

/// Other systems may not promise memory that they do not have.
#[cfg(target_os = "linux")]
#[test]
fn any_allocation_may_fail_on_the_cpu() -> Result<()> {
    squeeze(Device::Cpu, 32 << 10)
}

#[test]
#[ignore = "it takes all of the GPU's memory, which other programs may need"]
fn any_allocation_may_fail_on_the_gpu() -> Result<()> {
    squeeze(*Device::gpus().first().expect("there is a GPU"), 256 << 10)
}
