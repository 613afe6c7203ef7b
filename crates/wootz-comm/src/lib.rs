//! Groups of processes, on libraries that are opened at run time.
//!
//! Open MPI moves the host's memory, and NCCL a GPU's. Before either moves anything, the members tell each other by
//! MPI what they are about to do (`job`), so a disagreement or a member that has ended is an error and not a hang.

mod group;
mod host;
mod job;
mod launcher;
mod library;
mod mpi;
mod nccl;

pub use group::world;
pub use launcher::local_rank;

/// Whether Open MPI can be opened.
pub fn has_mpi() -> bool {
    mpi::Mpi::open().is_ok()
}

/// Whether NCCL can be opened.
pub fn has_nccl() -> bool {
    nccl::Nccl::open().is_ok()
}

fn failure(reason: impl Into<String>) -> wootz_kernel::Error {
    wootz_kernel::Error::Device { device: "distributed".into(), reason: reason.into() }
}
