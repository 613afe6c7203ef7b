//! Gathering and scattering rows.

use wootz_kernel::{Gather, Result, Scatter};

use crate::runtime::Launch;

/// Runs a [`Gather`].
pub fn gather(_: &Launch, _: &Gather) -> Result<()> {
    todo!()
}

/// Runs a [`Scatter`].
pub fn scatter(_: &Launch, _: &Scatter) -> Result<()> {
    todo!()
}
