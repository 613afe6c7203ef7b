//! The costs that the methods share, in clock cycles. They are fitted to an H200.

use crate::Gpu;
use crate::plan::radix::Sorting;

/// A launch whose threads each wait for one or two loads.
pub const LAUNCH: f64 = 4000.0;
/// A multiprocessor's time for one entry in one pass of a sort.
const PASS: f64 = 2.0;

/// Work that all the multiprocessors share, of which one would take `each` for an item.
pub fn spread(items: usize, each: f64, gpu: &Gpu) -> f64 {
    items as f64 * each / gpu.sms as f64
}

/// Reading or writing rows that lie far apart. Memory moves 64 bytes at the least.
pub fn scattered_rows(rows: usize, row_bytes: usize, gpu: &Gpu) -> f64 {
    rows as f64 * row_bytes.max(64) as f64 / gpu.bandwidth
}

pub fn sorting(sorting: Sorting, entries: usize, gpu: &Gpu) -> f64 {
    match sorting {
        Sorting::Ranks => 1.25 * LAUNCH + 0.6 * entries as f64 + spread(entries, 66.0, gpu),
        Sorting::Digits { bits, passes, .. } => {
            passes as f64 * (3.0 * LAUNCH + spread(entries, PASS * 1.2f64.powi(bits as i32 - 8), gpu))
        }
    }
}
