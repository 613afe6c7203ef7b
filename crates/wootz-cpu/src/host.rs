//! What planners need to know of a core, beyond its instruction set.

/// The cache of a core that does not tell its own: a size that recent ones all reach.
const USUAL_CACHE: usize = 512 << 10;

/// Facts about the host's cores.
#[derive(Clone, Copy, Debug)]
pub struct Core {
    /// The bytes of the second-level cache.
    pub cache: usize,
    /// The bytes of the third-level cache, if it is known.
    pub shared_cache: Option<usize>,
    /// Whether `vdpbf16ps`, if it exists, is as quick as a multiply-add. Intel's takes twice as long.
    pub has_quick_pairs: bool,
}

/// Whether an output of this many bytes is too large to be worth keeping in a third-level cache.
pub fn crowds_out(bytes: f64, shared_cache: Option<usize>) -> bool {
    shared_cache.is_some_and(|cache| 2.0 * bytes > cache as f64)
}

impl Core {
    /// Asks the processor.
    #[cfg(target_arch = "x86_64")]
    pub fn detect() -> Core {
        let cpuid = raw_cpuid::CpuId::new();
        let [second, third] = [2, 3].map(|level| {
            let cache = cpuid.get_cache_parameters()?.find(|cache| cache.level() == level)?;
            Some(
                cache.associativity()
                    * cache.physical_line_partitions()
                    * cache.coherency_line_size()
                    * cache.sets(),
            )
        });
        let is_amd = cpuid.get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD");
        // An emulator may say anything.
        let cache = second.unwrap_or(USUAL_CACHE).clamp(128 << 10, 4 << 20);
        Core { cache, shared_cache: third, has_quick_pairs: is_amd }
    }

    /// Other processors do not tell a program.
    #[cfg(not(target_arch = "x86_64"))]
    pub fn detect() -> Core {
        Core { cache: USUAL_CACHE, shared_cache: None, has_quick_pairs: false }
    }
}
