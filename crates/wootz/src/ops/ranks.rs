//! What follows from the order of elements: medians, distinct values and places in a sorted vector.

use super::operand::inexact;
use super::reduce::reduced_shape;
use super::transpose::moved;
use crate::graph::Spec;
use crate::{Array, Axes, DType, Error, Operand, Result, Run, Shape, concatenate, keep, ones, select, zeros};

/// Up to this length, comparing with every entry in one kernel costs less than a gather for each halving.
const SHORT_SEQUENCE: usize = 32;

/// Where a value goes among the entries that equal it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// Before them.
    Left,
    /// After them.
    Right,
}

/// What [`Array::unique`] finds. Only the parts that are used are ever computed.
#[derive(Clone, Debug)]
pub struct Unique {
    /// The distinct elements in ascending order, and then the filling.
    pub values: Array,
    /// Where each first occurs in the flattened array, as `uint32`.
    pub index: Array,
    /// For each element, its place in `values` as `uint32`, or the last place if it was cut off.
    pub inverse: Array,
    /// How often each occurs, as `int32`. It is 0 for the filling.
    pub counts: Array,
}

impl Array {
    /// The middle element along `axes`, or the mean of the middle two, in floating point. NaN if there is one.
    ///
    /// ```
    /// # use wootz::*;
    /// assert_eq!(Array::from_slice(&[7, 1, 4, 2], &[4])?.median(..)?.item::<f32>()?, 3.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn median(&self, axes: impl Into<Axes>) -> Result<Array> {
        let (axes, shape, dtype) = (axes.into(), &self.spec().shape, inexact(self.dtype()));
        let reduced = axes.resolve("median", self.ndim())?;
        let length: usize = reduced.iter().map(|&axis| shape[axis]).product();
        if length == 0 {
            return Err(Error::invalid("median", format!("an empty axis of shape {shape} has no median")));
        }
        let (others, half) = (reduced_shape(shape, &reduced, false), length / 2);
        let rows = self.permuted(moved(self.ndim(), &reduced, others.len()))?;
        let rows = rows.reshape(&others.followed_by(&[length]))?.partition(half as isize, -1)?;
        let wide = |x: Array| x.astype(dtype.widened());
        let mut middle = wide(rows.narrow(-1, half..half + 1)?)?;
        if length.is_multiple_of(2) {
            middle = (wide(rows.narrow(-1, ..half)?.max(keep(-1))?)? + middle) * 0.5;
        }
        if self.dtype().is_inexact() {
            // NaNs sort last.
            middle = select(rows.narrow(-1, half..)?.isnan()?.any(keep(-1))?, f64::NAN, middle)?;
        }
        middle.astype(dtype)?.reshape(&reduced_shape(shape, &reduced, axes.kept))
    }

    /// For each of `values`, the place in this sorted vector where it would keep the order, as `uint32`.
    ///
    /// ```
    /// # use wootz::*;
    /// let (sorted, values) = (Array::from_slice(&[1, 2, 2, 4], &[4])?, Array::from_slice(&[2, 5], &[2])?);
    /// assert_eq!(sorted.searchsorted(&values, Side::Left)?.to_vec::<u32>()?, [1, 4]);
    /// assert_eq!(sorted.searchsorted(&values, Side::Right)?.to_vec::<u32>()?, [3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn searchsorted(&self, values: &Array, side: Side) -> Result<Array> {
        let &[length] = self.shape() else {
            let reason = format!("needs a sorted vector, not shape {}", self.spec().shape);
            return Err(Error::invalid("searchsorted", reason));
        };
        let precedes = |entries: &Array, values: &Array| match side {
            Side::Left => sorts_before(entries, values),
            Side::Right => sorts_before(values, entries)?.logical_not(),
        };
        if length <= SHORT_SEQUENCE {
            // Broadcast first, so that all of the comparison fuses into the sum.
            let pairs = values.spec().shape.followed_by(&[length]);
            let (entries, values) =
                (self.broadcast_to(&pairs)?, values.expand_dims(-1)?.broadcast_to(&pairs)?);
            return precedes(&entries, &values)?.astype(DType::U32)?.sum(-1);
        }
        // Each place lies from `first` to `first + left`, and every step halves that range.
        let (mut first, mut left) = (zeros(values.shape(), DType::U32)?, length as u32);
        while left > 0 {
            let step = left.div_ceil(2);
            let entries = self.take(&(&first + (step - 1)), 0)?;
            first = select(precedes(&entries, values)?, &first + step, &first)?;
            left -= step;
        }
        Ok(first)
    }

    /// The `size` least distinct elements. If there are fewer, `filling` follows, which by default is the least.
    ///
    /// The size is given so that no shape depends on values, and nothing is evaluated. Each NaN is distinct.
    ///
    /// ```
    /// # use wootz::*;
    /// let unique = Array::from_slice(&[5, 2, 5], &[3])?.unique(3, Some(0.into()))?;
    /// assert_eq!(unique.values.to_vec::<i32>()?, [2, 5, 0]);
    /// assert_eq!(unique.counts.to_vec::<i32>()?, [1, 2, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unique(&self, size: usize, filling: Option<Operand>) -> Result<Unique> {
        Spec::check_limits("unique", &[size])?;
        let filling = filling.map(|filling| filling.to_array(self.dtype())).transpose()?;
        if let Some(several) = filling.as_ref().filter(|filling| filling.size() != 1) {
            let reason = format!("needs one value to fill with, not shape {}", Shape::from(several.shape()));
            return Err(Error::invalid("unique", reason));
        }
        let filling = filling.map(|filling| filling.reshape(&[])).transpose()?;
        if self.size() == 0 {
            let values = match filling {
                Some(filling) => filling.broadcast_to(&[size])?,
                None if size == 0 => zeros(&[0], self.dtype())?,
                None => return Err(Error::invalid("unique", "an empty array needs a value to fill with")),
            };
            let (index, inverse) = (zeros(&[size], DType::U32)?, zeros(self.shape(), DType::U32)?);
            return Ok(Unique { values, index, inverse, counts: zeros(&[size], DType::I32)? });
        }

        let line = self.reshape(&[self.size()])?;
        let order = line.argsort(0)?;
        let sorted = line.take(&order, 0)?;
        let is_new = [ones(&[1], DType::Bool)?, sorted.narrow(0, 1..)?.not_equal(sorted.narrow(0, ..-1)?)?];
        let group = concatenate(&is_new, 0)?.astype(DType::U32)?.cumsum(0)? - 1;
        // One more entry counts all that are cut off.
        let counts =
            zeros(&[size + 1], DType::I32)?.at(group.minimum(size as u32)?).add(1)?.narrow(0, ..size)?;
        let occurs = counts.greater(0)?;
        let starts = select(&occurs, counts.cumsum(Run::along(0).exclusive())?, 0)?;
        let values = sorted.take(&starts, 0)?;
        let inverse = order.zeros_like()?.at(&order).set(group.minimum(size.saturating_sub(1) as u32)?)?;
        Ok(Unique {
            values: filling.map_or(Ok(values.clone()), |filling| select(occurs, values, filling))?,
            index: order.take(&starts, 0)?,
            inverse: inverse.reshape(self.shape())?,
            counts,
        })
    }
}

/// `a < b` in the order of a sort, where NaNs come last.
fn sorts_before(a: &Array, b: &Array) -> Result<Array> {
    let less = a.less(b)?;
    Ok(if b.dtype().is_inexact() { less | (b.isnan()? & !a.isnan()?) } else { less })
}
