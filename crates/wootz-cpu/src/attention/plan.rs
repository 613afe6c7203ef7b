//! How attention is shared among threads.

use std::fmt;

use wootz_kernel::{Attended, DType};

use super::panel::{PANEL, Panel};

/// The most queries of a head of keys for which streaming beats tiles. Measured on AMD Zen 5.
const FEW_QUERIES: usize = 8;
/// The most panels that share one copy of a block of keys. Their sums stay in the second-level cache.
const MOST_PANELS: usize = 6;
/// With this many tasks for each thread, the last one to finish holds nobody up for long.
const TASKS_PER_THREAD: usize = 4;
/// The fewest keys that are worth a task of their own.
const LEAST_KEYS: usize = 64;
/// The least work that is worth handing to another thread, in terms of products. Measured on AMD Zen 5.
const LEAST_SHARE: u128 = 200_000;

/// One way to run attention or its gradient.
#[derive(Clone, Copy, PartialEq)]
pub struct Plan {
    /// Whether keys and values stream past a few queries, instead of being multiplied in tiles.
    pub streams: bool,
    /// The panels of queries that go through the keys together.
    pub bundle: usize,
    /// The tasks that share a bundle's keys; or for the gradient, a key head's bundles. Their results are
    /// merged in order.
    pub parts: usize,
    /// The most threads that it uses.
    pub threads: usize,
}

impl Plan {
    /// The legal plan of this rank, the best being 0.
    pub fn ranked(attended: &Attended, is_gradient: bool, most_threads: usize, rank: usize) -> Option<Plan> {
        let shape = attended.shape();
        let (panels, key_heads, queries) =
            (Panel::count(&shape), shape.batch * shape.key_heads, shape.group * shape.queries);
        let is_dense = [&attended.k, &attended.v].iter().all(|view| view.layout.strides[3] == 1);
        let can_stream = !is_gradient && queries <= PANEL && is_dense && attended.q.dtype != DType::F64;
        let methods: &[bool] = match can_stream {
            true => &[queries <= FEW_QUERIES, queries > FEW_QUERIES],
            false => &[false],
        };

        // A lone query is bound by reading, which takes about as long as the products of four.
        let terms = shape.scores() * ((shape.depth + shape.width) * 4usize.div_ceil(queries)) as u128;
        let best = (terms / LEAST_SHARE).clamp(1, most_threads as u128) as usize;
        let other = if best == 1 { most_threads } else { 1 };
        let threads = *[best, other][..most_threads.min(2)].get(rank / methods.len())?;

        let enough = if threads == 1 { 1 } else { TASKS_PER_THREAD * threads };
        let bundle = (panels * key_heads / enough).clamp(1, MOST_PANELS).min(panels);
        let bundles = panels.div_ceil(bundle);
        let (tasks, most_parts) = match is_gradient {
            true => (key_heads, bundles),
            false => (key_heads * bundles, shape.keys_of(0..1).len() / LEAST_KEYS),
        };
        let is_even = |parts: &usize| tasks * parts >= enough || (tasks * parts).is_multiple_of(threads);
        let parts = (1..most_parts).find(is_even).unwrap_or(most_parts.max(1));
        Some(Plan { streams: methods[rank % methods.len()], bundle, parts, threads })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.streams {
            true => write!(f, "streams")?,
            false => write!(f, "tiles, {} queries at a time", self.bundle * PANEL)?,
        }
        if self.parts > 1 { write!(f, ", {} parts", self.parts) } else { Ok(()) }
    }
}
