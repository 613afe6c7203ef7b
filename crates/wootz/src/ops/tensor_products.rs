//! Products along chosen axes, composed of `matmul` and elementwise ops.

use super::broadcast::with_rank;
use super::transpose::moved;
use crate::{Array, Axes, Error, Result, Shape};

impl Array {
    /// The products summed along `axes` of this array and `other_axes` of `other`, which go in pairs. The result
    /// has the remaining axes of this array, and then those of `other`.
    ///
    /// ```
    /// # use wootz::*;
    /// let (a, b) = (ones(&[2, 3, 4], DType::F32)?, ones(&[4, 5, 2], DType::F32)?);
    /// assert_eq!(a.tensordot(&b, [0, -1], [2, 0])?.shape(), [3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tensordot(
        &self,
        other: &Array,
        axes: impl Into<Axes>,
        other_axes: impl Into<Axes>,
    ) -> Result<Array> {
        self.contracted("tensordot", other, &axes.into(), &other_axes.into())
    }

    /// The products summed along the last axis of each. An operand with no axes just multiplies.
    ///
    /// ```
    /// # use wootz::*;
    /// let x = arange(1, 4, 1, DType::F32)?;
    /// assert_eq!(x.inner(&x)?.item::<f32>()?, 14.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn inner(&self, other: &Array) -> Result<Array> {
        if self.ndim() == 0 || other.ndim() == 0 {
            return self.mul(other);
        }
        self.contracted("inner", other, &(-1).into(), &(-1).into())
    }

    fn contracted(&self, op: &'static str, other: &Array, axes: &Axes, other_axes: &Axes) -> Result<Array> {
        let (axes, other_axes) = (axes.resolve(op, self.ndim())?, other_axes.resolve(op, other.ndim())?);
        let kept = self.ndim() - axes.len();
        let left = self.permuted(moved(self.ndim(), &axes, kept))?;
        let right = other.permuted(moved(other.ndim(), &other_axes, 0))?;
        let (rows, inner) = left.shape().split_at(kept);
        let (other_inner, columns) = right.shape().split_at(other_axes.len());
        if inner != other_inner {
            let [inner, other_inner] = [inner, other_inner].map(Shape::from);
            return Err(Error::invalid(
                op,
                format!("the summed axes have lengths {inner} and {other_inner}"),
            ));
        }
        let [m, k, n] = [rows, inner, columns].map(|lengths| lengths.iter().product());
        left.reshape(&[m, k])?
            .matmul(&right.reshape(&[k, n])?)?
            .reshape(&Shape::from(rows).followed_by(columns))
    }

    /// The dot products of the vectors along `axis`, with this array conjugated. The other axes broadcast.
    ///
    /// ```
    /// # use wootz::*;
    /// let rows = arange(0, 4, 1, DType::I32)?.reshape(&[2, 2])?;
    /// assert_eq!(rows.vecdot(&rows, -1)?.to_vec::<i32>()?, [1, 13]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn vecdot(&self, other: &Array, axis: isize) -> Result<Array> {
        let op = "vecdot";
        if self.ndim().min(other.ndim()) == 0 || other.dim(axis) != Ok(self.shape()[self.axis(op, axis)?]) {
            let (a, b) = (&self.spec().shape, &other.spec().shape);
            return Err(Error::invalid(op, format!("shapes {a} and {b} have no axis {axis} of one length")));
        }
        let dtype = self.dtype().promote(other.dtype());
        let sums = self.conj()?.astype(dtype.widened())?.mul(other)?.sum(axis)?;
        if dtype.is_half() { sums.astype(dtype) } else { Ok(sums) }
    }

    /// The Kronecker product: a block for each element of this array, which is `other` times that element.
    ///
    /// ```
    /// # use wootz::*;
    /// let (a, b) = (Array::from_slice(&[1, 10], &[2])?, arange(1, 4, 1, DType::I32)?);
    /// assert_eq!(a.kron(&b)?.to_vec::<i32>()?, [1, 2, 3, 10, 20, 30]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn kron(&self, other: &Array) -> Result<Array> {
        if self.size() == 0 || other.size() == 0 {
            return Err(Error::invalid("kron", "needs arrays that are not empty"));
        }
        let rank = self.ndim().max(other.ndim());
        let (blocks, block) = (with_rank(self.shape(), rank), with_rank(other.shape(), rank));
        let outer = self.reshape(&blocks.iter().flat_map(|&length| [length, 1]).collect::<Shape>())?;
        let inner = other.reshape(&block.iter().flat_map(|&length| [1, length]).collect::<Shape>())?;
        outer.mul(inner)?.reshape(&blocks.iter().zip(block.iter()).map(|(a, b)| a * b).collect::<Shape>())
    }

    /// The sum of a [`diagonal`](Self::diagonal).
    ///
    /// ```
    /// # use wootz::*;
    /// assert_eq!(eye(3, 3, 0, DType::F32)?.trace(0, 0, 1)?.item::<f32>()?, 3.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn trace(&self, offset: isize, row_axis: isize, column_axis: isize) -> Result<Array> {
        self.diagonal(offset, row_axis, column_axis)?.sum(-1)
    }
}
