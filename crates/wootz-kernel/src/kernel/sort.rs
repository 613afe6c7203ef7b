//! Sorting.

use crate::View;

/// Sorts along the last axis, in ascending order, for every dtype but `complex64`.
///
/// Equal elements keep their order. The two zeros are equal, and so are all NaNs, which come last. Values keep
/// their bits.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Sort {
    /// The rows, with any strides.
    pub input: View,
    /// Whether the result is the place that each element came from, as `uint32`, instead of the element.
    pub gives_places: bool,
    /// Only this place of each row has to be right, with the same elements on either side of it as after a full
    /// sort. Their order then depends on the row's values alone, and is the same for places as for elements.
    pub pivot: Option<usize>,
    /// Contiguous, of the input's shape.
    pub output: View,
}
