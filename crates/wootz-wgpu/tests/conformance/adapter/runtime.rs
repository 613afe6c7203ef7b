//! What the shared suite does not reach: limits, losses, threads and forks.

use std::thread;

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{
    Backend, Bounds, Buffer, DType, Error, Formula, Gather, Indices, Kernel, Layout, Map, PendingCheck,
    Reduce, ReduceOp, Result, Scalar, View,
};
use wootz_wgpu::{Gpu, Wgpu};

use super::open;

fn words(buffer: usize, layout: Layout) -> View {
    View { buffer, dtype: DType::U32, layout }
}

/// Repeats the `count` words of buffer 0 in the `rows` of buffer 1.
fn repetition(rows: usize, count: usize) -> Kernel {
    let formula = Formula::copy_of(words(0, Layout::contiguous(&[count]).broadcast(&[rows, count])));
    Kernel::Map(Map { formula, outputs: vec![words(1, Layout::contiguous(&[rows, count]))] })
}

fn read(gpu: &Wgpu, buffer: &Buffer) -> Result<Vec<u32>> {
    let mut values = vec![0; buffer.size() / 4];
    gpu.download(buffer, 0, cast_slice_mut(&mut values)).map(|()| values)
}

fn repeat(gpu: &Wgpu, rows: usize, values: &[u32]) -> Result<Vec<u32>> {
    let buffers = [gpu.upload(cast_slice(values))?, gpu.allocate(rows * size_of_val(values))?];
    // SAFETY: the buffers are new, and have the sizes of the views.
    unsafe { gpu.launch(&repetition(rows, values.len()), &buffers, 0) }?;
    read(gpu, &buffers[1])
}

/// Starts to take one entry of a table.
fn take(gpu: &Wgpu, table: &[u32], index: u32) -> Result<(Buffer, Option<PendingCheck>)> {
    let one = Layout::contiguous(&[1]);
    let indices =
        vec![Indices { values: words(1, one.clone()), bounds: Bounds::of(0, table.len()), step: 1 }];
    let source = words(0, Layout::contiguous(&[]).broadcast(&[1]));
    let buffers = [gpu.upload(cast_slice(table))?, gpu.upload(&index.to_le_bytes())?, gpu.allocate(4)?];
    // SAFETY: the buffers are new, and the bounds are the table's.
    let check = unsafe {
        gpu.launch(&Kernel::Gather(Gather { source, indices, output: words(2, one) }), &buffers, 0)
    }?;
    Ok((buffers[2].clone(), check))
}

#[test]
fn a_lost_device_gives_errors() -> Result<()> {
    let gpu = open(|gpu| gpu);
    let (taken, check) = take(&gpu, &[7, 8], 1)?;
    gpu.destroy();
    let errors = [
        check.expect("the verdict comes later").wait().unwrap_err(),
        read(&gpu, &taken).unwrap_err(),
        repeat(&gpu, 2, &[1]).unwrap_err(),
        gpu.synchronize().unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.to_string().contains("the device was lost")), "{errors:?}");
    Ok(())
}

#[test]
fn too_large_a_buffer_is_refused_and_work_goes_on() -> Result<()> {
    let gpu = open(|gpu| gpu);
    let (taken, _) = take(&gpu, &[7, 8], 1)?;
    for bytes in [1 << 50, usize::MAX] {
        assert!(matches!(gpu.allocate(bytes), Err(Error::OutOfMemory { .. })));
    }
    assert_eq!((read(&gpu, &taken)?, repeat(&gpu, 2, &[1])?), (vec![8], vec![1, 1]));
    Ok(())
}

#[test]
fn a_dispatch_may_have_more_groups_than_a_dimension_holds() -> Result<()> {
    // An odd length leaves one word to each of a group's 256 threads.
    let (values, rows) = (Vec::from_iter(0..257), 65_536);
    assert!(repeat(&open(|gpu| gpu), rows, &values)? == values.repeat(rows));
    Ok(())
}

#[test]
fn long_copies_go_in_pieces_and_may_start_and_end_anywhere() -> Result<()> {
    let (gpu, bytes) = (open(|gpu| gpu), Vec::from_iter(0..251).repeat(140_001));
    let mut back = vec![0; bytes.len() - 3];
    gpu.download(&gpu.upload(&bytes)?, 3, &mut back)?;
    assert!(back == bytes[3..]);
    Ok(())
}

#[test]
fn an_operand_beyond_the_binding_limit_goes_to_the_cpu() -> Result<()> {
    let (gpu, table) = (open(|gpu| Gpu { binding_bytes: 4096, ..gpu }), Vec::from_iter(0..1025));
    for (count, is_on_cpu) in [(1024, false), (1025, true)] {
        assert_eq!(gpu.plans(&repetition(1, count))[0].starts_with("on the CPU"), is_on_cpu);
        assert_eq!(repeat(&gpu, 1, &table[..count])?, table[..count]);
    }
    assert_eq!(read(&gpu, &take(&gpu, &table, 1024)?.0)?, [1024]);
    assert!(matches!(take(&gpu, &table, 1025), Err(Error::Index { index: 1025, .. })));
    Ok(())
}

#[test]
fn more_of_a_constant_than_shaders_count_goes_to_the_cpu() {
    let mut one = Formula::default();
    let value = one.scalar(Scalar::Int(1), DType::U8);
    one.expr.results.push(value);
    let bytes = |shape: &[usize]| View { buffer: 0, dtype: DType::U8, layout: Layout::contiguous(shape) };
    for (count, is_too_many) in [(1 << 30, false), ((1 << 31) - 512, true), (1 << 32, true)] {
        let (prologue, shape, output) = (one.clone(), [count].into(), bytes(&[]));
        let sum = Kernel::Reduce(Reduce { op: ReduceOp::Sum, prologue, shape, axes: 0..1, output });
        let fill = Kernel::Map(Map { formula: one.clone(), outputs: vec![bytes(&[count])] });
        for kernel in [sum, fill] {
            assert_eq!(Gpu::APPLE.plans(&kernel)[0].starts_with("on the CPU"), is_too_many, "{kernel:?}");
        }
    }
}

#[test]
fn threads_that_share_batches_and_buffers_get_their_own_results_and_verdicts() {
    let gpu = open(|gpu| gpu);
    let work = |thread: u32| -> Result<()> {
        let table = [thread, thread + 100, thread + 200];
        for _ in 0..3 {
            // Enough to run as far ahead as the host may.
            let started = (0..100).map(|turn| take(&gpu, &table, turn % 4)).collect::<Result<Vec<_>>>()?;
            for ((taken, check), index) in started.into_iter().zip((0..4).cycle()) {
                let verdict =
                    check.expect("the verdict comes later").wait().and_then(|()| read(&gpu, &taken));
                let wanted = table.get(index).map(|&entry| vec![entry]);
                assert_eq!(verdict, wanted.ok_or(Bounds::of(0, 3).error(3)));
            }
        }
        Ok(())
    };
    thread::scope(|scope| (0..6).for_each(|thread| drop(scope.spawn(move || work(thread).unwrap()))));
}

#[cfg(unix)]
#[test]
fn a_forked_child_gets_errors_and_may_drop_everything() -> Result<()> {
    let gpu = open(|gpu| gpu);
    let ((taken, check), mut status) = (take(&gpu, &[7, 8], 1)?, 0);
    // SAFETY: the child takes no lock but the allocator's, which survives a fork, and leaves by `_exit`.
    unsafe {
        if let child @ 1.. = libc::fork() {
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        } else {
            let is_refused = read(&gpu, &taken).is_err() && check.is_some_and(|check| check.wait().is_err());
            drop((taken, gpu));
            libc::_exit(i32::from(!is_refused || !wootz_wgpu::adapters().is_empty()));
        }
    }
    assert_eq!((status, read(&gpu, &taken)?), (0, vec![8]));
    Ok(())
}
