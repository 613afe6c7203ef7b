//! Layouts that share a shape, as operands.cuh wants them.

use smallvec::SmallVec;
use wootz_kernel::{DType, Layout, Shape, collapse};

use crate::launch::Args;

/// Positions and offsets below this fit an `int`, with room for the threads that overshoot the end.
pub const NARROW_LIMIT: usize = (1 << 31) - (1 << 16);

/// How many elements move at once: 16 bytes, but at most 8, as a thread has to compute them all.
pub fn vector_width(dtype: DType) -> usize {
    (16 / dtype.size()).min(8)
}

/// How far apart the elements of a layout can lie.
pub fn reach(layout: &Layout) -> usize {
    layout.axes().map(|(length, stride)| (length - 1) * stride.unsigned_abs()).sum()
}

/// The `Access` of operands.cuh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Packed,
    OneLine,
    Shifted,
    Repeated,
    Strided,
}

impl Access {
    /// How vectors of `width` neighbours along the last axis can be read.
    pub fn of(layout: &Layout, dtype: DType, width: usize) -> Access {
        let (&step, outer) = layout.strides.split_last().expect("a space has an axis");
        let low_bits = outer.iter().fold(layout.offset, |bits, &stride| bits | stride as usize);
        match step {
            _ if width == 1 => Self::Strided,
            0 => Self::Repeated,
            1 if low_bits.is_multiple_of(width.min(16 / dtype.size())) => Self::Packed,
            1 if width * dtype.size() == 16 => Self::Shifted,
            _ => Self::Strided,
        }
    }
}

/// Layouts of one shape, collapsed together to the fewest axes, but at least one.
pub struct Space {
    pub shape: Shape,
    pub layouts: SmallVec<[Layout; 4]>,
    /// Whether a position or an offset needs 64 bits.
    pub wide: bool,
}

impl Space {
    pub fn new(shape: &[usize], layouts: impl IntoIterator<Item = Layout>) -> Space {
        Self::collapsing(shape, layouts, shape.len())
    }

    /// A space whose last axis stays apart from the others.
    pub fn of_lines(shape: &[usize], layouts: impl IntoIterator<Item = Layout>) -> Space {
        Self::collapsing(shape, layouts, shape.len() - 1)
    }

    fn collapsing(shape: &[usize], layouts: impl IntoIterator<Item = Layout>, axes: usize) -> Space {
        let mut layouts: SmallVec<[Layout; 4]> = layouts.into_iter().collect();
        if collapse(&mut layouts.iter_mut().collect::<SmallVec<[_; 8]>>(), 0..axes) == 0 {
            for layout in &mut layouts {
                layout.shape = Shape::from([1]).followed_by(&layout.shape);
                layout.strides.insert(0, 0);
            }
        }
        let size = shape.iter().product();
        let wide = layouts.iter().map(reach).fold(size, usize::max) >= NARROW_LIMIT;
        Space { shape: layouts.first().map_or([size].into(), |layout| layout.shape.clone()), layouts, wide }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The length of the last axis.
    pub fn line_length(&self) -> usize {
        self.shape[self.rank() - 1]
    }

    /// Writes the `Axes`.
    pub fn write_axes(&self, args: &mut Args) {
        for &length in self.shape.iter() {
            args.divisor(length);
        }
    }

    /// Writes an `Operand`, or the `Offsets` that start at `first`.
    pub fn write_operand(&self, args: &mut Args, first: u64, strides: &[isize]) {
        args.pointer(first);
        for &stride in strides {
            args.index(stride, self.wide);
        }
        args.align(8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(shape: &[usize], strides: &[isize], offset: usize) -> Layout {
        Layout { shape: shape.into(), strides: strides.into(), offset }
    }

    #[test]
    fn offsets_are_narrow_only_where_they_fit() {
        let is_wide = |layout: Layout| Space::new(&layout.shape.clone(), [layout]).wide;
        assert!(!is_wide(layout(&[1 << 15, 1 << 15], &[1 << 15, 1], 1 << 40)));
        assert!(is_wide(layout(&[3, 4], &[-(1 << 30), 1], 1 << 31)));
        assert!(is_wide(layout(&[1 << 16, 1 << 15], &[0, 0], 0)));
    }

    #[test]
    fn a_vector_is_packed_only_if_every_line_is_aligned() {
        let access =
            |strides: &[isize], offset| Access::of(&layout(&[5, 16], strides, offset), DType::F16, 8);
        assert_eq!(access(&[-24, 1], 96), Access::Packed);
        assert_eq!(access(&[20, 1], 0), Access::Shifted);
        assert_eq!(access(&[24, 1], 4), Access::Shifted);
        assert_eq!(access(&[1, 0], 3), Access::Repeated);
        assert_eq!(access(&[16, -1], 16), Access::Strided);
    }
}
