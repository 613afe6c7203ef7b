//! Where an array's elements lie in its buffer.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::Shape;

/// One step per axis, in elements.
pub type Strides = SmallVec<[isize; 5]>;

/// Element `i` lies at `offset + Σ i[axis] · strides[axis]`, counted in elements.
///
/// A stride may be negative (a reversed axis) or zero (a broadcast one). The stride of an axis of
/// length 1 means nothing.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The length of each axis.
    pub shape: Shape,
    /// The step along each axis.
    pub strides: Strides,
    /// Where the first element lies.
    pub offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Layout {
        // One copy, where `SmallVec::clone` goes item by item.
        Layout { shape: self.shape.clone(), strides: Strides::from_slice(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// Row-major order from the start of the buffer.
    pub fn contiguous(shape: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Layout { shape: shape.into(), strides, offset: 0 }
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.size()
    }

    /// The length and stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + Clone {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements follow each other in row-major order, from any offset.
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        self.axes().rev().all(|(length, stride)| {
            let follows = length == 1 || stride == step;
            step *= length as isize;
            follows
        }) || self.size() == 0
    }

    /// The smallest range of offsets that holds every element.
    pub fn span(&self) -> Range<usize> {
        if self.size() == 0 {
            return 0..0;
        }
        let reaches = self.axes().map(|(length, stride)| (length - 1) as isize * stride);
        let (below, above) = reaches.fold((0, 0), |(below, above), r| (below + r.min(0), above + r.max(0)));
        self.offset.wrapping_add_signed(below)..self.offset + above as usize + 1
    }

    /// The offset of the element that comes `position`th in row-major order.
    pub fn offset_of(&self, mut position: usize) -> usize {
        self.axes().rev().fold(self.offset, |offset, (length, stride)| {
            let index = position % length;
            position /= length;
            offset.wrapping_add_signed(index as isize * stride)
        })
    }

    /// The layout whose axes are `axes` of this one. An axis that is left out stays at index 0.
    pub fn select(&self, axes: impl IntoIterator<Item = usize>) -> Layout {
        let mut selected = Layout { shape: Shape::default(), strides: Strides::new(), offset: self.offset };
        for axis in axes {
            selected.shape.push(self.shape[axis]);
            selected.strides.push(self.strides[axis]);
        }
        selected
    }

    /// Repeats the elements to fill `shape`, which this layout's shape must broadcast to.
    pub fn broadcast(&self, shape: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![0; shape.len() - self.rank()];
        strides.extend(self.axes().map(|(length, stride)| if length == 1 { 0 } else { stride }));
        Layout { shape: shape.into(), strides, offset: self.offset }
    }

    /// The same elements in the same row-major order under `shape`, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Layout> {
        let mut reshaped = Layout { offset: self.offset, ..Layout::contiguous(shape) };
        if self.is_contiguous() {
            return Some(reshaped);
        }
        // New axes are cut, innermost first, from runs of old axes that follow each other in memory.
        let mut old = self.axes().rev().filter(|&(length, _)| length != 1);
        let (mut uncut, mut step) = (1, 1);
        for (&length, stride) in shape.iter().zip(&mut reshaped.strides).rev() {
            while uncut % length != 0 {
                let (old_length, old_stride) = old.next()?;
                if uncut == 1 {
                    step = old_stride;
                } else if old_stride != step * uncut as isize {
                    return None;
                }
                uncut *= old_length;
            }
            *stride = step;
            step *= length as isize;
            uncut /= length;
        }
        Some(reshaped)
    }
}

/// Rewrites `axes` of layouts of one shape as the fewest axes that visit the same elements in the same
/// order, and returns how many those are. If they hold one element, that is none.
pub fn collapse(layouts: &mut [&mut Layout], axes: Range<usize>) -> usize {
    let Some(first) = layouts.first() else { return 0 };
    // Each group of merged axes: its length, and its innermost axis, which gives the stride.
    let mut groups = SmallVec::<[(usize, usize); 5]>::new();
    for axis in axes.clone().filter(|&axis| first.shape[axis] != 1) {
        let length = first.shape[axis];
        let continues =
            |outer: usize| layouts.iter().all(|l| l.strides[outer] == l.strides[axis] * length as isize);
        match groups.last_mut() {
            Some(group) if continues(group.1) => *group = (group.0 * length, axis),
            _ => groups.push((length, axis)),
        }
    }
    if groups.len() < axes.len() {
        for layout in layouts {
            let kept =
                (0..axes.start).chain(groups.iter().map(|group| group.1)).chain(axes.end..layout.rank());
            **layout = layout.select(kept);
            for (length, group) in layout.shape[axes.start..].iter_mut().zip(&groups) {
                *length = group.0;
            }
        }
    }
    groups.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(layout: &Layout) -> Vec<usize> {
        (0..layout.size()).map(|position| layout.offset_of(position)).collect()
    }

    #[test]
    fn a_reshape_keeps_the_order_or_is_refused() {
        let turned = Layout::contiguous(&[4, 6, 2]).select([2, 0, 1]);
        for shape in [&[2, 24][..], &[2, 3, 8], &[1, 2, 2, 2, 1, 6]] {
            assert_eq!(offsets(&turned.reshape(shape).unwrap()), offsets(&turned), "{shape:?}");
        }
        for shape in [&[48][..], &[8, 6], &[3, 16]] {
            assert_eq!(turned.reshape(shape), None, "{shape:?}");
        }
    }

    #[test]
    fn axes_merge_only_where_every_layout_allows() {
        let mut dense = Layout::contiguous(&[2, 1, 3, 4, 5]);
        let mut bias = Layout::contiguous(&[4, 5]).broadcast(&dense.shape);
        let before = offsets(&bias);
        assert_eq!(collapse(&mut [&mut dense, &mut bias], 0..5), 2);
        assert_eq!(dense, Layout::contiguous(&[6, 20]));
        assert_eq!(offsets(&bias), before);
    }

    #[test]
    fn the_span_covers_reversed_axes() {
        let reversed = Layout { shape: [3, 4].into(), strides: smallvec![-10, 2], offset: 25 };
        assert_eq!(reversed.span(), 5..32);
    }
}
