//! The shared suite, on every instruction set that this processor has.

mod bookkeeping;

use std::sync::Arc;

use wootz_conformance::checks::{NN, SINGLE_PRECISION, layers, products};
use wootz_conformance::{Backend, DType, Trial};
use wootz_cpu::{Cpu, Isa};

/// Each set on three threads, which cuts work unevenly. Plans on one thread are among theirs.
fn backends() -> Vec<Arc<Cpu>> {
    let usable = Isa::ALL
        .into_iter()
        .filter_map(|isa| Cpu::with(isa, 3).inspect_err(|why| println!("skipped: {why}")).ok());
    usable.chain([Cpu::with(Isa::available()[0], 1).unwrap()]).map(Arc::new).collect()
}

wootz_conformance::suite!(backends());

#[test]
fn outputs_that_go_past_the_caches_are_right() {
    let cpus = Isa::available().into_iter().map(|isa| Cpu::with(isa, 3).unwrap().as_if_shared_cache_were(0));
    let cpus = Vec::from_iter(cpus);
    let backends = cpus.iter().map(|cpu| cpu as &dyn Backend).collect();
    Trial::test("streamed", backends, |trial| {
        layers(trial, SINGLE_PRECISION);
        products(trial, &[DType::F32], &[NN]);
    });
}
