//! Products that leave work out, as schedules and loaders of the [`engine`](super::engine).

mod gathered;
mod masked;
mod picks;
mod segmented;

use wootz_kernel::{Formula, Indices, View};

pub use self::masked::needed_scratch;
pub use self::picks::{Matrices, Picked, Plan, list};
use super::{engine, indices};
use crate::shader::Shader;

/// Defines `emit` for a product that is only stored.
fn bind_output(shader: &mut Shader, output: &View, has_quads: bool) {
    engine::bind_emit(shader, &Formula::product(output.dtype), std::slice::from_ref(output), has_quads);
}

/// Defines the epilogue of such a product.
fn bind_finish(shader: &mut Shader, output: &View) {
    engine::bind_row_major(shader, &Formula::product(output.dtype), std::slice::from_ref(output));
}

/// Defines `x_move(position)` for the name `x`, whose offset is the place that an index names.
fn bind_places(shader: &mut Shader, name: &str, array: Option<&Indices>) {
    indices::bind(shader, name, &array.map(|array| Indices { step: 1, ..array.clone() }));
}
