//! Computing on several processes, which `mpirun -n N program` starts.
//!
//! ```
//! use wootz::{DType, distributed, ones};
//!
//! let world = distributed::init()?; // without a launcher, a group of one
//! let total = world.all_sum(&ones(&[], DType::F32)?)?;
//! assert_eq!(total.item::<f32>()?, world.size() as f32);
//! # Ok::<(), wootz::Error>(())
//! ```
//!
//! Exchanges are lazy like other ops. An evaluation runs those that it needs in the order in which they were called,
//! so members must call them in the same order and evaluate the same ones.
//!
//! Derivatives count a value that all members share, such as a sum, as one value. So the gradient of
//! [`all_sum`](Group::all_sum) needs no communication, and [`sum_gradients`](Group::sum_gradients) marks the place
//! where a shared value goes into work that differs between members.

mod average;
mod exchange;
mod extremum;
mod sum_gradients;

use std::sync::Arc;

pub use wootz_comm::{has_mpi as is_available, has_nccl};
use wootz_kernel::Communicator;

use crate::{Error, Result};

/// The group of all the job's processes. Without a launcher it has one member, and no library is opened.
pub fn init() -> Result<Group> {
    wootz_comm::world().map(Group)
}

/// Processes that exchange arrays: through NCCL on CUDA devices, and else through MPI on the host.
#[derive(Clone, Debug)]
pub struct Group(pub(crate) Option<Arc<dyn Communicator>>);

impl Group {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |group| group.rank())
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(1, |group| group.size())
    }

    /// Whether a launcher started this process. If none did, every collective returns its input.
    pub fn is_launched(&self) -> bool {
        self.0.is_some()
    }

    /// The members that give the same `color`, ranked by `key`, or by their rank here if it is `None`.
    ///
    /// It is not lazy: it waits until every member has called it.
    pub fn split(&self, color: i32, key: Option<i32>) -> Result<Group> {
        if color < 0 {
            return Err(Error::invalid("split", format!("a color cannot be negative, but is {color}")));
        }
        let key = key.unwrap_or(self.rank() as i32);
        self.0.as_ref().map(|group| group.split(color, key)).transpose().map(Group)
    }
}
