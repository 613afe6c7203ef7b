//! Packing buffers that live at different times into one block.

use std::ops::RangeInclusive;

use wootz_kernel::pool::GRAIN;

/// A buffer, and the launches during which it is alive.
pub struct Lease {
    pub bytes: usize,
    pub launches: RangeInclusive<usize>,
}

/// Where each buffer starts, and the size of the block. The largest go first, each into the lowest gap that fits.
pub fn pack(leases: &[Lease]) -> (Vec<usize>, usize) {
    let mut by_size: Vec<_> = (0..leases.len()).collect();
    by_size.sort_by_key(|&at| std::cmp::Reverse(leases[at].bytes));
    let (mut offsets, mut total) = (vec![0; leases.len()], 0);
    // Start, end and lease, in the order of the starts.
    let mut placed: Vec<(usize, usize, &Lease)> = Vec::with_capacity(leases.len());
    for at in by_size {
        let (lease, mut offset) = (&leases[at], 0usize);
        let bytes = lease.bytes.max(1).next_multiple_of(GRAIN);
        let meets = |other: &Lease| {
            other.launches.start() <= lease.launches.end() && lease.launches.start() <= other.launches.end()
        };
        for &(start, end, _) in placed.iter().filter(|(_, _, other)| meets(other)) {
            if offset + bytes <= start {
                break;
            }
            offset = offset.max(end);
        }
        placed.insert(placed.partition_point(|other| other.0 < offset), (offset, offset + bytes, lease));
        (offsets[at], total) = (offset, total.max(offset + bytes));
    }
    (offsets, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_that_are_alive_together_never_overlap_and_little_is_wasted() {
        let mut rng = fastrand::Rng::with_seed(1);
        let lease =
            |first: usize| Lease { bytes: rng.usize(0..100_000), launches: first..=first + rng.usize(0..20) };
        let leases: Vec<_> = (0..300).map(lease).collect();
        let (offsets, total) = pack(&leases);
        let mut most_alive = 0;
        for launch in 0..320 {
            let alive = leases.iter().zip(&offsets).filter(|(lease, _)| lease.launches.contains(&launch));
            let mut spans: Vec<_> =
                alive.map(|(lease, &offset)| (offset, offset + lease.bytes.max(1))).collect();
            spans.sort_unstable();
            assert!(spans.iter().all(|span| span.0 % GRAIN == 0 && span.1 <= total));
            assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0));
            most_alive = spans.iter().map(|span| span.1 - span.0).sum::<usize>().max(most_alive);
        }
        assert!(4 * total <= 5 * most_alive, "{total} for {most_alive}");
    }
}
