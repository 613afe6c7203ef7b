//! What kernels run on: memory and threads.

mod fork;
mod memory;

pub use memory::{Allocation, MemoryPool};
