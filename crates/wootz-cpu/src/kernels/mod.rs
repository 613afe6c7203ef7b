//! Elementwise kernels, reductions and scans. No result here depends on the number of threads.

mod fold;
mod map;
mod reduce;
mod rows;
mod scan;
mod slabs;

pub use fold::{fold_row, folder};
pub use map::map;
pub use reduce::reduce;
pub use rows::rows;
pub use scan::scan;

use wootz_kernel::Result;

use crate::runtime::{Launch, piece};

/// Tasks for each thread: enough that one that starts late holds nobody up.
const TASKS_PER_THREAD: usize = 8;

/// Calls `body` on each of `0..units`, as [`Launch::for_each`] does, but hands out many at a time.
pub fn for_each_unit(
    launch: &Launch,
    units: usize,
    bytes: usize,
    body: impl Fn(usize, &mut [u8]) + Sync,
) -> Result<()> {
    let size = if launch.threads == 1 { units } else { units.div_ceil(launch.threads * TASKS_PER_THREAD) };
    launch.for_each(units.div_ceil(size), bytes, &|task, scratch| {
        piece(task, size, units).for_each(|unit| body(unit, scratch));
    })
}
