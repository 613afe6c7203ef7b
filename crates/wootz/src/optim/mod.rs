//! Optimizers, schedules and checkpoints.
//!
//! ```
//! use wootz::nn::{Linear, losses};
//! use wootz::optim::{AdamW, Checkpoint, Optimizer, Schedule};
//! use wootz::{DType, random};
//!
//! let x = random::normal(0, 1, &[256, 8], DType::F32, None)?;
//! let labels = x.sum(-1)?.greater(0)?.astype(DType::I32)?;
//!
//! let mut model = Linear::new(8, 2, true)?;
//! let mut optimizer = Optimizer::new(&model, AdamW::default(), Schedule::cosine(0.3, 10, 100, 0.0)?)?;
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("run.safetensors");
//! let checkpoint = Checkpoint::new(path);
//! checkpoint.resume(&mut model, &mut optimizer)?; // if the file is there
//!
//! for step in optimizer.steps()?..100 {
//!     let loss = optimizer.minimize(&mut model, |model| losses::cross_entropy(&model.forward(&x)?, &labels))?;
//!     if step % 50 == 49 {
//!         assert!(loss.item::<f32>()? < 0.2);
//!         checkpoint.save(&model, &optimizer)?;
//!     }
//! }
//! # Ok::<(), wootz::Error>(())
//! ```

mod checkpoint;
mod clip;
mod optimizer;
mod rules;
mod schedule;

pub use checkpoint::Checkpoint;
pub use clip::clip_norm;
pub use optimizer::Optimizer;
pub use rules::{AdamW, Rule, Sgd};
pub use schedule::Schedule;

use crate::{Error, Result};

/// Checks a setting that is a finite number, and not negative.
fn require_size(op: &'static str, name: &str, value: f64) -> Result<()> {
    if (0.0..f64::INFINITY).contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(op, format!("{name} must be finite and at least 0, not {value}")))
}
