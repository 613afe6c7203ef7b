//! A caching allocator: a fresh page costs a fault and a clearing, far more than most kernels spend on it.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use wootz_kernel::{Error, Memory, MemoryLimits, MemoryUsage, Result};

use super::fork::PerProcess;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Unused blocks may take one part in this many of the machine's memory.
const CACHE_SHARE: usize = 4;
/// Whether blocks are neither rounded up nor reused, either of which hides a stray access from a sanitizer.
const IS_EXACT: bool = cfg!(feature = "exact-allocations");

/// Initialised memory from the system, aligned to a cache line at least.
struct Block {
    allocated: NonNull<u8>,
    layout: Layout,
    start: *mut u8,
}

// SAFETY: a block owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    fn new(capacity: usize) -> Option<Block> {
        // Aligned by hand: with a small alignment the allocator hands out fresh pages without touching them.
        let align = if capacity >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE };
        let layout = Layout::array::<u8>(capacity.checked_add(align)?).ok()?;
        // SAFETY: the layout is not empty.
        let allocated = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        let start = allocated.as_ptr().map_addr(|address| address.next_multiple_of(align));
        #[cfg(target_os = "linux")]
        if align == HUGE_PAGE {
            // SAFETY: the range is ours, and the advice changes no contents. A refusal only costs speed.
            unsafe { libc::madvise(start.cast(), capacity, libc::MADV_HUGEPAGE) };
        }
        Some(Block { allocated, layout, start })
    }

    fn exact(size: usize) -> Option<Block> {
        let layout = Layout::from_size_align(size.max(1), CACHE_LINE).ok()?;
        // SAFETY: the layout is not empty.
        let allocated = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Block { allocated, layout, start: allocated.as_ptr() })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this pointer was allocated with this layout.
        unsafe { alloc::dealloc(self.allocated.as_ptr(), self.layout) }
    }
}

/// The size class of a request and the capacity of its blocks: four classes to each power of two.
fn size_class(bytes: usize) -> (usize, usize) {
    let last = bytes.max(CACHE_LINE) - 1;
    let shift = last.ilog2() as usize - 2;
    (4 * shift + (last >> shift), ((last >> shift) + 1) << shift)
}

/// The error of a request that cannot be met.
pub fn out_of_memory(bytes: usize) -> Error {
    Error::OutOfMemory { device: "cpu".into(), bytes }
}

/// Unused blocks by size class. The last one freed is the first one reused, as it may still be in cache.
#[derive(Default)]
struct Cache {
    classes: Vec<Vec<Block>>,
    bytes: usize,
}

/// Hands out memory, up to what the machine has, and keeps some of what comes back.
pub struct MemoryPool {
    cache: PerProcess<Mutex<Cache>>,
    active: AtomicUsize,
    peak: AtomicUsize,
    /// The system would promise more than this, and kill the process when the pages are touched.
    limit: usize,
    /// The fields of [`MemoryLimits`].
    cache_limit: AtomicUsize,
    total_limit: AtomicUsize,
}

impl MemoryPool {
    /// A pool that is limited by the machine's memory and swap, or by the control group's quota.
    pub fn for_this_machine() -> Arc<MemoryPool> {
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
        let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        // Zero means that the system does not tell.
        let limit = if memory == 0 { u64::MAX } else { memory + system.total_swap() };
        Self::with_limit(limit.min(isize::MAX as u64 / 2) as usize)
    }

    /// A pool for this many live bytes.
    pub fn with_limit(limit: usize) -> Arc<MemoryPool> {
        Arc::new(MemoryPool {
            cache: PerProcess::default(),
            active: 0.into(),
            peak: 0.into(),
            limit,
            cache_limit: limit.into(),
            total_limit: limit.into(),
        })
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Initialised memory with unspecified contents.
    pub fn allocate(self: &Arc<Self>, size: usize) -> Result<Allocation> {
        let active = self.claim(size)?;
        let Some(block) = self.find_block(size, self.limits().room_beside(active).min(self.limit - active))
        else {
            self.release(size);
            return Err(out_of_memory(size));
        };
        if active > self.peak.load(Relaxed) {
            self.peak.fetch_max(active, Relaxed);
        }
        Ok(Allocation { block: ManuallyDrop::new(block), size, pool: self.clone() })
    }

    /// Counts more bytes as live, if the limit allows, and returns the total.
    pub fn claim(&self, size: usize) -> Result<usize> {
        let within_limit = |active: usize| active.checked_add(size).filter(|&sum| sum <= self.limit);
        Ok(self.active.fetch_update(Relaxed, Relaxed, within_limit).map_err(|_| out_of_memory(size))? + size)
    }

    /// Undoes a [`claim`](Self::claim), and returns the total.
    pub fn release(&self, size: usize) -> usize {
        self.active.fetch_sub(size, Relaxed) - size
    }

    /// A cached block or a new one, for which the cache is emptied if it holds more than `room`.
    fn find_block(&self, size: usize, room: usize) -> Option<Block> {
        if IS_EXACT {
            return Block::exact(size);
        }
        let (class, capacity) = size_class(size);
        let mut cache = self.cache();
        if let Some(block) = cache.classes.get_mut(class).and_then(Vec::pop) {
            cache.bytes -= capacity;
            return Some(block);
        }
        let fits = cache.bytes <= room;
        drop(cache);
        fits.then(|| Block::new(capacity)).flatten().or_else(|| {
            self.clear_cache();
            Block::new(capacity)
        })
    }

    fn recycle(&self, block: Block, size: usize) {
        let active = self.release(size);
        let (class, capacity) = size_class(size);
        let most = self.limits().room_beside(active).min(self.limit / CACHE_SHARE);
        let Some(room) = most.checked_sub(capacity).filter(|_| !IS_EXACT) else { return };
        let mut cache = self.cache();
        if cache.bytes > room {
            // Starting afresh also sheds the sizes that the program no longer uses.
            *cache = Cache::default();
        }
        if cache.classes.len() <= class {
            cache.classes.resize_with(class + 1, Vec::new);
        }
        cache.classes[class].push(block);
        cache.bytes += capacity;
    }

    /// What the pool holds.
    pub fn usage(&self) -> MemoryUsage {
        MemoryUsage {
            active: self.active.load(Relaxed),
            cached: self.cache().bytes,
            peak: self.peak.load(Relaxed),
        }
    }

    pub fn reset_peak(&self) {
        self.peak.store(0, Relaxed);
    }

    pub fn limits(&self) -> MemoryLimits {
        MemoryLimits { cache: self.cache_limit.load(Relaxed), total: self.total_limit.load(Relaxed) }
    }

    pub fn set_limits(&self, limits: MemoryLimits) {
        self.cache_limit.store(limits.cache, Relaxed);
        self.total_limit.store(limits.total, Relaxed);
        let usage = self.usage();
        if usage.cached > limits.room_beside(usage.active) {
            self.clear_cache();
        }
    }

    /// Frees every unused block.
    pub fn clear_cache(&self) {
        let unused = std::mem::take(&mut *self.cache());
        drop(unused); // outside the lock
    }
}

/// Memory on loan from a [`MemoryPool`].
pub struct Allocation {
    block: ManuallyDrop<Block>,
    size: usize,
    pool: Arc<MemoryPool>,
}

impl Allocation {
    /// The first byte. Kernels write through this while they hold only a shared handle.
    pub fn start(&self) -> *mut u8 {
        self.block.start
    }
}

impl Memory for Allocation {
    fn size(&self) -> usize {
        self.size
    }

    fn host_bytes(&self) -> Option<&[u8]> {
        // SAFETY: the block holds `size` initialised bytes, and whoever launches a kernel promises that
        // nobody uses what it writes.
        Some(unsafe { std::slice::from_raw_parts(self.start(), self.size) })
    }

    fn host_bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the block holds `size` initialised bytes, and `&mut self` makes the borrow exclusive.
        Some(unsafe { std::slice::from_raw_parts_mut(self.start(), self.size) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        self.pool.recycle(unsafe { ManuallyDrop::take(&mut self.block) }, self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_has_one_capacity_and_wastes_at_most_a_quarter() {
        for bytes in CACHE_LINE..20_000 {
            let (class, capacity) = size_class(bytes);
            assert!(bytes <= capacity && 4 * capacity <= 5 * bytes, "{bytes} in {capacity}");
            assert_eq!(size_class(capacity), (class, capacity));
            assert_eq!(size_class(capacity + 1).0, class + 1);
        }
    }

    #[test]
    fn freed_blocks_are_aligned_reused_and_counted() {
        let pool = MemoryPool::with_limit(1 << 30);
        for size in [0, 1, 1000, 3 << 20] {
            let first = pool.allocate(size).unwrap().start();
            let again = pool.allocate(size).unwrap();
            assert_eq!((again.start(), first.addr() % CACHE_LINE), (first, 0));
            assert_eq!(pool.usage().active, size);
        }
        assert_eq!(pool.usage(), MemoryUsage { active: 0, cached: 64 + 1024 + (3 << 20), peak: 3 << 20 });
        pool.clear_cache();
        assert_eq!(pool.usage().cached, 0);
    }

    #[test]
    fn the_limit_holds_for_the_sum_of_live_blocks_and_bounds_the_cache() {
        let pool = MemoryPool::with_limit(1 << 20);
        let live: Vec<_> = (0..16).map(|_| pool.allocate(1 << 16).unwrap()).collect();
        for bytes in [1, usize::MAX] {
            assert_eq!(pool.allocate(bytes).err(), Some(Error::OutOfMemory { device: "cpu".into(), bytes }));
        }
        drop(live);
        assert!((1..=(1 << 20) / CACHE_SHARE).contains(&pool.usage().cached));
        let all = pool.allocate(1 << 20).unwrap();
        assert_eq!((pool.usage().active, pool.usage().cached), (all.size(), 0));
    }
}
