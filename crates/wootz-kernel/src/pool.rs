//! A cache of device allocations, which cost up to hundreds of microseconds each.
//!
//! A device has one queue, so a block may be handed out again while the kernels that used it are
//! still queued.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{MemoryLimits, MemoryUsage, Result};

/// Where blocks come from.
pub trait Heap {
    /// What names an allocation.
    type Handle;

    /// A new allocation, or `None` if there is not enough memory.
    fn allocate(&self, bytes: usize) -> Result<Option<Self::Handle>>;

    /// Gives an allocation back, once the kernels that use it have finished.
    fn free(&self, block: Block<Self::Handle>);
}

/// An allocation. Whoever has the value owns the memory.
#[derive(Debug)]
pub struct Block<T> {
    /// The heap's name for it.
    pub handle: T,
    capacity: usize,
}

/// Capacities are multiples of this, so kernels may read the whole aligned vector around any element.
pub const GRAIN: usize = 512;
/// The cache may hold this much, or [`PEAKS_CACHED`] times as much as was ever in use at once.
const LEAST_CACHE_LIMIT: usize = 256 << 20;
/// A loop needs more blocks than its peak, as its sizes peak at different times, and a recording takes as much again
/// in one block. If those did not fit together, each would evict the other's, and every eviction waits for the device.
const PEAKS_CACHED: usize = 3;

/// One of 16 sizes for each power of two, so that a slowly growing array reuses its blocks.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 32).max(GRAIN))
}

struct State<T> {
    /// Allocations, by capacity and the time of their return.
    cached: BTreeMap<(usize, u64), T>,
    clock: u64,
    usage: MemoryUsage,
    /// The peak, if it had never been reset.
    most_active: usize,
    limits: MemoryLimits,
}

impl<T> State<T> {
    fn take(&mut self, key: (usize, u64)) -> Block<T> {
        self.usage.cached -= key.0;
        Block { handle: self.cached.remove(&key).expect("the key was just found"), capacity: key.0 }
    }

    fn activate(&mut self, block: Block<T>) -> Block<T> {
        self.usage.active += block.capacity;
        self.usage.peak = self.usage.peak.max(self.usage.active);
        self.most_active = self.most_active.max(self.usage.active);
        block
    }

    /// Takes out the blocks that have been idle longest, until at most `limit` bytes are cached.
    fn evict(&mut self, limit: usize) -> Vec<Block<T>> {
        let mut keys: Vec<_> =
            if self.usage.cached > limit { self.cached.keys().copied().collect() } else { vec![] };
        keys.sort_by_key(|&(_, time)| time);
        keys.into_iter().map_while(|key| (self.usage.cached > limit).then(|| self.take(key))).collect()
    }
}

/// Keeps the blocks of a GPU's heap for reuse.
pub struct Pool<H: Heap> {
    /// Where they come from.
    pub heap: H,
    state: Mutex<State<H::Handle>>,
}

impl<H: Heap> Pool<H> {
    /// A pool on a heap of `bytes`.
    pub fn new(heap: H, bytes: usize) -> Pool<H> {
        let limits = MemoryLimits { cache: bytes, total: bytes };
        let (cached, usage) = Default::default();
        Pool { heap, state: Mutex::new(State { cached, clock: 0, usage, most_active: 0, limits }) }
    }

    fn state(&self) -> MutexGuard<'_, State<H::Handle>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A block of at least `bytes`, or `None` if there is no room even without the cache.
    pub fn allocate(&self, bytes: usize) -> Result<Option<Block<H::Handle>>> {
        if bytes > isize::MAX as usize / 2 {
            return Ok(None);
        }
        self.allocate_as(bytes, size_class(bytes))
    }

    /// As [`allocate`](Self::allocate), but a new block is not rounded up: for a size that recurs exactly.
    pub fn allocate_exactly(&self, bytes: usize) -> Result<Option<Block<H::Handle>>> {
        self.allocate_as(bytes, bytes.max(1).next_multiple_of(GRAIN))
    }

    fn allocate_as(&self, bytes: usize, class: usize) -> Result<Option<Block<H::Handle>>> {
        let mut state = self.state();
        // Of the snuggest blocks, the last to return is the likeliest to be in L2.
        if let Some((&(capacity, _), _)) =
            state.cached.range((class, 0)..(class + class / 4, u64::MAX)).next()
        {
            let (&newest, _) =
                state.cached.range(..(capacity, u64::MAX)).next_back().expect("one was just found");
            let block = state.take(newest);
            return Ok(Some(state.activate(block)));
        }
        let room = state.limits.room_beside(state.usage.active + class);
        let limit = (PEAKS_CACHED * state.most_active).max(LEAST_CACHE_LIMIT).min(room);
        drop(state);

        for (limit, capacity) in [(limit, class), (0, class), (0, bytes.max(1).next_multiple_of(GRAIN))] {
            self.shrink_to(limit);
            if let Some(handle) = self.heap.allocate(capacity)? {
                return Ok(Some(self.state().activate(Block { handle, capacity })));
            }
        }
        Ok(None)
    }

    /// Takes a block back.
    pub fn release(&self, block: Block<H::Handle>) {
        let mut state = self.state();
        state.clock += 1;
        state.usage.active -= block.capacity;
        state.usage.cached += block.capacity;
        let key = (block.capacity, state.clock);
        state.cached.insert(key, block.handle);
        self.keep_to_limits(state);
    }

    fn keep_to_limits(&self, state: MutexGuard<State<H::Handle>>) {
        let room = state.limits.room_beside(state.usage.active);
        if state.usage.cached > room {
            drop(state);
            self.shrink_to(room);
        }
    }

    /// Frees cached blocks until at most `limit` bytes are left. That waits for the device, so no lock is held.
    pub fn shrink_to(&self, limit: usize) {
        let evicted = self.state().evict(limit);
        evicted.into_iter().for_each(|block| self.heap.free(block));
    }

    /// What the pool holds.
    pub fn usage(&self) -> MemoryUsage {
        self.state().usage
    }

    /// Starts the peak again from zero.
    pub fn reset_peak(&self) {
        self.state().usage.peak = 0;
    }

    /// How much it may cache.
    pub fn limits(&self) -> MemoryLimits {
        self.state().limits
    }

    /// Sets that, and frees what exceeds it.
    pub fn set_limits(&self, limits: MemoryLimits) {
        let mut state = self.state();
        state.limits = limits;
        self.keep_to_limits(state);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const MB: usize = 1 << 20;

    struct Counting {
        left: Cell<usize>,
        allocations: Cell<u64>,
    }

    impl Heap for Counting {
        type Handle = u64;

        fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
            Ok(self.left.get().checked_sub(bytes).map(|left| {
                self.left.set(left);
                self.allocations.replace(self.allocations.get() + 1)
            }))
        }

        fn free(&self, block: Block<u64>) {
            self.left.set(self.left.get() + block.capacity);
        }
    }

    fn pool(bytes: usize) -> Pool<Counting> {
        Pool::new(Counting { left: bytes.into(), allocations: 0.into() }, bytes)
    }

    #[test]
    fn a_block_is_reused_for_a_similar_size_only() {
        let pool = pool(100 * MB);
        pool.release(pool.allocate(10 * MB).unwrap().unwrap());
        assert_eq!(pool.allocate(MB).unwrap().unwrap().handle, 1);
        assert_eq!(pool.allocate(9 * MB).unwrap().unwrap().handle, 0);
        assert_eq!(pool.usage(), MemoryUsage { active: 11 * MB, cached: 0, peak: 11 * MB });
    }

    #[test]
    fn an_exact_block_is_not_rounded_up_and_is_found_again() {
        let pool = pool(100 * MB);
        for _ in 0..2 {
            pool.release(pool.allocate_exactly(65 * MB).unwrap().unwrap());
        }
        assert_eq!((pool.usage().peak, pool.heap.allocations.get()), (65 * MB, 1));
    }

    #[test]
    fn a_growing_array_allocates_seldom_and_leaves_a_bounded_cache() {
        let pool = pool(usize::MAX);
        for step in 1..=4000 {
            pool.release(pool.allocate(step * MB).unwrap().unwrap());
            let usage = pool.usage();
            assert!(
                usage.cached <= (PEAKS_CACHED * usage.peak).max(LEAST_CACHE_LIMIT) + usage.peak,
                "{usage:?}"
            );
        }
        assert!(pool.heap.allocations.get() < 150);
    }

    #[test]
    fn a_loop_and_a_recording_that_take_turns_keep_their_blocks() {
        let pool = pool(usize::MAX);
        for _ in 0..3 {
            for (count, bytes) in [(8, 128 * MB), (16, 32 * MB), (1, 1024 * MB)] {
                let blocks: Vec<_> = (0..count).map(|_| pool.allocate(bytes).unwrap().unwrap()).collect();
                blocks.into_iter().for_each(|block| pool.release(block));
            }
            assert_eq!(pool.heap.allocations.get(), 25);
        }
    }

    #[test]
    fn the_limits_bound_the_cache_and_refuse_nothing() {
        let pool = pool(100 * MB);
        pool.set_limits(MemoryLimits { cache: 2 * MB, total: 10 * MB });
        let blocks: Vec<_> = (0..20).map(|_| pool.allocate(MB).unwrap().unwrap()).collect();
        for block in blocks {
            pool.release(block);
            assert!(pool.usage().cached == 0 || pool.usage().cached + pool.usage().active <= 10 * MB);
        }
        assert_eq!(pool.usage().cached, 2 * MB);
    }

    #[test]
    fn the_cache_and_the_rounding_are_given_up_before_memory_runs_out() {
        let pool = pool(101 * MB);
        pool.release(pool.allocate(60 * MB).unwrap().unwrap());
        let everything = pool.allocate(101 * MB).unwrap().unwrap();
        assert!(pool.allocate(1).unwrap().is_none());
        assert!(pool.allocate(usize::MAX).unwrap().is_none());
        pool.release(everything);
        assert!(pool.allocate(0).unwrap().is_some());
    }
}
