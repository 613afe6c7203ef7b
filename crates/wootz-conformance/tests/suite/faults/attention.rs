//! Faults of attention, which the wide tolerance of `bfloat16` must not hide.

use wootz_conformance::checks;
use wootz_kernel::{Attention, AttentionGradient, DType, Kernel, Result};

use super::catches;
use crate::host::right;

const HEADS: &[checks::Head] = &[(DType::BF16, 32, 32)];

/// Leaves out the oldest key of a long band, and writes no statistics that would give that away.
fn short_sighted(kernel: &Kernel, memory: &mut [Vec<u8>]) -> Result<()> {
    right(kernel, memory)?;
    let mut kernel = kernel.clone();
    if let Kernel::Attention(attention) = &mut kernel {
        attention.outputs.truncate(1);
    }
    if let Kernel::Attention(Attention { attended, .. })
    | Kernel::AttentionGradient(AttentionGradient { attended, .. }) = &mut kernel
    {
        attended.band.behind -= usize::from(attended.band.behind > 100);
    }
    right(&kernel, memory)
}

#[test]
fn catches_one_key_left_out_of_a_hundred() {
    catches("output 0: element", &[short_sighted], |trial| checks::attentions(trial, HEADS));
    catches("output 0: element", &[short_sighted], |trial| checks::attention_gradients(trial, HEADS));
}
