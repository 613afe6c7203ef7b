//! The shared suite on the first adapter, with all that it offers and with nothing optional.

mod long_masks;
mod runtime;

use std::sync::{Arc, LazyLock};

use wootz_cpu::Cpu;
use wootz_wgpu::{Gpu, Wgpu, adapters};

/// Opens the first adapter anew, as the GPU that `pretend` makes of it.
fn open(pretend: fn(Gpu) -> Gpu) -> Arc<Wgpu> {
    static HOST: LazyLock<Cpu> = LazyLock::new(Cpu::new);
    let adapter = adapters().first().expect("these tests need a GPU or lavapipe: see docs/wgpu.md");
    Arc::new(Wgpu::open_as(adapter, &*HOST, pretend).unwrap())
}

// Each suite opens it once, so that its tests share the compiled shaders.
mod native {
    static BACKEND: super::LazyLock<super::Arc<super::Wgpu>> =
        super::LazyLock::new(|| super::open(|gpu| gpu));
    wootz_conformance::suite!([BACKEND.clone()]);
}

mod plain {
    static BACKEND: super::LazyLock<super::Arc<super::Wgpu>> =
        super::LazyLock::new(|| super::open(super::Gpu::plain));
    wootz_conformance::suite!([BACKEND.clone()]);
}
