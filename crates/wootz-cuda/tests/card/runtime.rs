//! Memory, threads, forks and bad indices.

use wootz_kernel::DType::{F32, I64};
use wootz_kernel::{Backend, BinaryOp, Bounds, Error, Kernel};

use crate::common::indexing::Rows;
use crate::common::{generate, with_constant};
use crate::{NEWEST, on_card};

fn round_trip(backend: &dyn Backend, byte: u8) {
    let mut back = [0; 100];
    backend.download(&backend.upload(&[byte; 1000]).unwrap(), 900, &mut back).unwrap();
    assert_eq!(back, [byte; 100]);
}

#[test]
fn an_allocation_that_cannot_be_met_is_an_error_and_harms_nothing() {
    on_card(NEWEST, |cuda| {
        drop(cuda.allocate(1 << 20).unwrap());
        for bytes in [1 << 45, usize::MAX] {
            assert_eq!(
                cuda.allocate(bytes).err(),
                Some(Error::OutOfMemory { device: "cuda:0".into(), bytes })
            );
        }
        assert_eq!(cuda.memory_usage().cached, 0);
        round_trip(cuda, 7);
        cuda.download(&cuda.upload(&[]).unwrap(), 0, &mut []).unwrap();
        assert!(cuda.download(&cuda.allocate(8).unwrap(), 4, &mut [0; 5]).is_err());
    });
}

#[test]
fn threads_share_a_device() {
    on_card(NEWEST, |cuda| {
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    for step in 0..50 {
                        let shift = f64::from(100 * thread + step);
                        let buffer = generate(cuda, I64, 5000, |f, position| {
                            with_constant(f, BinaryOp::Add, position, shift)
                        });
                        let mut last = [0; 8];
                        cuda.download(&buffer, 8 * 4999, &mut last).unwrap();
                        assert_eq!(i64::from_ne_bytes(last), 4999 + shift as i64);
                    }
                });
            }
        });
    });
}

#[test]
fn each_of_many_pending_checks_has_its_own_verdict() {
    on_card(NEWEST, |cuda| {
        const COUNT: usize = 100_000;
        let gather = Rows { index: I64, ..Rows::new(F32, [COUNT, 1], COUNT) }.gather();
        let launch = |shift: usize| {
            let indices = generate(cuda, I64, COUNT, |f, position| {
                with_constant(f, BinaryOp::Mul, position, shift as f64)
            });
            let buffers = [cuda.allocate(4 * COUNT).unwrap(), indices, cuda.allocate(4 * COUNT).unwrap()];
            // SAFETY: each buffer is as large as its view.
            unsafe { cuda.launch(&Kernel::Gather(gather.clone()), &buffers, 0) }.unwrap().unwrap()
        };
        let factors = (0..300).map(|i| if i % 10 == 9 { i } else { 1 });
        let checks: Vec<_> =
            factors.map(|factor| (factor, launch(factor), drop(launch(factor % 2 + 1)))).collect();
        for (factor, check, ()) in checks {
            let bad = Bounds::of(0, COUNT).error(COUNT.next_multiple_of(factor) as i128);
            assert_eq!(check.wait(), if factor == 1 { Ok(()) } else { Err(bad) });
        }
    });
}

#[cfg(unix)]
#[test]
fn a_forked_child_has_no_device_and_may_drop_its_buffers() {
    on_card(NEWEST, |cuda| {
        let (buffer, mut status) = (cuda.upload(&[1; 8]).unwrap(), 0);
        // SAFETY: the child takes no lock but the allocator's, which survives a fork, and leaves by `_exit`.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let is_refused = cuda.download(&buffer, 0, &mut [0; 8]).is_err() && cuda.allocate(8).is_err();
                drop(buffer);
                libc::_exit(i32::from(!is_refused || wootz_cuda::device_count() > 0));
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0);
        round_trip(cuda, 9);
    });
}
