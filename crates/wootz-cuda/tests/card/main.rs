//! Tests that need a GPU. Without one, each says that it was skipped.

/// A test for each problem, by the `every_plan_is_exact` of the module that lists them.
macro_rules! exact {
    ($($name:ident: $arch:expr, $problem:expr;)*) => {$(
        #[test]
        fn $name() {
            crate::on_card($arch, |cuda| every_plan_is_exact(cuda, $problem));
        }
    )*};
}

mod attention;
#[path = "../common/mod.rs"]
mod common;
mod convolutions;
mod halves;
mod huge;
mod indexing;
mod large;
mod quantized;
mod recordings;
mod runtime;
mod sparse;

use std::io::Write;

use wootz_cuda::{Cuda, Gpu, device_count};

fn open(pretend: impl FnOnce(Gpu) -> Gpu) -> Option<Box<Cuda>> {
    (device_count() > 0).then(|| Box::new(Cuda::open_as(0, pretend).unwrap()))
}

/// Runs `test` on the first device, as a card of compute capability `arch` at most.
fn on_card(arch: u32, test: impl FnOnce(&Cuda)) {
    match open(|gpu| gpu.acting_as(arch)) {
        Some(cuda) => test(&cuda),
        None => {
            // Past the test harness, which would swallow `eprintln!`.
            let (mut stderr, thread) = (std::io::stderr(), std::thread::current());
            writeln!(stderr, "{}: skipped, as there is no GPU", thread.name().unwrap()).unwrap();
        }
    }
}

const NEWEST: u32 = u32::MAX;

mod native {
    wootz_conformance::suite!(super::open(|gpu| gpu));
}

mod ampere {
    wootz_conformance::suite!(super::open(|gpu| gpu.acting_as(80)));
}

mod turing {
    wootz_conformance::suite!(super::open(|gpu| gpu.acting_as(75)));
}

/// On a small card the suite's sizes get large tiles, several waves and the plans for large arrays.
mod small_card {
    wootz_conformance::suite!(super::open(|gpu| wootz_cuda::Gpu { sms: 2, ..gpu }));
}
