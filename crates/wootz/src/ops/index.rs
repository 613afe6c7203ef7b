//! Reading and updating through subscripts.

use wootz_kernel::{Bounds, ScatterOp};

use super::broadcast::with_rank;
use super::selection::Selection;
use super::subscript::check_mask;
use crate::{Array, DType, Operand, Result, Run, Subscript, select, zeros};

impl Array {
    /// `self[subscript]`, as NumPy reads it.
    ///
    /// An index array's entry that is out of range is an [`Error::Index`](crate::Error::Index) when the result, or
    /// anything computed from it, is evaluated. A mask is evaluated at once, since the result's shape depends on it.
    ///
    /// ```
    /// # use wootz::{*, Index::NewAxis};
    /// let x = arange(0, 6, 1, DType::I32)?.reshape(&[2, 3])?;
    /// let columns = Array::from_slice(&[2, 0], &[2])?;
    /// assert_eq!(x.index((-1, NewAxis, 1..))?.shape(), [1, 2]);
    /// assert_eq!(x.index((.., &columns))?.to_vec::<i32>()?, [2, 0, 5, 3]);
    /// assert_eq!(x.index(x.greater(3)?)?.to_vec::<i32>()?, [4, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn index(&self, subscript: impl Into<Subscript>) -> Result<Array> {
        subscript.into().select(&self.spec().shape)?.0.read(self)
    }

    /// The elements that [`index`](Self::index) would read, to be updated in a new array.
    ///
    /// ```
    /// # use wootz::*;
    /// let labels = Array::from_slice(&[2, 0, 2], &[3])?;
    /// let counts = zeros(&[4], DType::I32)?.at(&labels).add(1)?;
    /// assert_eq!(counts.to_vec::<i32>()?, [1, 0, 2, 0]);
    /// assert_eq!(counts.at(counts.equal(0)?).set(-1)?.at(..2).multiply(10)?.to_vec::<i32>()?, [10, -10, 2, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn at(&self, subscript: impl Into<Subscript>) -> At<'_> {
        At { array: self, subscript: subscript.into() }
    }

    /// For each axis, the places of the entries that are not zero, in row-major order. It evaluates this array.
    pub fn nonzero(&self) -> Result<Vec<Array>> {
        let is_zero = self.flatten(0, -1)?.equal(false)?;
        let count = is_zero.size() - is_zero.sum(..)?.item::<i32>()? as usize;
        let mut rest = is_zero.argsort(0)?.narrow(0, ..count)?;
        let mut places = Vec::new();
        for &length in self.shape().iter().skip(1).rev() {
            places.insert(0, rest.remainder(length.max(1) as u32)?);
            rest = rest.floor_divide(length.max(1) as u32)?;
        }
        places.insert(0, rest);
        Ok(places)
    }
}

/// Some elements of an array. Each method returns the array with those updated, as by [`Array::scatter`].
///
/// Values are cast to the array's dtype, and broadcast to the selection. Every duplicate index counts.
#[must_use = "nothing is updated until one of its methods is called"]
pub struct At<'a> {
    array: &'a Array,
    subscript: Subscript,
}

impl At<'_> {
    /// Replaces them. Of duplicates, the last wins.
    ///
    /// Indices that are in the host's memory are checked at once, so that `x = x.at(i).set(v)?` keeps `x` if they are
    /// bad. A mask that is the whole subscript is not evaluated: `values` either broadcasts to the axes after the
    /// mask's, or has one more axis, with a row for each true entry. Surplus rows are ignored.
    pub fn set(self, values: impl Into<Operand>) -> Result<Array> {
        if let [index] = &self.subscript.0[..]
            && let Some(mask) = index.as_mask()
        {
            return set_masked(self.array, mask, values.into());
        }
        self.update(ScatterOp::Set, values.into())
    }

    /// Adds to them.
    #[allow(clippy::should_implement_trait, reason = "it is one of a family, and can fail")]
    pub fn add(self, values: impl Into<Operand>) -> Result<Array> {
        self.update(ScatterOp::Sum, values.into())
    }

    /// Subtracts from them.
    pub fn subtract(self, values: impl Into<Operand>) -> Result<Array> {
        let values: Operand = values.into();
        // Bool has no negation, but the numbers that are taken from it do.
        let dtype = if self.array.dtype() == DType::Bool { values.dtype() } else { self.array.dtype() };
        self.add(values.to_array(dtype)?.negative()?)
    }

    /// Multiplies them.
    pub fn multiply(self, values: impl Into<Operand>) -> Result<Array> {
        self.update(ScatterOp::Prod, values.into())
    }

    /// Divides them. The quotient of integers is rounded toward zero, but a divisor keeps its fraction.
    pub fn divide(self, values: impl Into<Operand>) -> Result<Array> {
        let (selection, _) = self.subscript.select(&self.array.spec().shape)?;
        selection.divide(self.array, values.into().without_surplus_axes(selection.shape().len())?)
    }

    /// Keeps the greater of each and its values, or NaN if there is one.
    pub fn maximum(self, values: impl Into<Operand>) -> Result<Array> {
        self.update(ScatterOp::Max, values.into())
    }

    /// Keeps the lesser of each and its values, or NaN if there is one.
    pub fn minimum(self, values: impl Into<Operand>) -> Result<Array> {
        self.update(ScatterOp::Min, values.into())
    }

    pub(super) fn update(&self, op: ScatterOp, values: Operand) -> Result<Array> {
        let (selection, pickers) = self.subscript.select(&self.array.spec().shape)?;
        if op == ScatterOp::Set {
            pickers.iter().try_for_each(|picker| picker.check_if_known(self.array.shape()))?;
        }
        selection.update(op, self.array, values.without_surplus_axes(selection.shape().len())?)
    }
}

fn set_masked(array: &Array, mask: &Array, values: Operand) -> Result<Array> {
    if mask.ndim() > 0 {
        check_mask(mask, array.shape(), 0)?;
    }
    let (op, dtype, row) = ("index", array.dtype(), &array.shape()[mask.ndim()..]);
    let values = values.without_surplus_axes(row.len() + 1)?;
    let values = match values.shape() {
        [count, rest @ ..] if rest.len() == row.len() => {
            // False entries read row 0, so there has to be one.
            let shape = crate::Shape::from([*count.max(&1)]).followed_by(row);
            let rows = if *count == 0 { zeros(&shape, dtype)? } else { values.spread(op, &shape, dtype)? };
            let earlier = mask.flatten(0, -1)?.cumsum(Run::along(0).exclusive())?.reshape(mask.shape())?;
            let places = select(mask, earlier + i32::from(*count == 0), 0)?;
            let selection = Selection::entries(op, &shape, &places, 0)?;
            selection.with_bounds(|bounds| bounds.axis = Bounds::MASKED_VALUES).read(&rows)?
        }
        _ => values.spread(op, row, dtype)?,
    };
    select(mask.reshape(&mask.spec().shape.followed_by(&with_rank(&[], row.len())))?, values, array)
}
