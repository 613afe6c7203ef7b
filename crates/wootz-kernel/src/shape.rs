//! The lengths of an array's axes.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

/// The lengths of an array's axes, outermost first. It prints as Python prints a tuple.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; 5]>);

impl Shape {
    /// The most axes that an array may have.
    pub const MAX_RANK: usize = 32;
    /// The longest that one axis of an array may be. Kernels that merge axes can see longer ones.
    pub const MAX_LENGTH: usize = i32::MAX as usize;

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.iter().product()
    }

    /// Adds an innermost axis.
    #[inline]
    pub fn push(&mut self, length: usize) {
        self.0.push(length);
    }

    /// These axes, then those of `inner`.
    #[inline]
    pub fn followed_by(&self, inner: &[usize]) -> Shape {
        let mut shape = self.clone();
        inner.iter().for_each(|&length| shape.push(length));
        shape
    }

    /// The shape that both broadcast to by NumPy's rule, if there is one.
    #[inline]
    pub fn broadcast(&self, other: &[usize]) -> Option<Shape> {
        let (long, short) = if self.len() >= other.len() { (&self[..], other) } else { (other, &self[..]) };
        let mut shape = Shape::from(long);
        for (length, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *length == 1 {
                *length = other;
            } else if other != 1 && other != *length {
                return None;
            }
        }
        Some(shape)
    }
}

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        Self::from(&self[..]) // one copy, where `SmallVec::clone` goes item by item
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(lengths: &[usize]) -> Self {
        Self(SmallVec::from_slice(lengths))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(lengths: [usize; N]) -> Self {
        Self::from(&lengths[..])
    }
}

impl FromIterator<usize> for Shape {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(lengths: I) -> Self {
        let mut shape = Shape::default();
        lengths.into_iter().for_each(|length| shape.push(length)); // for so few, half the cost of `collect`
        shape
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths: Vec<_> = self.iter().map(usize::to_string).collect();
        write!(f, "({}{})", lengths.join(", "), if self.len() == 1 { "," } else { "" })
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
