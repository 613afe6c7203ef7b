//! How a bad index gets from a running kernel to the host, at no cost to kernels that meet none.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use smallvec::SmallVec;
use wootz_kernel::{Bounds, DType, IndexCheck, Kind, PendingCheck, Result};

use super::driver::{Driver, Event, is_forked};

/// The `Report` of indices.cuh, in host memory that the device writes.
type Words = [AtomicU64; 4];

#[derive(Clone, Copy)]
struct Slot {
    words: &'static Words,
    address: u64,
    /// Serves the check whose first slot this is.
    event: Event,
}

/// The slots that no check is using, oldest first, each with an event that follows the last kernel that was given it.
/// Pinning memory is slow, so they are kept.
pub struct Reports {
    driver: Arc<Driver>,
    idle: Mutex<VecDeque<(Slot, Event)>>,
}

impl Reports {
    pub fn new(driver: Arc<Driver>) -> Reports {
        Reports { driver, idle: Mutex::default() }
    }

    fn take(&self) -> Result<Slot> {
        const AT_ONCE: usize = 128;
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if !idle.front().map_or(Ok(false), |&(_, event)| self.driver.has_finished(event))? {
            let (host, device) = self.driver.allocate_mapped(AT_ONCE * size_of::<Words>())?;
            // SAFETY: the memory is page-aligned, large enough and never freed, and any bits are valid.
            let all: &[Words; AT_ONCE] = unsafe { &*host.cast() };
            for (words, address) in all.iter().zip((device..).step_by(size_of::<Words>())) {
                let event = self.driver.new_event(false)?;
                idle.push_front((Slot { words, address, event }, event));
            }
        }
        Ok(idle.pop_front().expect("the front slot is free").0)
    }
}

/// One kernel's report, and the index arrays that it is about.
struct Report {
    slot: Slot,
    arrays: SmallVec<[(DType, Bounds); 2]>,
}

impl Report {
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

/// The verdict on the indices of one launch, or of all the launches of a graph.
pub struct Check {
    slots: Arc<Reports>,
    /// In the order of the launches.
    reports: SmallVec<[Report; 1]>,
    /// Weights keep the checks of the step that made them, and each of their readers polls those.
    has_finished: AtomicBool,
}

impl Check {
    /// It has no reports yet.
    pub fn new(slots: &Arc<Reports>) -> Check {
        Check { slots: slots.clone(), reports: SmallVec::new(), has_finished: AtomicBool::new(false) }
    }

    /// Adds a report on these index arrays, and returns where a kernel writes it.
    pub fn add(&mut self, arrays: &[(DType, Bounds)]) -> Result<u64> {
        let slot = self.slots.take()?;
        slot.words.iter().for_each(|word| word.store(u64::MAX, Ordering::SeqCst));
        self.reports.push(Report { slot, arrays: arrays.into() });
        Ok(slot.address)
    }

    /// Call it once the kernels are enqueued.
    pub fn follow_launches(self) -> Result<PendingCheck> {
        self.slots.driver.record(self.event())?;
        Ok(Arc::new(self))
    }

    fn event(&self) -> Event {
        self.reports[0].slot.event
    }

    fn verdict(&self) -> Result<()> {
        self.has_finished.store(true, Ordering::Release);
        self.reports.iter().try_for_each(Report::verdict)
    }
}

impl IndexCheck for Check {
    fn poll(&self) -> Option<Result<()>> {
        if !self.has_finished.load(Ordering::Acquire) {
            match self.slots.driver.has_finished(self.event()) {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
        Some(self.verdict())
    }

    fn wait(&self) -> Result<()> {
        if !self.has_finished.load(Ordering::Acquire) {
            self.slots.driver.wait_for(self.event())?;
        }
        self.verdict()
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        if !is_forked() {
            // The first slot goes last, so that its event is not recorded again while the others wait for it.
            let slots = self.reports.iter().rev().map(|report| (report.slot, self.event()));
            self.slots.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(slots);
        }
    }
}
