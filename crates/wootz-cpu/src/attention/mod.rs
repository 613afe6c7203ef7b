//! Attention, a block of keys at a time, with a running softmax.
//!
//! Queries go in [`panel`]s, and a block of scores has a row for each key and a column for each query. So
//! vectors run across queries: the softmax never sums across lanes, and keys and values are the microkernel's
//! left side, which needs no transposing. A few queries would leave the lanes empty, so [`decode`] streams
//! keys and values past them instead.

mod decode;
mod forward;
mod gradient;
mod operands;
mod panel;
mod plan;
mod softmax;
mod tiles;

pub use plan::Plan;
use wootz_kernel::{Attention, AttentionGradient, DType, Result};

use crate::runtime::Launch;

/// Runs an [`Attention`].
pub fn attention(launch: &Launch, kernel: &Attention, plan: &Plan) -> Result<()> {
    match kernel.attended.q.dtype {
        DType::F64 => forward::run::<f64>(launch, kernel, plan),
        _ => forward::run::<f32>(launch, kernel, plan),
    }
}

/// Runs an [`AttentionGradient`].
pub fn gradient(launch: &Launch, kernel: &AttentionGradient, plan: &Plan) -> Result<()> {
    match kernel.attended.q.dtype {
        DType::F64 => gradient::run::<f64>(launch, kernel, plan),
        _ => gradient::run::<f32>(launch, kernel, plan),
    }
}
