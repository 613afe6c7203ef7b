//! Derivatives by integer arguments.
//!
//! As in MLX, they are computed in the integers' own dtype, so fractions are lost. An integer that was made from
//! floats is a step function of them, and has no derivative.

use super::tape::Tape;
use crate::graph::{Lowering, Operation};
use crate::ops::Identity;
use crate::{Array, Error, Result};

impl Tape {
    /// Marks the calls that read an integer argument, or an integer that was computed from one.
    pub(super) fn follow_integers(&mut self, arguments: &[Array]) {
        let mut varies: Vec<_> = arguments.iter().map(|argument| argument.dtype().is_integer()).collect();
        if !varies.contains(&true) {
            return;
        }
        for record in &mut self.records {
            record.by_integers =
                record.places.iter().flatten().any(|&at| varies[at]) && !stops_gradients(&record.call);
            varies.extend(
                record.outputs.iter().map(|output| record.by_integers && output.dtype().is_integer()),
            );
        }
    }
}

fn stops_gradients(call: &Array) -> bool {
    matches!(call.operation(), Operation::Single(op) if op.name() == Identity::STOP_GRADIENT)
}

/// Refuses a call whose rules do not hold for integers: most take them as indices.
pub(super) fn check_rules(call: &Array, name: &'static str) -> Result<()> {
    let lowering = call.lowering();
    if matches!(lowering, Some(Lowering::Elementwise(_) | Lowering::View(_) | Lowering::Forward(_)))
        || name == "sum"
    {
        return Ok(());
    }
    Err(Error::invalid(name, "it has no derivative by indices or other integers; use stop_gradient on them"))
}
