//! What one running kernel has at its disposal.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use wootz_kernel::{Buffer, Result, View};

use super::borrowed::Borrowed;
use super::memory::Allocation;
use super::{List, MemoryPool, ThreadPool};
use crate::Cpu;
use crate::simd::AnySimd;

/// Parts of scratch memory start on a cache line.
const ALIGN: usize = 64;

/// The scratch memory of a small kernel. Clearing this much is quicker than asking the pool.
#[repr(align(64))]
struct OnStack([u8; 2048]);

/// The buffers, threads and scratch memory of one launch.
pub struct Launch<'a> {
    /// The instruction set.
    pub simd: AnySimd,
    /// The most threads that the plan uses.
    pub threads: usize,
    /// Where its memory comes from.
    pub memory: &'a Arc<MemoryPool>,
    buffers: &'a [Buffer],
    pool: &'a ThreadPool,
}

impl<'a> Launch<'a> {
    /// # Safety
    ///
    /// It is used only for a kernel that meets the conditions of [`wootz_kernel::Backend::launch`] with
    /// these buffers. Every access to an array rests on that.
    pub unsafe fn new(cpu: &'a Cpu, buffers: &'a [Buffer], threads: usize) -> Self {
        Launch { simd: cpu.simd, threads, buffers, memory: &cpu.memory, pool: &cpu.pool }
    }

    /// The address of a view's first element.
    pub fn origin(&self, view: &View) -> *mut u8 {
        let buffer = &self.buffers[view.buffer];
        let start =
            buffer.downcast().map(Allocation::start).or_else(|| Some(buffer.downcast::<Borrowed>()?.start));
        debug_assert!(view.layout.span().end * view.dtype.size() <= buffer.size());
        start.expect("the buffers are the CPU's").wrapping_add(view.layout.offset * view.dtype.size())
    }

    /// Memory for results that pass from one round of tasks to the next.
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        self.memory.allocate(bytes)
    }

    /// Calls `body(task, scratch)` for each task, in any order, with `bytes` of scratch memory for each
    /// thread. If there is no such memory, no task runs.
    pub fn for_each(
        &self,
        tasks: usize,
        bytes: usize,
        body: &(dyn Fn(usize, &mut [u8]) + Sync),
    ) -> Result<()> {
        if self.threads.min(tasks) <= 1 && bytes <= size_of::<OnStack>() {
            let (mut scratch, bytes) = (OnStack([0; _]), bytes.next_multiple_of(ALIGN));
            (0..tasks).for_each(|task| body(task, &mut scratch.0[..bytes]));
            return Ok(());
        }
        self.prepare(tasks, bytes).map(|round| round.run(body))
    }

    /// The half of [`Self::for_each`] that can fail. A kernel that works in place must be past it before it writes.
    pub fn prepare(&self, tasks: usize, bytes: usize) -> Result<Round<'a>> {
        let (threads, bytes) = (self.threads.min(tasks), bytes.next_multiple_of(ALIGN));
        let scratch = self.allocate(bytes.saturating_mul(threads))?;
        Ok(Round { pool: self.pool, threads, tasks, bytes, scratch })
    }

    /// As [`Self::for_each`], with a task for each piece of `items` of this size, which only that task gets.
    pub fn for_each_piece<T: Send>(
        &self,
        items: &mut [T],
        size: usize,
        bytes: usize,
        body: &Body<T>,
    ) -> Result<()> {
        let pieces = List::of(self.memory, items.chunks_mut(size).map(Mutex::new))?;
        self.for_each(pieces.len(), bytes, &|task, scratch| {
            body(task, &mut pieces[task].lock().unwrap_or_else(PoisonError::into_inner), scratch);
        })
    }

    /// As [`Self::for_each_piece`], with a few pieces for each thread. `body` is told where its piece starts.
    pub fn for_each_chunk<T: Send>(&self, items: &mut [T], bytes: usize, body: &Body<T>) -> Result<()> {
        let size = items.len().div_ceil(4 * self.threads).next_multiple_of(ALIGN);
        self.for_each_piece(items, size, bytes, &|task, items, scratch| body(task * size, items, scratch))
    }
}

/// Tasks that have their scratch memory: `bytes` for each thread.
pub struct Round<'a> {
    pool: &'a ThreadPool,
    threads: usize,
    tasks: usize,
    bytes: usize,
    scratch: Allocation,
}

impl Round<'_> {
    /// Calls `body(task, scratch)` for each task, in any order.
    pub fn run(self, body: &(dyn Fn(usize, &mut [u8]) + Sync)) {
        let Round { pool, threads, tasks, bytes, scratch } = self;
        let run = |thread: usize, task: usize| {
            // SAFETY: each thread has its own initialised part of `scratch`, and runs one task at a time.
            body(task, unsafe { std::slice::from_raw_parts_mut(scratch.start().add(thread * bytes), bytes) });
        };
        if threads > 1 {
            pool.run(threads, tasks, &run);
        } else {
            (0..tasks).for_each(|task| run(0, task));
        }
    }
}

/// A task that gets a number, its own items, and scratch memory.
type Body<'b, T> = dyn Fn(usize, &mut [T], &mut [u8]) + Sync + 'b;

/// The scratch memory from which parts of these sizes can be carved.
pub fn scratch_bytes(parts: &[usize]) -> usize {
    parts.iter().map(|bytes| bytes.next_multiple_of(ALIGN)).sum()
}

/// Cuts scratch memory into aligned parts of these sizes.
pub fn carve<const N: usize>(mut scratch: &mut [u8], parts: [usize; N]) -> [&mut [u8]; N] {
    parts.map(|bytes| {
        let (part, rest) = std::mem::take(&mut scratch).split_at_mut(bytes.next_multiple_of(ALIGN));
        scratch = rest;
        &mut part[..bytes]
    })
}

/// Cuts a range into pieces of `size`, of which the last may be shorter.
#[inline]
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + size);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// One of the [`chunks`] of `0..length`.
#[inline]
pub fn piece(index: usize, size: usize, length: usize) -> Range<usize> {
    index * size..length.min((index + 1) * size)
}
