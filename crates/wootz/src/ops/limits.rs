//! Limits on the ops whose very call does work for each entry of an axis.
//!
//! A lazy array can have a long axis at no cost. Without a limit, such a call would fill the memory with nodes.

use crate::{Error, Result};

/// The most pieces or steps of a few nodes each.
pub(crate) const MOST_STEPS: usize = 1 << 20;
/// The most columns of a factorisation, each of which takes dozens of nodes.
pub(crate) const MOST_COLUMNS: usize = 1 << 16;

/// Refuses a `count` of `things` that is above `most`.
pub(crate) fn check_count(op: &'static str, things: &str, count: usize, most: usize) -> Result<()> {
    if count > most {
        return Err(Error::invalid(op, format!("the limit is {most} {things}, and this needs {count}")));
    }
    Ok(())
}
