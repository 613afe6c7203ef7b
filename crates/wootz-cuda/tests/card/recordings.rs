//! Sequences of kernels as CUDA graphs.

use std::time::Duration;

use wootz_cuda::Cuda;
use wootz_kernel::DType::{BF16, I32};
use wootz_kernel::Place::{Given, Scratch};
use wootz_kernel::{Backend, BinaryOp, Bounds, Buffer, Kernel, Place, ScatterOp, Sequence};

use crate::common::indexing::Rows;
use crate::common::{Problem, generate, launch, random, with_constant};
use crate::{NEWEST, on_card};

const SIDE: usize = 2048;
const BYTES: usize = 2 * SIDE * SIDE;

/// From a matrix, a weight and row indices to a matrix. On Hopper its products have tensor maps and clusters, and
/// its scatter has scratch memory and several launches.
fn sequence() -> Sequence {
    let (product, rows) = (Problem::new(BF16, [SIDE; 3], "nt").kernel(), Rows::new(BF16, [SIDE; 2], SIDE));
    let (x, weight, indices) = (Given(0), Given(1), Given(2));
    let launches = vec![
        (product.clone(), vec![x, weight, Scratch(0)]),
        (Kernel::Gather(rows.gather()), vec![Scratch(0), indices, Scratch(1)]),
        (product.clone(), vec![Scratch(1), weight, Scratch(2)]),
        (Kernel::Scatter(rows.scatter(ScatterOp::Sum)), vec![x, indices, Scratch(2), Scratch(3)]),
        (product, vec![Scratch(3), weight, Given(3)]),
    ];
    Sequence { launches, scratch: vec![BYTES; 4] }
}

/// Index `i` is `min(i, last) + shift`.
fn operands(cuda: &Cuda, seed: usize, last: usize, shift: usize) -> Vec<Buffer> {
    let indices = generate(cuda, I32, SIDE, |f, position| {
        let bounded = with_constant(f, BinaryOp::Min, position, last as f64);
        with_constant(f, BinaryOp::Add, bounded, shift as f64)
    });
    let matrix = |seed| random(cuda, BF16, SIDE * SIDE, seed);
    vec![matrix(2 * seed), matrix(2 * seed + 1), indices, cuda.allocate(BYTES).unwrap()]
}

fn result(cuda: &Cuda, given: &[Buffer]) -> Vec<u8> {
    let mut bytes = vec![0; BYTES];
    cuda.download(&given[3], 0, &mut bytes).unwrap();
    bytes
}

fn one_by_one(cuda: &Cuda, given: &[Buffer]) -> Vec<u8> {
    let given = [&given[..3], &[cuda.allocate(BYTES).unwrap()]].concat();
    let scratch: Vec<_> = (0..4).map(|_| cuda.allocate(BYTES).unwrap()).collect();
    let buffer = |place: &Place| match *place {
        Given(at) => given[at].clone(),
        Scratch(at) => scratch[at].clone(),
    };
    for (kernel, places) in sequence().launches {
        launch(cuda, &kernel, &places.iter().map(buffer).collect::<Vec<_>>(), 0);
    }
    result(cuda, &given)
}

#[test]
fn queued_replays_on_other_buffers_give_the_bits_of_single_launches() {
    on_card(NEWEST, |cuda| {
        let recording = cuda.record(sequence()).unwrap().unwrap();
        let calls: Vec<_> = (0..6).map(|seed| operands(cuda, seed, 300 * seed + 100, seed)).collect();
        let (before, mut checks) = (cuda.memory_usage().active, Vec::new());
        for given in &calls[..3] {
            // SAFETY: each buffer is as large as its views.
            checks.extend(unsafe { recording.replay(given) }.unwrap());
        }
        assert_eq!(cuda.memory_usage().active, before);
        // With the scratch block taken, the next replays get another.
        let _taken: Vec<_> = (1..6).map(|count| cuda.allocate(count * BYTES).unwrap()).collect();
        for given in &calls[3..] {
            // SAFETY: as above.
            checks.extend(unsafe { recording.replay(given) }.unwrap());
        }
        drop(recording);
        cuda.synchronize_calling(&|| Ok(()), Duration::ZERO).unwrap();
        assert!(checks.len() == 6 && checks.iter().all(|check| check.poll() == Some(Ok(()))));
        assert!(calls.iter().all(|given| result(cuda, given) == one_by_one(cuda, given)));
    });
}

#[test]
fn each_replay_has_its_own_verdict() {
    on_card(NEWEST, |cuda| {
        let recording = cuda.record(sequence()).unwrap().unwrap();
        let shifts = [0, 5000, 0, 6000, 0];
        let calls = shifts.map(|shift| operands(cuda, 1, SIDE, shift));
        // SAFETY: each buffer is as large as its views.
        let checks = calls.each_ref().map(|given| unsafe { recording.replay(given) }.unwrap());
        for (shift, check) in shifts.into_iter().zip(checks.map(Option::unwrap)) {
            let verdict = if shift == 0 { Ok(()) } else { Err(Bounds::of(0, SIDE).error(shift as i128)) };
            assert_eq!(check.wait(), verdict);
        }
    });
}
