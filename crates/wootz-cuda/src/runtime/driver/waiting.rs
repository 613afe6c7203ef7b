//! A wait for the stream that can be interrupted. It spins, as the driver's own does.

use std::time::{Duration, Instant};

use cudarc::driver::{result, sys};
use wootz_kernel::Result;

use super::{Driver, is_ready};

/// Most waits are over before an event would repay its making.
const WITHOUT_AN_EVENT: Duration = Duration::from_micros(500);

/// Whether `is_done` came true within `limit`.
fn spin(limit: Duration, is_done: impl Fn() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !is_done()? {
        if start.elapsed() >= limit {
            return Ok(false);
        }
        std::hint::spin_loop();
    }
    Ok(true)
}

impl Driver {
    /// See [`Backend::synchronize_calling`](wootz_kernel::Backend::synchronize_calling).
    pub fn synchronize_calling(&self, handler: &dyn Fn() -> Result<()>, period: Duration) -> Result<()> {
        // SAFETY: the stream is valid.
        let is_idle = || self.call(|| is_ready(unsafe { sys::cuStreamQuery(self.stream.0) }.result()));
        if spin(WITHOUT_AN_EVENT.min(period), is_idle)? {
            return Ok(());
        }
        // While other threads launch kernels, the stream may never be idle.
        let event = self.new_event(false)?;
        let waited = self.record(event).and_then(|()| {
            while !spin(period, || self.has_finished(event))? {
                handler()?;
            }
            Ok(())
        });
        // SAFETY: nothing else has the event, and the driver lets one that is still pending be destroyed.
        waited.and(self.call(|| unsafe { result::event::destroy(event.0) }))
    }
}
