//! Interrupting a long evaluation.
//!
//! From time to time an evaluation stops between two kernels, gives up its claim and calls a handler. If
//! anything is evaluated meanwhile, what is left is planned afresh. So the handler may do anything, even evaluate
//! the same arrays. Otherwise the plan goes on: a new one could not reuse the memory that stored views share.

use std::time::{Duration, Instant};

use wootz_kernel::SetUp;

use crate::Result;

static HANDLER: SetUp<fn() -> Result<()>> = SetUp::new();

pub(super) const PERIOD: Duration = Duration::from_millis(100);
/// A pause comes no sooner than this many times what planning took, which it may take again.
const TIMES_PLANNING: u32 = 50;

/// Makes long evaluations call `handler` about ten times a second. Only the first call has an effect.
///
/// An error from it, such as [`Error::Interrupted`](crate::Error::Interrupted), ends the evaluation, and what
/// was not computed can be evaluated again. A kernel that has started always finishes.
pub fn set_interrupt_handler(handler: fn() -> Result<()>) {
    HANDLER.get_or_init(|| handler);
}

pub(super) fn handle_interrupts() -> Result<()> {
    HANDLER.get().map_or(Ok(()), |handler| handler())
}

/// The time of the next pause, if there is a handler.
pub(super) struct Timer(Option<Instant>);

impl Timer {
    /// It does not read the clock, which a small op would notice.
    pub(super) const NEVER: Timer = Timer(None);

    /// The first pause of a plan, which is put off if `planning` took long.
    pub(super) fn after(planning: Duration) -> Timer {
        Timer(HANDLER.get().map(|_| Instant::now() + PERIOD.max(planning * TIMES_PLANNING)))
    }

    pub(super) fn restart(&mut self) {
        self.0 = Some(Instant::now() + PERIOD);
    }

    pub(super) fn is_up(&self) -> bool {
        self.0.is_some_and(|time| Instant::now() >= time)
    }
}
