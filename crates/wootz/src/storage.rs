//! The memory behind evaluated arrays.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use smallvec::{SmallVec, smallvec};
use wootz_kernel::{Buffer, Layout, PendingCheck};

use crate::graph::{Graph, Locked, lock};
use crate::{Device, Error, Result, Tree};

/// An evaluated array's elements. Views share a storage.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) storage: Arc<Storage>,
    pub(crate) layout: Layout,
}

/// Bytes that never change, with a copy on each device that has needed them.
///
/// The exception is memory that another library shares, and may write. It has only the one copy.
pub(crate) struct Storage {
    /// Never empty.
    copies: Locked<SmallVec<[(Device, Buffer); 1]>>,
    /// The next copy replaces the first: weights read from a file should not fill the host as well as the GPU.
    moves: Locked<bool>,
    /// The device that wrote the bytes, and whether it is known to have finished.
    pub(crate) writer: Device,
    is_written: AtomicBool,
    /// The [`Loan`]s of the memory, and one more if it is another library's own. It grows only under the lock.
    sharers: AtomicUsize,
    was_lent: AtomicBool,
    /// The index checks that these bytes depend on and that had not passed when they were launched.
    pub(crate) checks: Vec<PendingCheck>,
}

impl Storage {
    pub(crate) fn new(device: Device, buffer: Buffer, checks: Vec<PendingCheck>) -> Storage {
        Storage {
            copies: Locked::new(smallvec![(device, buffer)]),
            moves: Locked::new(false),
            writer: device,
            is_written: AtomicBool::new(device == Device::Cpu),
            sharers: AtomicUsize::new(0),
            was_lent: AtomicBool::new(false),
            checks,
        }
    }

    /// Memory that belongs to another library.
    pub(crate) fn borrowed(device: Device, buffer: Buffer) -> Storage {
        Storage { sharers: AtomicUsize::new(1), ..Storage::new(device, buffer, Vec::new()) }
    }

    /// Host memory that is given up when a GPU takes a copy.
    pub(crate) fn moving(buffer: Buffer) -> Storage {
        Storage { moves: Locked::new(true), ..Storage::new(Device::Cpu, buffer, Vec::new()) }
    }

    pub(crate) fn size(&self, graph: &Graph) -> usize {
        self.copies.get(graph)[0].1.size()
    }

    /// Whether no export, other library or running kernel holds any of the copies.
    pub(crate) fn is_unshared(&self, graph: &Graph) -> bool {
        !self.is_shared() && self.copies.get(graph).iter().all(|(_, buffer)| buffer.is_unique())
    }

    /// Whether another library can write the bytes.
    pub(crate) fn is_shared(&self) -> bool {
        self.sharers.load(Relaxed) > 0
    }

    /// Whether another library can have written them.
    pub(crate) fn was_ever_shared(&self) -> bool {
        self.is_shared() || self.was_lent.load(Relaxed)
    }

    /// The device of the oldest copy.
    pub(crate) fn home(&self) -> Device {
        self.copies.get(&lock())[0].0
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.nearest(Device::Cpu).0 == Device::Cpu
    }

    /// The copy on `device` if there is one, else some other.
    fn nearest(&self, device: Device) -> (Device, Buffer) {
        let graph = lock();
        let copies = self.copies.get(&graph);
        copies.iter().find(|copy| copy.0 == device).unwrap_or(&copies[0]).clone()
    }

    /// The copy on `device`, made now if there is none.
    pub(crate) fn on(&self, device: Device) -> Result<Buffer> {
        let (home, buffer) = self.nearest(device);
        if home == device {
            return Ok(buffer);
        }
        let was_shared = self.is_shared();
        let (host, _) = self.on_host(0..buffer.size())?;
        let copy = match device {
            Device::Cpu => host,
            _ => device.backend()?.upload(host.host_bytes().expect("the CPU's buffers are host memory"))?,
        };
        let mut graph = lock();
        if was_shared || self.is_shared() {
            return Ok(copy);
        }
        let moves = std::mem::take(self.moves.get_mut(&mut graph));
        let copies = self.copies.get_mut(&mut graph);
        // Another thread may have made the same copy meanwhile.
        copies.retain(|(other, _)| !moves && *other != device);
        copies.push((device, copy.clone()));
        Ok(copy)
    }

    /// Host memory that holds at least `bytes` of the storage, and the byte at which it starts.
    pub(crate) fn on_host(&self, bytes: Range<usize>) -> Result<(Buffer, usize)> {
        // A CPU kernel would otherwise run on what a failed gather left unwritten.
        self.wait_for_checks()?;
        let (home, buffer) = self.nearest(Device::Cpu);
        if home == Device::Cpu {
            return Ok((buffer, 0));
        }
        let mut host = Device::Cpu.backend()?.allocate(bytes.len())?;
        let into = host.host_bytes_mut().expect("a new CPU buffer is unshared host memory");
        home.backend()?.download(&buffer, bytes.start, into)?;
        Ok((host, bytes.start))
    }

    /// Returns once the bytes are written. Unless that is known already, it calls `wait` for their device.
    pub(crate) fn wait_until_written(&self, wait: impl FnOnce(Device) -> Result<()>) -> Result<()> {
        if !self.is_written.load(Relaxed) {
            wait(self.writer)?;
            self.is_written.store(true, Relaxed);
        }
        Ok(())
    }

    pub(crate) fn wait_for_checks(&self) -> Result<()> {
        self.checks.iter().try_for_each(|check| check.wait())
    }
}

/// A storage's memory in the hands of another library. Ending the loan takes no lock.
pub(crate) struct Loan {
    storage: Arc<Storage>,
    pub(crate) buffer: Buffer,
}

impl Loan {
    /// Lends the oldest copy, if it is on `device`, and frees the others: a write would leave them stale.
    pub(crate) fn new(storage: &Arc<Storage>, device: Device) -> Option<Loan> {
        let mut graph = lock();
        let copies = storage.copies.get_mut(&mut graph);
        let buffer = (copies[0].0 == device).then(|| copies[0].1.clone())?;
        let _others: Vec<_> = copies.drain(1..).collect();
        storage.sharers.fetch_add(1, Relaxed);
        storage.was_lent.store(true, Relaxed);
        drop(graph); // freeing them may call into a driver
        Some(Loan { storage: storage.clone(), buffer })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.storage.sharers.fetch_sub(1, Relaxed);
    }
}

/// The bytes of the memory behind the arrays of a tree, which must have been evaluated.
///
/// A view counts all of the memory that it shares, and no memory counts twice.
pub fn buffer_bytes(arrays: &impl Tree) -> Result<usize> {
    let (arrays, mut sizes) = (arrays.arrays(), rustc_hash::FxHashMap::default());
    for array in &arrays {
        let stored = array.stored();
        let storage =
            &stored.ok_or_else(|| Error::invalid("buffer size", "an array is not evaluated yet"))?.storage;
        sizes.insert(Arc::as_ptr(storage), storage.size(&lock()));
    }
    Ok(sizes.values().sum())
}
