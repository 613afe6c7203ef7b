//! The array handle.

use std::sync::Arc;

use crate::graph::Node;
use crate::{DType, Device, Result};

/// An immutable n-dimensional array, which may not have been computed yet.
///
/// Cloning copies a handle, not the elements. Any thread may use or evaluate it.
#[derive(Clone)]
pub struct Array(pub(crate) Arc<Node>);

impl Array {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.spec.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.spec.dtype
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.0.spec.shape.size()
    }

    /// The bytes that the elements would fill if each were stored.
    pub fn nbytes(&self) -> usize {
        self.size() * self.dtype().size()
    }

    /// The length of one axis, counted from the end if negative.
    pub fn dim(&self, axis: isize) -> Result<usize> {
        Ok(self.shape()[self.axis("dim", axis)?])
    }

    /// The device that computes this array. Any other device can use it all the same.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether the elements have been computed.
    pub fn is_evaluated(&self) -> bool {
        self.stored().is_some()
    }

    /// Whether it depends on an argument of a transform that is still running.
    pub fn is_traced(&self) -> bool {
        self.0.is_traced()
    }

    /// Computes the elements. See [`eval`](crate::eval) for several arrays at once.
    pub fn eval(&self) -> Result<()> {
        crate::eval::eval_each(std::slice::from_ref(self))
    }
}
