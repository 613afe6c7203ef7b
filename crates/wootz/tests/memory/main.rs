//! Memory is given back. These tests take turns in a process of their own, as the pools' counts are global.

mod attention;
mod conv;
mod exhaustion;
mod heap;
mod threads;

use std::sync::{Mutex, MutexGuard, PoisonError};

use wootz::*;

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn evaluation_frees_what_it_no_longer_needs() -> Result<()> {
    const BYTES: usize = 4 << 20;
    let _alone = alone();
    let usage = || Device::current().memory_usage();
    let start = || ones(&[1024, 1024], DType::F32);

    Device::current().reset_peak_memory()?;
    // Each softmax needs a buffer of its own, but only two are alive at once.
    let long = (0..40).try_fold(start()?, |x, _| x.softmax(-1))?;
    long.eval()?;
    assert!(usage()?.peak <= 3 * BYTES, "{:?}", usage());
    drop(long);

    // Neither a step of training nor a value read under `grad` keeps the graph behind it.
    let (mut weights, mut losses) = (start()?, Vec::new());
    for _ in 0..20 {
        let loss = |w: &Array| w.softmax(-1)?.square()?.sum(..).inspect(|loss| loss.eval().unwrap());
        let (loss, gradient) = value_and_grad(loss)(&weights)?;
        weights = weights - gradient;
        weights.eval()?;
        losses.push(loss);
    }
    assert!(usage()?.active < 2 * BYTES, "{:?}", usage());
    drop((weights, losses));
    assert_eq!(usage()?.active, 0);
    Ok(())
}
