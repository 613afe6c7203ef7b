//! The shared suite, on every instruction set that this processor has.

use std::sync::Arc;

use wootz_cpu::{Cpu, Isa};

/// Each set on three threads, which cuts work unevenly. Plans on one thread are among theirs.
fn backends() -> Vec<Arc<Cpu>> {
    let usable = Isa::ALL
        .into_iter()
        .filter_map(|isa| Cpu::with(isa, 3).inspect_err(|why| println!("skipped: {why}")).ok());
    usable.chain([Cpu::with(Isa::available()[0], 1).unwrap()]).map(Arc::new).collect()
}

wootz_conformance::suite!(backends());
