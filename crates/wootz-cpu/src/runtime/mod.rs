//! What kernels run on: memory and threads.

mod borrowed;
mod fork;
mod launch;
mod list;
mod memory;
mod placement;
mod threads;

pub use launch::{Launch, carve, chunks, piece, scratch_bytes};
pub use list::List;
pub use memory::{Allocation, MemoryPool};
pub use threads::ThreadPool;
