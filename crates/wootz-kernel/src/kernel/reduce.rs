//! Kernels that combine the elements along an axis.
//!
//! Half types accumulate in `float32` and round once. The order in which elements are combined depends
//! on the operation, the dtype and the three numbers of `extents` alone: never on strides, alignment or a
//! prologue, since fusion changes those.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use crate::{DType, Formula, Scalar, Shape, View};

/// How [`Reduce`] combines elements.
///
/// Sums and products take every dtype but bool; the others take every dtype but `complex64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The greatest, or NaN if there is one.
    Max,
    /// The least, or NaN if there is one.
    Min,
    /// The place of the first NaN, else of the first greatest, as `uint32`.
    ArgMax,
    /// The place of the first NaN, else of the first least, as `uint32`.
    ArgMin,
}

impl ReduceOp {
    /// Whether the result is a place instead of a value.
    pub fn finds_a_place(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }
}

/// The number of elements before, along and after some adjacent axes.
fn extents(shape: &[usize], axes: Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|part| part.iter().product())
}

/// Combines the one result of a formula along some adjacent axes, which hold at least one element.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Reduce {
    /// How elements are combined.
    pub op: ReduceOp,
    /// The elements.
    pub prologue: Formula,
    /// The shape over which the prologue is evaluated.
    pub shape: Shape,
    /// The axes of `shape` that are combined.
    pub axes: Range<usize>,
    /// Contiguous, with the other axes' elements. It has the prologue's dtype, or `uint32` for a place.
    pub output: View,
}

impl Reduce {
    /// The problem as `[outer, length, inner]`, reduced along the middle.
    pub fn extents(&self) -> [usize; 3] {
        extents(&self.shape, self.axes.clone())
    }

    /// The dtype of the elements that are combined.
    pub fn dtype(&self) -> DType {
        self.prologue.expr.dtype(self.prologue.expr.results[0])
    }
}

/// How [`Scan`] combines elements. Dtypes are as for [`ReduceOp`]; `LogAddExp` takes real floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScanOp {
    /// The sum so far.
    Sum,
    /// The product so far.
    Prod,
    /// The greatest element so far.
    Max,
    /// The least element so far.
    Min,
    /// The logarithm of the sum of the exponentials so far.
    LogAddExp,
}

impl ScanOp {
    /// The total of no elements: 0, 1, or the dtype's least or greatest value, which for floats is infinite.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Sum => 0.0,
            Self::Prod => 1.0,
            Self::Max if dtype == DType::Bool => 0.0,
            Self::Max | Self::LogAddExp => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        // A cast to an integer saturates.
        Scalar::Float(value).cast(dtype)
    }
}

/// Running totals along one axis.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Scan {
    /// How elements are combined.
    pub op: ScanOp,
    /// The elements, with any strides.
    pub input: View,
    /// The axis to run along.
    pub axis: usize,
    /// Whether to run from the last element to the first.
    pub reverse: bool,
    /// Whether a total includes its own element. If not, the first is [`ScanOp::identity`].
    pub inclusive: bool,
    /// Contiguous, with the input's shape and dtype.
    pub output: View,
}

impl Scan {
    /// The problem as `[outer, length, inner]`, scanned along the middle.
    pub fn extents(&self) -> [usize; 3] {
        extents(&self.input.layout.shape, self.axis..self.axis + 1)
    }
}

/// What [`Rows`] computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowsOp {
    /// `exp(x - max) / Σ exp(x - max)`. A row whose maximum is not finite gives NaN.
    Softmax,
    /// `max + log Σ exp(x - max)`, or the maximum itself if that is not finite. One result a row.
    LogSumExp,
    /// `x / sqrt(mean(x²) + eps)`.
    RmsNorm {
        /// Keeps the divisor away from zero.
        eps: f64,
    },
    /// `(x - mean) / sqrt(variance + eps)`, with the variance summed about the mean.
    LayerNorm {
        /// Keeps the divisor away from zero.
        eps: f64,
    },
}

impl Hash for RowsOp {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        if let Self::RmsNorm { eps } | Self::LayerNorm { eps } = self {
            eps.to_bits().hash(state);
        }
    }
}

/// Normalises along the last axis, which is not empty, in one pass over memory.
///
/// Every view has the same real floating-point dtype, and a result is rounded to it once.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Rows {
    /// What is computed.
    pub op: RowsOp,
    /// The rows, with any strides.
    pub input: View,
    /// For the norms: a vector, of any stride, that multiplies each row.
    pub weight: Option<View>,
    /// For the norms: a vector, of any stride, that is then added to each row.
    pub bias: Option<View>,
    /// Contiguous.
    pub output: View,
}
