//! What the shared suite does not reach: forks, threads, exhausted memory and sizes beyond the caches.

use wootz_cpu::{Cpu, Isa};
use wootz_kernel::{
    Addend, Backend, Buffer, DType, Error, Formula, Kernel, Layout, Matmul, Reduce, ReduceOp, Result, Scalar,
    View,
};

fn view(buffer: usize, dtype: DType, layout: Layout) -> View {
    View { buffer, dtype, layout }
}

fn upload(cpu: &Cpu, dtype: DType, values: impl Iterator<Item = i32>) -> Buffer {
    let bytes = values.flat_map(|value| Scalar::from(value).to_bytes(dtype).into_iter().take(dtype.size()));
    cpu.upload(&bytes.collect::<Vec<_>>()).unwrap()
}

fn launch(cpu: &Cpu, kernel: &Kernel, buffers: &[Buffer], plan: usize) -> Result<()> {
    // SAFETY: each test makes its views and their buffers together.
    unsafe { cpu.launch(kernel, buffers, plan) }.map(drop)
}

/// The first of the `float32` sums of `shape` ones along its middle axis.
fn sum_of_ones(cpu: &Cpu, shape: [usize; 3]) -> Result<f32> {
    let buffers = [upload(cpu, DType::F32, [1].into_iter()), cpu.allocate(4 * shape[0] * shape[2])?];
    let prologue = Formula::copy_of(view(0, DType::F32, Layout::contiguous(&[]).broadcast(&shape)));
    let output = view(1, DType::F32, Layout::contiguous(&[shape[0], shape[2]]));
    let reduce = Reduce { op: ReduceOp::Sum, prologue, shape: shape.into(), axes: 1..2, output };
    launch(cpu, &Kernel::Reduce(reduce), &buffers, 0)?;
    Ok(bytemuck::cast_slice(buffers[1].host_bytes().unwrap())[0])
}

fn best_cpu(threads: usize) -> Cpu {
    Cpu::with(Isa::available()[0], threads).unwrap()
}

#[test]
fn a_long_sum_is_exact() {
    for inner in [1, 3] {
        assert_eq!(sum_of_ones(&best_cpu(2), [1, 1 << 25, inner]), Ok((1 << 25) as f32));
    }
}

#[test]
fn memory_that_cannot_be_had_is_an_error_and_work_goes_on() {
    let cpu = best_cpu(2);
    for bytes in [1 << 46, usize::MAX] {
        assert_eq!(cpu.allocate(bytes).err(), Some(Error::OutOfMemory { device: "cpu".into(), bytes }));
    }
    // The totals of the first level are too many.
    assert!(matches!(sum_of_ones(&cpu, [1, 1 << 58, 1]), Err(Error::OutOfMemory { .. })));
    assert_eq!(cpu.memory_usage().active, 0);
    assert_eq!(sum_of_ones(&cpu, [1, 1000, 1]), Ok(1000.0));
}

#[test]
fn bad_requests_are_refused() {
    let cpu = best_cpu(1);
    assert!(cpu.download(&cpu.allocate(8).unwrap(), 5, &mut [0; 4]).is_err());
    for threads in [0, Cpu::MAX_THREADS + 1] {
        assert!(Cpu::with(Isa::Portable, threads).is_err());
    }
    for isa in Isa::ALL {
        assert_eq!(Cpu::with(isa, 1).is_ok(), Isa::available().contains(&isa));
    }
}

#[test]
#[cfg(unix)]
fn a_child_computes_although_its_parent_was_busy() {
    use std::sync::atomic::{AtomicBool, Ordering};

    let (cpu, done) = (best_cpu(3), AtomicBool::new(false));
    let is_right = || sum_of_ones(&cpu, [1, 1 << 20, 1]) == Ok((1 << 20) as f32);
    let child_status = |_| {
        let mut status = -1;
        // SAFETY: the child only computes and leaves; the alarm ends it if it hangs.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(30);
                libc::_exit(i32::from(
                    !std::panic::catch_unwind(std::panic::AssertUnwindSafe(is_right)).unwrap_or(false),
                ));
            }
            libc::waitpid(child, &mut status, 0);
        }
        status
    };
    assert!(is_right());
    let statuses: Vec<_> = std::thread::scope(|scope| {
        // These hold the locks of the memory pool and of the thread pool for most of the time.
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                drop(cpu.allocate(100))
            }
        });
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    assert!(is_right())
                }
            });
        }
        let statuses = (0..20).map(child_status).collect();
        done.store(true, Ordering::Relaxed);
        statuses
    });
    assert_eq!(statuses, [0; 20]);
}

/// Every plan of a product whose exact result is known: `a[i][k]` and `b[k][j]` repeat every 7 and 11 lines.
fn check_product(cpu: &Cpu, [m, n, k]: [usize; 3], transposed: [bool; 2], dtype: DType, with_addend: bool) {
    let element =
        |line: usize, period: usize, depth: usize| ((line % period + 3) * (depth + 1) % 13 % 5) as i32 - 2;
    let operand = |buffer, lines, period, along: bool| {
        let values = (0..lines * k).map(|at| {
            if along { element(at / k, period, at % k) } else { element(at % lines, period, at / lines) }
        });
        let layout = if along {
            Layout::contiguous(&[lines, k])
        } else {
            Layout::contiguous(&[k, lines]).select([1, 0])
        };
        (view(buffer, dtype, layout.select([buffer, 1 - buffer])), upload(cpu, dtype, values))
    };
    let ((a, left), (b, right)) = (operand(0, m, 7, !transposed[0]), operand(1, n, 11, transposed[1]));
    let c = view(2, dtype, Layout::contiguous(&[n]).broadcast(&[m, n]));
    let (addend, outputs) =
        (with_addend.then_some(Addend { c, beta: 1.0 }), vec![view(3, dtype, Layout::contiguous(&[m, n]))]);
    let kernel = Kernel::Matmul(Matmul {
        a,
        b,
        alpha: 1.0,
        addend,
        allow_tf32: false,
        epilogue: Formula::product(dtype),
        outputs,
    });

    let bias = |column: usize| if with_addend { column as i32 % 100 } else { 0 };
    let sums: Vec<i32> = (0..77)
        .map(|at| (0..k).map(|depth| element(at / 11, 7, depth) * element(at, 11, depth)).sum())
        .collect();
    let want = upload(cpu, dtype, (0..m * n).map(|at| sums[at / n % 7 * 11 + at % n % 11] + bias(at % n)));
    let mut buffers = [left, right, upload(cpu, dtype, (0..n).map(bias)), cpu.allocate(want.size()).unwrap()];
    for (index, plan) in cpu.plans(&kernel).iter().enumerate() {
        buffers[3].host_bytes_mut().unwrap().fill(0xff);
        launch(cpu, &kernel, &buffers, index).unwrap();
        assert!(
            buffers[3].host_bytes() == want.host_bytes(),
            "{m}x{n}x{k} {transposed:?} {dtype} on {}: {plan}",
            cpu.description()
        );
    }
}

#[test]
fn products_that_cross_every_block_are_exact() {
    let shapes = [[137, 400, 1601], [9, 2112, 802], [2100, 20, 810], [3, 4200, 70], [2, 48, 9001]];
    for isa in Isa::available().into_iter().filter(|&isa| isa != Isa::Portable) {
        let cpu = Cpu::with(isa, 5).unwrap();
        for (index, shape) in shapes.into_iter().enumerate() {
            for (variant, dtype) in [DType::F32, DType::BF16, DType::F32].into_iter().enumerate() {
                check_product(
                    &cpu,
                    shape,
                    [(index + variant) % 3 == 2, variant == 2 || index % 2 == variant],
                    dtype,
                    variant == 0,
                );
            }
        }
    }
}
