//! NumPy's subscripts, and what they select.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::selection::{Picker, Selection};
use super::slice::Window;
use crate::{Array, DType, Error, Result, Shape, Span};

/// One entry of a [`Subscript`]. Integers, ranges and arrays convert to it.
#[derive(Clone, Debug)]
pub enum Index {
    /// One place, counted from the end if negative. The axis is dropped.
    At(isize),
    /// Part of the axis.
    Span(Span),
    /// The places that an integer array names; several such arrays broadcast. A bool array stands for the places of
    /// its true entries, along as many axes as it has.
    Array(Array),
    /// A new axis of length 1.
    NewAxis,
    /// As many whole axes as the other entries leave.
    Ellipsis,
}

/// What NumPy has between square brackets: one [`Index`], a tuple of them, or a list.
#[derive(Clone, Debug)]
pub struct Subscript(pub Vec<Index>);

macro_rules! indices_from {
    ($($Type:ty),* => |$value:ident| $index:expr) => {$(
        impl From<$Type> for Index {
            fn from($value: $Type) -> Index {
                $index
            }
        }
    )*};
}

indices_from!(isize => |at| Index::At(at));
indices_from!(i32, usize => |at| Index::At(at.try_into().unwrap_or(isize::MAX)));
indices_from!(Array => |array| Index::Array(array));
indices_from!(&Array => |array| Index::Array(array.clone()));
indices_from!(Span => |span| Index::Span(span));
indices_from!(RangeFull, Range<i32>, RangeFrom<i32>, RangeTo<i32> => |range| Index::Span(range.into()));
indices_from!(Range<isize>, RangeFrom<isize>, RangeTo<isize> => |range| Index::Span(range.into()));
indices_from!(Range<usize>, RangeFrom<usize>, RangeTo<usize> => |range| Index::Span(range.into()));

impl<T: Into<Index>> From<T> for Subscript {
    fn from(index: T) -> Subscript {
        Subscript(vec![index.into()])
    }
}

impl From<Vec<Index>> for Subscript {
    fn from(indices: Vec<Index>) -> Subscript {
        Subscript(indices)
    }
}

macro_rules! subscripts_from_tuples {
    ($(($($Entry:ident $place:tt),*))*) => {$(
        impl<$($Entry: Into<Index>),*> From<($($Entry,)*)> for Subscript {
            fn from(entries: ($($Entry,)*)) -> Subscript {
                Subscript(vec![$(entries.$place.into()),*])
            }
        }
    )*};
}

subscripts_from_tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
subscripts_from_tuples!((A 0, B 1, C 2, D 3, E 4, F 5));

impl Index {
    pub(super) fn as_mask(&self) -> Option<&Array> {
        match self {
            Index::Array(array) if array.dtype() == DType::Bool => Some(array),
            _ => None,
        }
    }

    fn axes_named(&self) -> usize {
        self.as_mask().map_or(usize::from(!matches!(self, Index::NewAxis | Index::Ellipsis)), Array::ndim)
    }
}

/// The entries of a subscript that have been read so far.
struct Parser<'a> {
    table: &'a [usize],
    /// How many axes an ellipsis stands for.
    unnamed: usize,
    spans: Vec<Span>,
    pickers: Vec<Picker>,
    /// The length of each axis of the result that is not an index array's, and the table's axis that it runs along.
    others: Vec<(usize, Option<usize>)>,
    /// How many of those come before the first index array.
    before_arrays: Option<usize>,
}

impl Subscript {
    /// What it selects of an array of shape `table`, and the index arrays as they were given.
    pub(super) fn select(&self, table: &Shape) -> Result<(Selection, Vec<Picker>)> {
        let named: usize = self.0.iter().map(Index::axes_named).sum();
        let ellipses = self.0.iter().filter(|index| matches!(index, Index::Ellipsis)).count();
        if named > table.len() {
            return Err(Error::invalid("index", format!("too many indices, {named}, for shape {table}")));
        } else if ellipses > 1 {
            return Err(Error::invalid("index", "a subscript may have only one ellipsis"));
        }
        let (spans, pickers, others) = Default::default();
        let mut parser =
            Parser { table, unnamed: table.len() - named, spans, pickers, others, before_arrays: None };
        for index in self.0.iter().chain((ellipses == 0).then_some(&Index::Ellipsis)) {
            parser.push(index)?;
        }
        // NumPy leaves the arrays' axes in place if all arrays and integers stand together, else puts them first.
        let picks = |index: &&Index| matches!(index, Index::At(_) | Index::Array(_));
        let together = !self.0.iter().skip_while(|i| !picks(i)).skip_while(picks).any(|i| picks(&i));
        let place = parser.before_arrays.filter(|_| together).unwrap_or(0);
        let window = Window::new(table, &parser.spans)?;
        Ok((Selection::new("index", window, &parser.pickers, &parser.others, place)?, parser.pickers))
    }
}

impl Parser<'_> {
    fn push(&mut self, index: &Index) -> Result<()> {
        let axis = self.spans.len();
        if let Some(mask) = index.as_mask() {
            check_mask(mask, self.table, axis)?;
            return mask.nonzero()?.into_iter().try_for_each(|places| self.push(&Index::Array(places)));
        }
        match index {
            &Index::At(at) => {
                let (length, index) = (self.table[axis], at as i128);
                let at = if at < 0 { length.checked_add_signed(at) } else { Some(at as usize) };
                let at =
                    at.filter(|&at| at < length).ok_or(Error::Index { index, axis, length, window: 1 })?;
                self.spans.push((at..at + 1).into());
            }
            &Index::Span(span) => {
                self.others.push((span.count(self.table[axis])?, Some(axis)));
                self.spans.push(span);
            }
            Index::Array(indices) => {
                self.before_arrays.get_or_insert(self.others.len());
                self.pickers.push(Picker { indices: indices.clone(), axis, window: 1 });
                self.spans.push(Span::ALL);
            }
            Index::NewAxis => self.others.push((1, None)),
            Index::Ellipsis => (0..self.unnamed).try_for_each(|_| self.push(&Index::Span(Span::ALL)))?,
        }
        Ok(())
    }
}

/// Checks that `mask` has the shape of the table's axes from `first` on.
pub(super) fn check_mask(mask: &Array, table: &[usize], first: usize) -> Result<()> {
    if mask.ndim() > 0 && table[first..].starts_with(mask.shape()) {
        return Ok(());
    }
    let (mask, table) = (&mask.spec().shape, Shape::from(table));
    Err(Error::invalid(
        "index",
        format!("a mask of shape {mask} does not fit shape {table} from axis {first} on"),
    ))
}
