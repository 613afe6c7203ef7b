//! Views of memory whose types carry their bounds, and the copies between them.

mod array;
mod copy;
mod matrix;
mod tensor;

pub use array::{ACROSS, Array, Block, Walk};
pub use copy::copy;
pub use matrix::{Matrix, MatrixMut, RowStarts};
pub use tensor::{Along, Tensor};
