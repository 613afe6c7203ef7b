//! The CPU back end of wootz: SIMD kernels that are chosen at run time, on all cores.
//!
//! ```
//! use wootz_cpu::{Cpu, Isa};
//! use wootz_kernel::Backend;
//!
//! let cpu = Cpu::with(Isa::Portable, 2)?;
//! assert_eq!(cpu.upload(&[1, 2, 3])?.host_bytes(), Some(&[1, 2, 3][..]));
//! # Ok::<(), wootz_kernel::Error>(())
//! ```

mod attention;
mod conv;
mod data;
mod expr;
mod host;
mod indexing;
mod isa;
mod kernels;
mod matmul;
mod number;
mod plan;
mod runtime;
mod simd;

use std::sync::Arc;

use wootz_kernel::{
    Backend, Buffer, DType, Error, Kernel, Limits, Memory, MemoryLimits, MemoryUsage, PendingCheck, Result,
    Site,
};

use crate::conv::Strategy;
use crate::host::Core;
pub use crate::isa::Isa;
use crate::matmul::{quantized, sparse};
use crate::plan::Plan;
use crate::runtime::{Launch, MemoryPool, ThreadPool};
use crate::simd::AnySimd;

/// The host's processor, with its own memory pool and threads.
pub struct Cpu {
    isa: Isa,
    simd: AnySimd,
    core: Core,
    threads: usize,
    memory: Arc<MemoryPool>,
    pool: ThreadPool,
}

impl Cpu {
    /// The most threads that can be asked for.
    pub const MAX_THREADS: usize = 1024;

    /// The best instruction set, on as many threads as affinity and quotas allow.
    ///
    /// `WOOTZ_CPU_ISA` and `WOOTZ_THREADS` override those. A value that cannot be used is reported on
    /// standard error, and ignored.
    pub fn new() -> Cpu {
        let sets = Isa::available();
        let names: Vec<_> = sets.iter().map(|isa| isa.name()).collect();
        let isa = setting("WOOTZ_CPU_ISA", &format!("one of {}", names.join(", ")), |name| {
            sets.iter().copied().find(|isa| isa.name() == name)
        });
        let threads = setting("WOOTZ_THREADS", &format!("from 1 to {}", Self::MAX_THREADS), |number| {
            number.parse().ok().filter(|threads| (1..=Self::MAX_THREADS).contains(threads))
        });
        let usable = || std::thread::available_parallelism().map_or(1, usize::from).min(Self::MAX_THREADS);
        Cpu::with(isa.unwrap_or(sets[0]), threads.unwrap_or_else(usable)).expect("both were checked")
    }

    /// One of [`Isa::available`], on a given number of threads.
    pub fn with(isa: Isa, threads: usize) -> Result<Cpu> {
        let refuse = |reason| Error::Device { device: "cpu".into(), reason };
        let simd =
            AnySimd::detect(isa).ok_or_else(|| refuse(format!("this processor does not have {isa}")))?;
        if !(1..=Self::MAX_THREADS).contains(&threads) {
            return Err(refuse(format!("needs from 1 to {} threads, not {threads}", Self::MAX_THREADS)));
        }
        let (memory, pool) = (MemoryPool::for_this_machine(), ThreadPool::default());
        Ok(Cpu { isa, simd, core: Core::detect(), threads, memory, pool })
    }

    /// Whether `dtype` is quicker to multiply in pairs than widened.
    fn multiplies_pairs(&self, dtype: DType) -> bool {
        dtype == DType::BF16 && self.isa == Isa::Avx512Bf16 && self.core.has_quick_pairs
    }
}

/// For the tests in `tests/`. A unit test that launched a kernel would have every kernel compiled a second time.
#[doc(hidden)]
impl Cpu {
    pub fn as_if_memory_were(self, bytes: usize) -> Cpu {
        Cpu { memory: MemoryPool::with_limit(bytes), ..self }
    }

    pub fn as_if_shared_cache_were(self, bytes: usize) -> Cpu {
        Cpu { core: Core { shared_cache: Some(bytes), ..self.core }, ..self }
    }
}

fn setting<T>(name: &str, needed: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    let parsed = value.to_str().and_then(parse);
    if parsed.is_none() {
        eprintln!("wootz: ignoring {name}={}, which is not {needed}", value.display());
    }
    parsed
}

impl Default for Cpu {
    fn default() -> Cpu {
        Cpu::new()
    }
}

impl Backend for Cpu {
    fn description(&self) -> String {
        format!("{}, {} thread{}", self.isa, self.threads, if self.threads == 1 { "" } else { "s" })
    }

    fn limits(&self) -> Limits {
        Limits { operands: 16, operations: 64 }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.memory.allocate(bytes).map(Buffer::new)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut allocation = self.memory.allocate(bytes.len())?;
        allocation.host_bytes_mut().expect("it is in the host's memory").copy_from_slice(bytes);
        Ok(Buffer::new(allocation))
    }

    fn download(&self, buffer: &Buffer, start: usize, into: &mut [u8]) -> Result<()> {
        let bytes = buffer.host_bytes().and_then(|bytes| bytes.get(start..)?.get(..into.len()));
        into.copy_from_slice(bytes.ok_or_else(|| {
            Error::invalid("download", format!("{} bytes from {start} are not in this buffer", into.len()))
        })?);
        Ok(())
    }

    fn plans(&self, kernel: &Kernel) -> Vec<String> {
        (0..).map_while(|rank| Plan::ranked(self, kernel, rank)).map(|plan| plan.to_string()).collect()
    }

    unsafe fn launch(
        &self,
        kernel: &Kernel,
        buffers: &[Buffer],
        plan: usize,
    ) -> Result<Option<PendingCheck>> {
        let missing = || Error::invalid(kernel.name(), format!("there is no plan {plan}"));
        let plan = Plan::ranked(self, kernel, plan).ok_or_else(missing)?;
        // SAFETY: the caller makes the same promise.
        let launch = &unsafe { Launch::new(self, buffers, plan.threads()) };
        match (kernel, &plan) {
            (Kernel::Map(map), _) => kernels::map(launch, map),
            (Kernel::Reduce(reduce), _) => kernels::reduce(launch, reduce),
            // SAFETY: the caller makes the same promise.
            (Kernel::Exchange(exchange), _) => unsafe {
                exchange.launch(Site::Host, |view| launch.origin(view))
            },
            (Kernel::Scan(scan), _) => kernels::scan(launch, scan),
            (Kernel::Rows(rows), _) => kernels::rows(launch, rows),
            (Kernel::Sort(sort), _) => indexing::sort(launch, sort),
            (Kernel::Gather(gather), _) => indexing::gather(launch, gather),
            (Kernel::Scatter(scatter), _) => indexing::scatter(launch, scatter),
            (Kernel::Matmul(product), Plan::Matmul(problem, plan)) => {
                matmul::matmul(launch, product, problem, plan)
            }
            (Kernel::MaskedMatmul(product), Plan::Matmul(problem, plan)) => {
                sparse::masked_matmul(launch, product, problem, plan, self.core.cache)
            }
            (Kernel::GatheredMatmul(product), Plan::Matmul(problem, plan)) => {
                sparse::gathered_matmul(launch, product, None, problem, plan)
            }
            (Kernel::QuantizedMatmul(product), Plan::Matmul(problem, plan)) => {
                quantized::quantized_matmul(launch, product, problem, plan)
            }
            (Kernel::SegmentedMatmul(product), Plan::Matmul(problem, plan)) => {
                sparse::segmented_matmul(launch, product, problem, plan)
            }
            (Kernel::Conv(conv), Plan::Conv(problem, Strategy::Patches(plan))) => {
                conv::convolve(launch, conv, problem, plan)
            }
            (Kernel::Conv(conv), Plan::Conv(problem, Strategy::Depthwise(plan))) => {
                conv::convolve_depthwise(launch, conv, problem, plan)
            }
            (Kernel::WeightGradient(gradient), Plan::Conv(problem, Strategy::Patches(plan))) => {
                conv::weight_gradient(launch, gradient, problem, plan)
            }
            (Kernel::Attention(kernel), Plan::Attention(plan)) => attention::attention(launch, kernel, plan),
            (Kernel::AttentionGradient(kernel), Plan::Attention(plan)) => {
                attention::gradient(launch, kernel, plan)
            }
            _ => unreachable!("products, convolutions and attention have their own kinds of plan"),
        }?;
        Ok(None)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn memory_usage(&self) -> MemoryUsage {
        self.memory.usage()
    }

    fn reset_peak_memory(&self) {
        self.memory.reset_peak();
    }

    fn memory_limits(&self) -> MemoryLimits {
        self.memory.limits()
    }

    fn set_memory_limits(&self, limits: MemoryLimits) {
        self.memory.set_limits(limits);
    }

    fn clear_cache(&self) {
        self.memory.clear_cache();
    }
}
