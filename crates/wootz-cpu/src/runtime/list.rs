//! Bookkeeping that grows with the problem. A plain `Vec` would end the process if there were no room for it.

use std::ops::{Deref, DerefMut};

use wootz_kernel::Result;

use super::memory::{MemoryPool, out_of_memory};

/// A `Vec` whose capacity counts as a pool's live memory.
pub struct List<'a, T> {
    items: Vec<T>,
    pool: &'a MemoryPool,
    /// The bytes that the pool has granted.
    claimed: usize,
}

impl<'a, T> List<'a, T> {
    /// An empty one.
    pub fn new(pool: &'a MemoryPool) -> Self {
        List { items: Vec::new(), pool, claimed: 0 }
    }

    /// If `items` tell that they are too many, none is made.
    pub fn of(pool: &'a MemoryPool, items: impl IntoIterator<Item = T>) -> Result<Self> {
        let (mut list, mut items) = (List::new(pool), items.into_iter());
        list.grow(items.size_hint().0)?;
        items.try_for_each(|item| list.push(item))?;
        Ok(list)
    }

    /// Adds an item at the end.
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.items.len() == self.items.capacity() {
            self.grow(self.items.len().max(8))?;
        }
        self.items.push(item);
        Ok(())
    }

    /// Makes room for `more` items in a list that is full.
    fn grow(&mut self, more: usize) -> Result<()> {
        let bytes = more.saturating_mul(size_of::<T>());
        self.pool.claim(bytes)?;
        self.claimed += bytes;
        self.items.try_reserve_exact(more).map_err(|_| out_of_memory(bytes))
    }
}

impl<T> Deref for List<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for List<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

impl<T> Drop for List<'_, T> {
    fn drop(&mut self) {
        self.pool.release(self.claimed);
    }
}
