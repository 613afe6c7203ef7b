//! Attention and its gradient, on the two products of tiles.wgsl.

mod forward;
mod gradient;
mod operands;
mod tile;
