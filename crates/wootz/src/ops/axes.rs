//! Naming axes.

use std::ops::RangeFull;

use smallvec::SmallVec;

use crate::{Array, Error, Result};

/// Distinct axes of some array, each counted from the front.
pub(crate) type AxisList = SmallVec<[usize; 5]>;

/// Some axes of an array: one (`-1`), several (`[0, 2]`) or all (`..`). Negative ones count from the end.
#[derive(Clone, Debug)]
pub struct Axes {
    named: Option<SmallVec<[isize; 4]>>,
    pub(crate) kept: bool,
}

/// The same axes, which a reduction leaves in its result with length 1.
///
/// ```
/// # use wootz::*;
/// let x = ones(&[2, 3], DType::F32)?;
/// assert_eq!(x.sum(-1)?.shape(), [2]);
/// assert_eq!(x.sum(keep(-1))?.shape(), [2, 1]);
/// # Ok::<(), Error>(())
/// ```
pub fn keep(axes: impl Into<Axes>) -> Axes {
    Axes { kept: true, ..axes.into() }
}

impl Axes {
    /// How many were named, unless they are all the axes.
    pub(crate) fn count(&self) -> Option<usize> {
        self.named.as_ref().map(SmallVec::len)
    }

    /// The axes in the order given.
    pub(crate) fn resolve(&self, op: &'static str, rank: usize) -> Result<AxisList> {
        let Some(named) = &self.named else { return Ok((0..rank).collect()) };
        let mut axes = AxisList::new();
        for &axis in named {
            let axis = resolve_axis(op, axis, rank)?;
            if axes.contains(&axis) {
                return Err(Error::invalid(op, format!("axis {axis} is named twice in {named:?}")));
            }
            axes.push(axis);
        }
        Ok(axes)
    }
}

pub(crate) fn resolve_axis(op: &'static str, axis: isize, rank: usize) -> Result<usize> {
    let from_front = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
    from_front.filter(|&axis| axis < rank).ok_or(Error::Axis { op, axis, rank })
}

impl Array {
    /// One of this array's axes, counted from the front.
    pub(crate) fn axis(&self, op: &'static str, axis: isize) -> Result<usize> {
        resolve_axis(op, axis, self.ndim())
    }

    /// For an op that always works along the last axis, so that a missing one is the array's fault.
    pub(super) fn last_axis(&self, op: &'static str) -> Result<usize> {
        self.ndim().checked_sub(1).ok_or_else(|| Error::invalid(op, "needs an array with at least one axis"))
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Axes {
        Axes { named: None, kept: false }
    }
}

impl FromIterator<isize> for Axes {
    fn from_iter<I: IntoIterator<Item = isize>>(axes: I) -> Axes {
        Axes { named: Some(axes.into_iter().collect()), kept: false }
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Axes {
        [axis].into()
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Axes {
        axes.into_iter().collect()
    }
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Axes {
        axes.iter().copied().collect()
    }
}

/// Axes that are resolved already, for the rules that call public ops.
pub(crate) fn named(axes: impl IntoIterator<Item = usize>) -> Axes {
    axes.into_iter().map(|axis| axis as isize).collect()
}
