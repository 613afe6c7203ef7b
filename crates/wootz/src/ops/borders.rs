//! Padding with an array's own elements.

use std::ops::Range;

use super::creation::positions;
use crate::{Array, Error, Result, concatenate};

/// How [`Array::pad_with`] continues `a b c` past its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// `c c c`.
    Edge,
    /// `b a b`.
    Reflect,
    /// `c b a`.
    Symmetric,
}

impl Border {
    /// For each of `places`, which lie outside an axis of `length`, the one inside that it repeats.
    fn sources(self, places: Range<i64>, length: i64) -> Result<Array> {
        let places = positions(&[(places.end - places.start) as usize])? + places.start;
        let mirrored = |period: i64, mirror: i64| {
            let phase = places.remainder(period.max(1))?;
            phase.minimum(phase.negative()? + mirror)
        };
        match self {
            Border::Edge => places.clip(0, length - 1),
            Border::Reflect => mirrored(2 * length - 2, 2 * length - 2),
            Border::Symmetric => mirrored(2 * length, 2 * length - 1),
        }
    }
}

impl Array {
    /// As [`pad`](Self::pad), but with elements from near the ends of each axis.
    ///
    /// ```
    /// # use wootz::*;
    /// let padded = arange(1, 4, 1, DType::I32)?.pad_with(&[(1, 3)], Border::Reflect)?;
    /// assert_eq!(padded.to_vec::<i32>()?, [2, 1, 2, 3, 2, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pad_with(&self, widths: &[(usize, usize)], border: Border) -> Result<Array> {
        self.pad(widths, false)?; // checks the widths
        let mut padded = self.clone();
        for (axis, &(before, after)) in (0..).zip(widths).filter(|(_, widths)| **widths != (0, 0)) {
            let (length, before, after) = (self.dim(axis)? as i64, before as i64, after as i64);
            if length == 0 {
                return Err(Error::invalid(
                    "pad",
                    format!("axis {axis} is empty, so it has nothing to repeat"),
                ));
            }
            let side = |places| padded.take(&border.sources(places, length)?, axis);
            padded = concatenate(&[side(-before..0)?, padded.clone(), side(length..length + after)?], axis)?;
        }
        Ok(padded)
    }
}
