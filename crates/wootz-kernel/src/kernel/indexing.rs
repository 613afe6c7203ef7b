//! Reading and updating rows by index.
//!
//! A kernel's index arrays all have one shape `I`, whose elements are its positions. A position with an index
//! out of range is skipped, and the first such index (by position, then by array) is the launch's error.

use crate::{Error, Layout, Result, View};

/// Which indices an axis takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    /// The axis, as the user counts it. It only serves to word an error.
    pub axis: usize,
    /// Its length.
    pub length: usize,
    /// How many entries from the index on must lie within that. It is at most `length`.
    pub window: usize,
    /// Whether a negative index counts from the end. If not, it is out of range.
    pub wraps: bool,
}

impl Bounds {
    /// In place of an axis: the rows of values that an assignment through a mask uses up.
    pub const MASKED_VALUES: usize = usize::MAX;

    /// The bounds of an ordinary index into an axis that is not empty.
    pub fn of(axis: usize, length: usize) -> Bounds {
        Bounds { axis, length, window: 1, wraps: true }
    }

    /// The greatest place that an index may name.
    pub fn last(self) -> usize {
        self.length - self.window
    }

    /// The place that `index` names.
    pub fn resolve(self, index: i128) -> Result<usize> {
        let place = if index < 0 && self.wraps { index + self.length as i128 } else { index };
        usize::try_from(place).ok().filter(|&place| place <= self.last()).ok_or_else(|| self.error(index))
    }

    /// What to report of an index that is out of range.
    pub fn error(self, index: i128) -> Error {
        match self {
            Bounds { axis: Self::MASKED_VALUES, .. } => Error::TooFewValues,
            Bounds { axis, length, window, .. } => Error::Index { index, axis, length, window },
        }
    }
}

/// An index array. At each position it moves an offset by `step` times the place that it names.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Indices {
    /// Of shape `I`, with any integer dtype and any strides.
    pub values: View,
    /// Which values are in range.
    pub bounds: Bounds,
    /// The stride of the axis that it indexes.
    pub step: isize,
}

impl Indices {
    /// The layout of the values under `shape`, which is `I` followed by axes along which they repeat.
    pub fn repeated(&self, shape: &[usize]) -> Layout {
        let mut layout = Layout { shape: shape.into(), ..self.values.layout.clone() };
        layout.strides.resize(shape.len(), 0);
        layout
    }
}

/// `output[p, q] = source[p, q]`, moved by the indices at `p`, for any dtype.
///
/// To take rows of a table, `source` is its first row, repeated by zero strides. To take along an axis, it has the
/// strides of the other axes. It stays inside its buffer when indices that are in range move it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Gather {
    /// What is read if every index is 0. Its shape is `I` followed by a row's, and it has any strides.
    pub source: View,
    /// At least one. Their steps count elements.
    pub indices: Vec<Indices>,
    /// Contiguous, of the source's shape.
    pub output: View,
}

/// How [`Scatter`] applies an update. Dtypes are as for [`ReduceOp`](crate::ReduceOp), and `Set` takes them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScatterOp {
    /// The last update wins.
    Set,
    /// Adds. Integers wrap.
    Sum,
    /// Multiplies. Integers wrap.
    Prod,
    /// Keeps the greatest, or NaN if there is one. Of two zeros it may keep either, but always the same.
    Max,
    /// Keeps the least, likewise.
    Min,
}

/// `output = source`, then `output[row(p), ..] ∘= updates[p, ..]` for each position in row-major order.
///
/// `row(p)` is the offset of `p` in `rows`, moved by the indices. Rows that no update reaches keep their bits.
///
/// Half types accumulate in `float32`, the old value included, and round once. Sums and products may be grouped in
/// any way that the sizes and the indices' values fix: never by strides, by alignment, or by whether the kernel
/// works in place, since fusion and donation change those.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Scatter {
    /// How an update is applied.
    pub op: ScatterOp,
    /// The old values in the output's order, under any shape and strides. If it equals `output`, the kernel works in
    /// place, and should touch only the rows that are updated.
    pub source: View,
    /// Of shape `I`: the row that each position updates if every index is 0.
    pub rows: Layout,
    /// At least one, and not empty. Their steps count rows, and lead to none outside the output.
    pub indices: Vec<Indices>,
    /// Of shape `I` followed by any axes that hold one row's elements, with any strides.
    pub updates: View,
    /// A contiguous matrix. Either of its lengths may be 2³¹ or more.
    pub output: View,
}

impl Scatter {
    /// How many rows the output has, and how many elements a row.
    pub fn extents(&self) -> [usize; 2] {
        [self.output.layout.shape[0], self.output.layout.shape[1]]
    }

    /// Whether the output already holds the old values.
    pub fn is_in_place(&self) -> bool {
        self.source == self.output
    }
}
