//! From a variant's source to machine code.

mod cache;
mod nvrtc;
mod search;

use std::sync::LazyLock;

use sha2::{Digest, Sha256};
use wootz_kernel::{Error, Result};

use self::cache::DiskCache;
use self::nvrtc::Nvrtc;
pub use self::search::add_nvrtc_folder;
use crate::Gpu;

macro_rules! headers {
    ($($name:literal),*) => {
        [$((concat!($name, ".cuh"), include_str!(concat!("../../kernels/", $name, ".cuh")))),*]
    };
}

/// The name and the text of each file in `kernels/`.
const HEADERS: &[(&str, &str)] = &headers![
    "attention",
    "attention_engines",
    "attention_hopper",
    "attention_merge",
    "attention_tiled",
    "attention_wgmma",
    "bitonic",
    "block_diagonal",
    "channelwise",
    "depthwise",
    "entries",
    "epilogue",
    "few_filters",
    "formula",
    "gather",
    "gather_windows",
    "gemv",
    "gemv_walks",
    "indices",
    "items",
    "listing",
    "map",
    "masks",
    "multistage",
    "multistage_conv",
    "multistage_items",
    "multistage_loaders",
    "multistage_steps",
    "operands",
    "ops",
    "pad_channels",
    "patch",
    "phases",
    "ptx",
    "ptx_hopper",
    "quantized",
    "quantized_gemv",
    "quantized_row",
    "quantized_tiles",
    "radix",
    "ranks",
    "reduce",
    "rows",
    "scan",
    "scatter",
    "scatter_bins",
    "scatter_runs",
    "scatter_search",
    "schedule",
    "small_channel",
    "split_k",
    "team",
    "types",
    "wgmma",
    "wgmma_conv",
    "wgmma_gradient",
    "wgmma_items",
    "wgmma_loaders",
    "wgmma_results",
    "wgmma_steppers"
];

/// The CUDA C++ of one kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    /// The name of its entry point.
    pub name: String,
    /// Its text, which includes files of `kernels/`.
    pub source: String,
}

impl Program {
    /// `body` defines `Kernel`, whose `THREADS` is the most that a block has. Its `RESIDENT` blocks must fit a
    /// multiprocessor's registers. At 0 the compiler is frugal instead, even if it must then wait for each load.
    pub(crate) fn new(name: &str, header: &str, body: &str, argument_bytes: usize, gpu: &Gpu) -> Program {
        let (name, arch) = (format!("wootz_{name}"), gpu.arch.min(80));
        let source = format!(
            "#define ARCH {arch}\n#include \"{header}\"\n{body}\n\
             static_assert(sizeof(Kernel) == {argument_bytes}, \"the host lays out other arguments\");\n\
             extern \"C\" __global__ void __launch_bounds__(Kernel::THREADS, Kernel::RESIDENT)\n\
             {name}(const __grid_constant__ Kernel kernel) {{ kernel.run(); }}\n"
        );
        Program { name, source }
    }
}

/// What the compiler makes of a [`Program`].
pub struct Compiled {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// Warnings, and the registers and spills of the kernel.
    pub log: String,
}

/// NVRTC, set up for one kind of card.
pub struct Compiler {
    nvrtc: Nvrtc,
    options: Vec<String>,
    cache: Option<DiskCache>,
}

impl Compiler {
    /// Finds an NVRTC that knows compute capability `arch`, and that a driver for CUDA `driver_major`
    /// can load the code of.
    pub fn find(arch: u32, driver_major: u32) -> Result<Compiler> {
        let nvrtc = search::find(arch, driver_major).map_err(failure)?;
        let mut options = vec![format!("--gpu-architecture=sm_{arch}{}", if arch == 90 { "a" } else { "" })];
        let since = [
            ((12, 0), "--std=c++20"),
            ((12, 0), "--device-as-default-execution-space"),
            ((12, 0), "--fmad=false"),
            ((12, 0), "--ptxas-options=-v"),
            ((12, 4), "--minimal"),
            // Otherwise a compile initialises CUDA, and writes a disk cache of its own.
            ((12, 9), "--no-cache"),
        ];
        options.extend(since.iter().filter(|(first, _)| nvrtc.version >= *first).map(|(_, o)| o.to_string()));
        Ok(Compiler { nvrtc, options, cache: DiskCache::from_environment() })
    }

    /// The major and minor version of NVRTC.
    pub fn version(&self) -> (u32, u32) {
        self.nvrtc.version
    }

    /// Compiles `program`, whatever the disk cache holds.
    pub fn compile(&self, program: &Program) -> Result<Compiled> {
        let compiled = self.nvrtc.compile(&program.source, HEADERS, &self.options);
        compiled.map_err(|log| failure(format!("NVRTC cannot compile\n{}\n{log}", program.source)))
    }

    /// The machine code of `program`, from the disk cache if it is there.
    pub fn cubin(&self, program: &Program) -> Result<Vec<u8>> {
        let compile = || Ok(self.compile(program)?.cubin);
        match &self.cache {
            Some(cache) => cache.get_or_insert(&identity(program, &self.options, self.version()), compile),
            None => compile(),
        }
    }
}

/// Everything that a cubin depends on.
fn identity(program: &Program, options: &[String], version: (u32, u32)) -> String {
    static HEADERS_DIGEST: LazyLock<String> = LazyLock::new(|| {
        let digest = HEADERS.iter().fold(Sha256::new(), |digest, (_, text)| digest.chain_update(text));
        format!("{:?}", &digest.finalize()[..])
    });
    format!("{version:?} {options:?} {}\n{}", *HEADERS_DIGEST, program.source)
}

fn failure(reason: String) -> Error {
    Error::Device { device: "cuda".into(), reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_options_and_version_each_change_a_cubins_identity() {
        let program = |body| Program::new("map", "map.cuh", body, 8, &Gpu::H100);
        let first = identity(&program("a"), &["x".into()], (13, 0));
        assert_eq!(first, identity(&program("a"), &["x".into()], (13, 0)));
        assert_ne!(first, identity(&program("b"), &["x".into()], (13, 0)));
        assert_ne!(first, identity(&program("a"), &["y".into()], (13, 0)));
        assert_ne!(first, identity(&program("a"), &["x".into()], (13, 1)));
    }
}
