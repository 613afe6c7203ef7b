//! Learning rates that follow the step.

use std::f64::consts::PI;
use std::sync::Arc;

use super::require_size;
use crate::{Array, DType, Error, Result, full, select};

/// The learning rate at each step. A plain number converts into a constant one.
///
/// Both the step and the rate are arrays, so every step runs the same kernels, under `compile` too.
///
/// ```
/// # use wootz::{optim::Schedule, *};
/// let rates = Schedule::cosine(8.0, 2, 4, 2.0)?.at(&arange(0, 6, 1, DType::U64)?)?;
/// assert_eq!(rates.round_to(4)?.to_vec::<f32>()?, [4.0, 8.0, 8.0, 5.0, 2.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Schedule(Arc<Rate>);

type Rate = dyn Fn(&Array) -> Result<Array> + Send + Sync;

impl Schedule {
    /// Any function of the step, which it gets as `float32` and which starts at 0.
    pub fn new(rate: impl Fn(&Array) -> Result<Array> + Send + Sync + 'static) -> Schedule {
        Schedule(Arc::new(rate))
    }

    /// Rises in a line to `peak` during the first `warm_up` of `steps`, then falls along half a cosine to `floor`,
    /// where it stays.
    pub fn cosine(peak: f64, warm_up: u64, steps: u64, floor: f64) -> Result<Schedule> {
        require_size("schedule", "the peak", peak)?;
        require_size("schedule", "the floor", floor)?;
        if warm_up > steps {
            return Err(Error::invalid(
                "schedule",
                format!("a warm-up of {warm_up} does not fit {steps} steps"),
            ));
        }
        let (warm_up, decay) = (warm_up as f64, (steps - warm_up).max(1) as f64);
        Ok(Schedule::new(move |step| {
            let rising = (step + 1.0) * (peak / warm_up.max(1.0));
            let angle = (step - warm_up).minimum(decay)? * (PI / decay);
            select(step.less(warm_up)?, rising, (angle.cos()? + 1.0) * (0.5 * (peak - floor)) + floor)
        }))
    }

    /// The rate after `step` updates.
    pub fn at(&self, step: &Array) -> Result<Array> {
        (self.0)(&step.astype(DType::F32)?)?.broadcast_for("schedule", step.shape())
    }
}

impl From<f64> for Schedule {
    fn from(rate: f64) -> Schedule {
        Schedule::new(move |step| {
            require_size("schedule", "the learning rate", rate)?;
            full(step.shape(), rate, DType::F32)
        })
    }
}
