//! How a bad index gets from a running kernel to the host, at no cost to kernels that meet none.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use smallvec::SmallVec;
use wootz_kernel::{Bounds, DType, IndexCheck, Kind, Result};

use super::driver::{Driver, Event, is_forked};

/// The `Report` of indices.cuh, in host memory that the device writes.
type Words = [AtomicU64; 4];

#[derive(Clone, Copy)]
struct Slot {
    words: &'static Words,
    address: u64,
    /// Follows the last kernel that was given the slot.
    event: Event,
}

/// The slots that no check is using, oldest first. Pinning memory is slow, so they are kept.
pub struct Reports {
    driver: Arc<Driver>,
    idle: Mutex<VecDeque<Slot>>,
}

impl Reports {
    pub fn new(driver: Arc<Driver>) -> Reports {
        Reports { driver, idle: Mutex::default() }
    }

    fn take(&self) -> Result<Slot> {
        const AT_ONCE: usize = 128;
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if !idle.front().map_or(Ok(false), |slot| self.driver.has_finished(slot.event))? {
            let (host, device) = self.driver.allocate_mapped(AT_ONCE * size_of::<Words>())?;
            // SAFETY: the memory is page-aligned, large enough and never freed, and any bits are valid.
            let all: &[Words; AT_ONCE] = unsafe { &*host.cast() };
            for (words, address) in all.iter().zip((device..).step_by(size_of::<Words>())) {
                idle.push_front(Slot { words, address, event: self.driver.new_event(false)? });
            }
        }
        Ok(idle.pop_front().expect("the front slot is free"))
    }
}

/// The verdict on one launch's indices.
pub struct Check {
    reports: Arc<Reports>,
    slot: Slot,
    arrays: SmallVec<[(DType, Bounds); 2]>,
    /// Weights keep the checks of the step that made them, and each of their readers polls those.
    has_finished: AtomicBool,
}

impl Check {
    pub fn new(reports: &Arc<Reports>, arrays: &[(DType, Bounds)]) -> Result<Check> {
        let slot = reports.take()?;
        slot.words.iter().for_each(|word| word.store(u64::MAX, Ordering::SeqCst));
        Ok(Check {
            reports: reports.clone(),
            slot,
            arrays: arrays.into(),
            has_finished: AtomicBool::new(false),
        })
    }

    /// Where the kernel reports.
    pub fn address(&self) -> u64 {
        self.slot.address
    }

    /// Call it once the kernel is enqueued.
    pub fn follow_launch(&self) -> Result<()> {
        self.reports.driver.record(self.slot.event)
    }

    fn verdict(&self) -> Result<()> {
        let words = self.slot.words.each_ref().map(|word| word.load(Ordering::SeqCst));
        if words[0] == u64::MAX {
            return Ok(());
        }
        let (dtype, bounds) = self.arrays[(words[0] >> 16) as usize % self.arrays.len()];
        let bits = words.iter().rev().fold(0, |bits, word| bits << 16 | word & 0xffff);
        Err(bounds.error(if dtype.kind() == Kind::Signed { (bits as i64).into() } else { bits.into() }))
    }
}

impl IndexCheck for Check {
    fn poll(&self) -> Option<Result<()>> {
        if !self.has_finished.load(Ordering::Acquire) {
            match self.reports.driver.has_finished(self.slot.event) {
                Ok(true) => self.has_finished.store(true, Ordering::Release),
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
        Some(self.verdict())
    }

    fn wait(&self) -> Result<()> {
        self.reports.driver.wait_for(self.slot.event)?;
        self.verdict()
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        if !is_forked() {
            self.reports.idle.lock().unwrap_or_else(PoisonError::into_inner).push_back(self.slot);
        }
    }
}
