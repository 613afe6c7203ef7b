//! A view with a fixed number of axes, from which matrices are cut by coordinates.

use std::array;
use std::marker::PhantomData;

use wootz_kernel::{DType, View};

use super::Matrix;
use crate::runtime::Launch;

/// Evenly spaced indices along one axis.
#[derive(Clone, Copy)]
pub struct Along {
    /// The axis.
    pub axis: usize,
    /// How many there are.
    pub count: usize,
    /// The distance between them.
    pub step: usize,
}

impl Along {
    /// Indices that follow each other.
    pub fn axis(axis: usize, count: usize) -> Along {
        Along { axis, count, step: 1 }
    }
}

/// An input of a launch.
pub struct Tensor<'a, const RANK: usize> {
    origin: *mut u8,
    dtype: DType,
    shape: [usize; RANK],
    strides: [isize; RANK],
    borrows: PhantomData<&'a [u8]>,
}

// SAFETY: it is only read.
unsafe impl<const RANK: usize> Sync for Tensor<'_, RANK> {}

impl<'a, const RANK: usize> Tensor<'a, RANK> {
    /// A view of that rank.
    pub fn new(launch: &Launch<'a>, view: &View) -> Self {
        assert_eq!(view.layout.rank(), RANK);
        Tensor {
            origin: launch.origin(view),
            dtype: view.dtype,
            shape: array::from_fn(|axis| view.layout.shape[axis]),
            strides: array::from_fn(|axis| view.layout.strides[axis]),
            borrows: PhantomData,
        }
    }

    /// The matrix that starts at `first`, and whose rows and columns go along two axes.
    #[inline]
    pub fn matrix(&self, first: [usize; RANK], sides: [Along; 2]) -> Matrix<'a> {
        let mut last = first;
        sides.iter().for_each(|side| last[side.axis] += (side.count - 1) * side.step);
        assert!(last.iter().zip(self.shape).all(|(&index, length)| index < length));
        let offset: isize =
            first.iter().zip(self.strides).map(|(&index, stride)| index as isize * stride).sum();
        let start = self.origin.wrapping_offset(offset * self.dtype.size() as isize);
        let strides = sides.map(|side| self.strides[side.axis] * side.step as isize);
        // SAFETY: the last coordinates are in the view, so all are.
        unsafe { Matrix::from_raw(start, self.dtype, sides.map(|side| side.count), strides) }
    }
}
