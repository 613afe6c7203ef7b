//! Plans for attention and its gradient. A few rules order them, as each path suits a distinct kind of problem.

mod forward;
mod gradient;
mod hopper;
mod operands;
mod tile;
