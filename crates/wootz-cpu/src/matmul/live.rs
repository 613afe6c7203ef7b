//! The parts of an axis that a masked product does not leave out.

use std::ops::Range;

use crate::runtime::chunks;

/// A set among at most [`Live::MOST`] blocks that follow each other.
#[derive(Clone, Copy, PartialEq)]
pub struct Live {
    /// One for each block, the first being the lowest.
    pub bits: u64,
    /// The length of a block.
    pub grain: usize,
}

impl Live {
    /// The most blocks.
    pub const MOST: usize = u64::BITS as usize;
    /// The whole of any axis.
    pub const ALL: Live = Live { bits: 1, grain: usize::MAX / 2 };

    /// Whether nothing is in it.
    pub fn is_empty(self) -> bool {
        self.bits == 0
    }

    /// Its longest ranges, in order, along an axis of this length.
    #[inline(always)]
    pub fn runs(self, length: usize) -> impl Iterator<Item = Range<usize>> {
        let mut bits = self.bits;
        std::iter::from_fn(move || {
            (bits != 0).then(|| {
                // The carry clears the lowest run of ones, and lands just above it.
                let carried = bits.wrapping_add(bits & bits.wrapping_neg());
                let [start, end] = [bits, carried].map(|bits| bits.trailing_zeros() as usize * self.grain);
                bits &= carried;
                start..end.min(length)
            })
        })
    }

    /// Its runs, cut into pieces of at most `size`.
    pub fn pieces(self, length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
        self.runs(length).flat_map(move |run| chunks(run, size))
    }
}

/// Cuts `lines` into blocks, and joins neighbours for which `live` is the same. Those with nothing are left out.
pub fn alike(
    lines: Range<usize>,
    block: usize,
    live: impl Fn(Range<usize>) -> Live,
) -> impl Iterator<Item = (Range<usize>, Live)> {
    let mut blocks = chunks(lines, block).map(move |lines| (lines.clone(), live(lines))).peekable();
    std::iter::from_fn(move || {
        let (mut lines, live) = blocks.find(|(_, live)| !live.is_empty())?;
        while let Some((next, _)) = blocks.next_if(|next| next.1 == live) {
            lines.end = next.end;
        }
        Some((lines, live))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_join_neighbours_and_stop_at_the_end() {
        let runs = |bits, length| Live { bits, grain: 10 }.runs(length).collect::<Vec<_>>();
        assert_eq!(runs(0b110_1110, 65), [10..40, 50..65]);
        assert_eq!(runs(!0b10, 640), [0..10, 20..640]);
        assert_eq!(runs(0, 65), []);
    }
}
