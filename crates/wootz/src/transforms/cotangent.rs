//! The sum of what an array's uses send back to it.

use std::collections::BTreeMap;

use crate::{Array, Device, Result, Shape, concatenate, zeros};

/// Zero at first.
#[derive(Clone, Default)]
pub(super) struct Cotangent {
    whole: Option<Array>,
    pieces: Option<Box<Pieces>>,
}

/// Terms for slices along one axis that do not meet. Joined, they cost one pass over the array. Each padded with
/// zeros and added, they would cost several each.
#[derive(Clone)]
struct Pieces {
    shape: Shape,
    axis: usize,
    device: Device,
    by_start: BTreeMap<usize, Array>,
}

impl Cotangent {
    pub(super) fn add(&mut self, term: Array) -> Result<()> {
        self.whole = Some(match self.whole.take() {
            Some(total) => total.add(term)?,
            None => term,
        });
        Ok(())
    }

    /// Takes `term` as the cotangent of `part`, if that is a slice of `array` which fits among the pieces.
    pub(super) fn add_piece(&mut self, array: &Array, part: &Array, term: &Array) -> bool {
        let Some((axis, run)) = part.run_within(array.shape()) else { return false };
        let (shape, device) = (array.shape().into(), part.device());
        let pieces = self
            .pieces
            .get_or_insert_with(|| Box::new(Pieces { shape, axis, device, by_start: BTreeMap::new() }));
        let before = pieces.by_start.range(..run.end).next_back();
        let fits = pieces.axis == axis
            && before.is_none_or(|(start, piece)| start + piece.shape()[axis] <= run.start);
        if fits {
            pieces.by_start.insert(run.start, term.clone());
        }
        fits
    }

    /// `None` is zero.
    pub(super) fn total(mut self) -> Result<Option<Array>> {
        if let Some(pieces) = self.pieces.take() {
            let _scope = pieces.device.scope();
            self.add(pieces.joined()?)?;
        }
        Ok(self.whole)
    }
}

impl Pieces {
    fn joined(&self) -> Result<Array> {
        let (mut parts, mut end) = (Vec::new(), 0);
        let gap = |length: usize, like: &Array| {
            let mut shape = self.shape.clone();
            shape[self.axis] = length;
            zeros(&shape, like.dtype())
        };
        for (&start, piece) in &self.by_start {
            parts.extend([gap(start - end, piece)?, piece.clone()]);
            end = start + piece.shape()[self.axis];
        }
        parts.push(gap(self.shape[self.axis] - end, &parts[0])?);
        concatenate(&parts, self.axis as isize)
    }
}
