//! Convolution and its weight gradient, as products with a matrix of windows that is never stored.
//!
//! A [`phase`] of the outputs is a convolution without inserted zeros. A task copies the inputs under a box of
//! its pixels into a [`patch`], padding included. There, an element of a window lies at the sum of two offsets,
//! its pixel's and its tap's, so the [`microkernel`] reads windows in place through two tables. The [`forward`]
//! pass sums over the taps' table, and the [`gradient`] over the pixels'. Filters of 3 × 3 may take fewer products
//! by [`winograd`]'s transforms. Only [`depthwise`] filters do without a patch.

mod cost;
mod depthwise;
mod forward;
mod gradient;
mod grid;
mod microkernel;
mod panels;
mod patch;
mod phase;
mod plan;
mod problem;
mod regroup;
mod strategy;
mod upcoming;
mod winograd;

pub use depthwise::convolve_depthwise;
pub use forward::convolve;
pub use gradient::weight_gradient;
pub use problem::Problem;
pub use strategy::Strategy;
