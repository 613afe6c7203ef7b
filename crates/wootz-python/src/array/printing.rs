//! The precision with which every thread prints arrays.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::error::{Result, value_error};

static PRECISION: AtomicI32 = AtomicI32::new(-1);

/// The digits after the point, if they have been set.
pub fn decimals() -> Option<u16> {
    _print_precision().try_into().ok()
}

/// What `_set_print_precision` last set.
#[pyfunction]
pub fn _print_precision() -> i32 {
    PRECISION.load(Relaxed)
}

/// Sets the digits after the point, or with -1 goes back to six significant digits.
#[pyfunction]
pub fn _set_print_precision(precision: i32) -> Result<()> {
    if !(-1..=u16::MAX.into()).contains(&precision) {
        return Err(value_error(format!("the precision must be from -1 to {}, not {precision}", u16::MAX)));
    }
    PRECISION.store(precision, Relaxed);
    Ok(())
}
