//! Gathering, scattering and sorting. No result here depends on the number of threads.

mod combine;
mod crowded;
mod gather;
mod grouping;
mod keys;
mod radix;
mod resolver;
mod rows;
mod scatter;
mod sort;
mod target;

pub use gather::gather;
use resolver::Resolver;
pub use resolver::{SKIPPED, resolve_all};
pub use scatter::scatter;
pub use sort::sort;
