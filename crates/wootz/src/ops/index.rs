//! NumPy's subscripts, composed of slices, reshapes and row gathers.

use super::axes::AxisList;
use super::transpose::moved;
use crate::{Array, Error, Operand, Result, Shape, Span};

/// One entry of a subscript.
#[derive(Clone, Debug)]
pub enum Index {
    /// One place, counted from the end if negative. The axis is dropped.
    At(isize),
    /// Part of the axis.
    Span(Span),
    /// The places that an integer array names. Several such arrays broadcast.
    Array(Array),
    /// A new axis of length 1.
    NewAxis,
    /// As many whole axes as the other entries leave.
    Ellipsis,
}

/// A subscript in two stages: a slice with a new shape, then index arrays on some axes of that.
#[derive(Default)]
struct Selection {
    spans: Vec<Span>,
    /// Of the slice, without the axes of `At` and with the new ones.
    shape: Shape,
    arrays: Vec<Array>,
    array_axes: AxisList,
    /// Where the arrays' own axes stand in the result.
    place: usize,
}

impl Selection {
    fn new(array: &Array, subscript: &[Index]) -> Result<Selection> {
        let named =
            subscript.iter().filter(|index| !matches!(index, Index::NewAxis | Index::Ellipsis)).count();
        let ellipses = subscript.iter().filter(|index| matches!(index, Index::Ellipsis)).count();
        if named > array.ndim() {
            return Err(Error::invalid(
                "index",
                format!("too many indices, {named}, for shape {}", array.spec().shape),
            ));
        }
        if ellipses > 1 {
            return Err(Error::invalid("index", "a subscript may have only one ellipsis"));
        }
        let mut selection = Selection::default();
        for index in subscript.iter().chain((ellipses == 0).then_some(&Index::Ellipsis)) {
            selection.push(index, array.shape(), array.ndim() - named)?;
        }
        // NumPy leaves the arrays' axes in place if all arrays and integers stand together, else puts them first.
        let picks = |index: &&Index| matches!(index, Index::At(_) | Index::Array(_));
        let together = !subscript.iter().skip_while(|i| !picks(i)).skip_while(picks).any(|i| picks(&i));
        selection.place = selection.array_axes.first().copied().filter(|_| together).unwrap_or(0);
        Ok(selection)
    }

    fn push(&mut self, index: &Index, lengths: &[usize], unnamed: usize) -> Result<()> {
        let length = || lengths[self.spans.len()];
        match index {
            &Index::At(at) => {
                let (length, index) = (length(), at as i128);
                let at = if at < 0 { length.checked_add_signed(at) } else { Some(at as usize) };
                let at = at.filter(|&at| at < length).ok_or(Error::Index { index, length })?;
                self.spans.push((at..at + 1).into());
            }
            &Index::Span(span) => {
                self.shape.push(span.count(length())?);
                self.spans.push(span);
            }
            Index::Array(array) => {
                self.arrays.push(array.clone());
                self.array_axes.push(self.shape.len());
                self.push(&Index::Span(Span::ALL), lengths, unnamed)?;
            }
            Index::NewAxis => self.shape.push(1),
            Index::Ellipsis => {
                (0..unnamed).try_for_each(|_| self.push(&Index::Span(Span::ALL), lengths, 0))?
            }
        }
        Ok(())
    }

    /// The order of axes that puts the indexed ones first.
    fn table_order(&self) -> AxisList {
        moved(self.shape.len(), &self.array_axes, 0)
    }

    /// The order of axes that takes gathered rows to the result.
    fn result_order(&self, rows: &Array) -> AxisList {
        let index_rank = rows.ndim() + self.arrays.len() - self.shape.len();
        moved(rows.ndim(), &(0..index_rank).collect::<AxisList>(), self.place)
    }
}

impl Array {
    /// `self[subscript]`, as NumPy reads it.
    ///
    /// ```
    /// # use wootz::*;
    /// let x = arange(0, 6, 1, DType::I32)?.reshape(&[2, 3])?;
    /// let picked = x.index(&[Index::At(-1), Index::NewAxis, Index::Span((1..).into())])?;
    /// assert_eq!((picked.shape(), picked.to_vec::<i32>()?), (&[1, 2][..], vec![4, 5]));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn index(&self, subscript: &[Index]) -> Result<Array> {
        let selection = Selection::new(self, subscript)?;
        let part = self.slice(&selection.spans)?.reshape(&selection.shape)?;
        if selection.arrays.is_empty() {
            return Ok(part);
        }
        let rows = part.permuted(selection.table_order())?.take_rows(&selection.arrays)?;
        rows.permuted(selection.result_order(&rows))
    }

    /// This array with `value` in place of `self[subscript]`, which may not have index arrays.
    pub fn index_set(&self, subscript: &[Index], value: impl Into<Operand>) -> Result<Array> {
        let selection = Selection::new(self, subscript)?;
        if !selection.arrays.is_empty() {
            return Err(Error::invalid(
                "index_set",
                "assignment takes integers and slices, but no index arrays",
            ));
        }
        let value = fitted("index_set", value.into(), &selection.shape, self)?;
        self.slice_update(&selection.spans, value.reshape(self.slice(&selection.spans)?.shape())?)
    }

    /// This array with `value` added to `self[subscript]`. Every duplicate index counts.
    pub fn index_add(&self, subscript: &[Index], value: impl Into<Operand>) -> Result<Array> {
        let selection = Selection::new(self, subscript)?;
        let slice = self.slice(&selection.spans)?;
        let (part, order) = (slice.reshape(&selection.shape)?, selection.table_order());
        let sum = if selection.arrays.is_empty() {
            part.add(fitted("index_add", value.into(), part.shape(), self)?)?
        } else {
            let table = part.permuted(order.clone())?;
            let rows = table.take_rows(&selection.arrays)?; // for its shape alone
            let result_order = selection.result_order(&rows);
            let value =
                fitted("index_add", value.into(), rows.permuted(result_order.clone())?.shape(), self)?;
            table.add_rows(&selection.arrays, value.unpermuted(&result_order)?)?.unpermuted(&order)?
        };
        self.slice_update(&selection.spans, sum.reshape(slice.shape())?)
    }
}

/// `value` in the dtype of `target`, broadcast to `shape` once surplus leading axes of length 1 are dropped.
fn fitted(op: &'static str, value: Operand, shape: &[usize], target: &Array) -> Result<Array> {
    let (surplus, rest) = value.shape().split_at(value.shape().len().saturating_sub(shape.len()));
    match &value {
        Operand::Array(array) if surplus.iter().all(|&length| length == 1) => array.reshape(rest)?.into(),
        _ => value.clone(),
    }
    .spread(op, shape, target.dtype())
}
