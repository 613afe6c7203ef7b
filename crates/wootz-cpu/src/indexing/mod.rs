//! Gathering, scattering and sorting. No result here depends on the number of threads.

mod combine;
mod gather;
mod grouping;
mod radix;
mod resolver;
mod rows;
mod scatter;
mod sort;
mod target;

pub use gather::gather;
pub use resolver::{Resolver, SKIPPED};
pub use scatter::scatter;
pub use sort::sort;
