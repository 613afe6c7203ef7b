//! Regular parts of an array, without copying.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use smallvec::SmallVec;
use wootz_kernel::Layout;

use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Error, Result, Shape};

/// Part of an axis, as a Python slice: negative bounds count from the end, and all are clamped.
///
/// Rust's ranges convert to it: `..`, `2..`, `..-1`, `start..end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// The first index; by default, the end that `step` leads away from.
    pub start: Option<isize>,
    /// The index to stop before; by default, the axis runs out.
    pub stop: Option<isize>,
    /// The distance between indices, which is not zero.
    pub step: isize,
}

impl Span {
    /// A whole axis.
    pub const ALL: Span = Span { start: None, stop: None, step: 1 };

    /// The same bounds with another step.
    pub fn step_by(self, step: isize) -> Span {
        Span { step, ..self }
    }

    /// How many places of an axis of `length` it selects.
    pub(super) fn count(self, length: usize) -> Result<usize> {
        Ok(self.cut(length)?.count)
    }

    fn cut(self, length: usize) -> Result<Cut> {
        let (length, step) = (length as isize, self.step);
        if step == 0 {
            return Err(Error::invalid("slice", "the step cannot be zero"));
        }
        let (first, last) = if step > 0 { (0, length) } else { (length - 1, -1) };
        let clamped = |bound: isize| {
            (if bound < 0 { bound + length } else { bound }).clamp(first.min(last), first.max(last))
        };
        let (start, stop) = (self.start.map_or(first, clamped), self.stop.map_or(last, clamped));
        let count = (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs());
        // A step that is never taken may be huge, and would overflow a stride.
        Ok(Cut {
            start: if count > 0 { start as usize } else { 0 },
            step: if count > 1 { step } else { 1 },
            count,
        })
    }
}

impl From<RangeFull> for Span {
    fn from(_: RangeFull) -> Span {
        Span::ALL
    }
}

macro_rules! spans_from_ranges {
    ($($Int:ty),*) => {$(
        impl From<Range<$Int>> for Span {
            fn from(range: Range<$Int>) -> Span {
                Span { start: bound(range.start), stop: bound(range.end), step: 1 }
            }
        }

        impl From<RangeFrom<$Int>> for Span {
            fn from(range: RangeFrom<$Int>) -> Span {
                Span { start: bound(range.start), ..Span::ALL }
            }
        }

        impl From<RangeTo<$Int>> for Span {
            fn from(range: RangeTo<$Int>) -> Span {
                Span { stop: bound(range.end), ..Span::ALL }
            }
        }
    )*};
}

spans_from_ranges!(i32, isize, usize);

fn bound(index: impl TryInto<isize>) -> Option<isize> {
    Some(index.try_into().unwrap_or(isize::MAX))
}

/// A span with its bounds worked out.
#[derive(Clone, Copy, PartialEq, Hash)]
struct Cut {
    start: usize,
    step: isize,
    count: usize,
}

/// One cut for each axis of an array.
#[derive(Clone, Hash)]
pub(super) struct Window(SmallVec<[Cut; 4]>);

impl Window {
    /// `spans` of the first axes, and all of the others.
    pub(super) fn new(shape: &[usize], spans: &[Span]) -> Result<Window> {
        if spans.len() > shape.len() {
            let reason = format!("got {} spans for shape {}", spans.len(), Shape::from(shape));
            return Err(Error::invalid("slice", reason));
        }
        let spans = spans.iter().copied().chain(std::iter::repeat(Span::ALL));
        spans.zip(shape).map(|(span, &length)| span.cut(length)).collect::<Result<_>>().map(Window)
    }

    /// `span` of one axis, and all of the others.
    pub(super) fn along(shape: &[usize], axis: usize, span: Span) -> Result<Window> {
        let mut window = Window::new(shape, &[])?;
        window.0[axis] = span.cut(shape[axis])?;
        Ok(window)
    }

    pub(super) fn shape(&self) -> Shape {
        self.0.iter().map(|cut| cut.count).collect()
    }

    /// Keeps only the first `count` places along `axis`.
    pub(super) fn shorten(&mut self, axis: usize, count: usize) {
        self.0[axis].count = count;
    }

    /// Whether it is the whole of an array, in order.
    pub(super) fn is_all_of(&self, shape: &[usize]) -> bool {
        self.0.iter().zip(shape).all(|(cut, &count)| *cut == Cut { start: 0, step: 1, count })
    }

    /// The same window in each of `size` examples.
    pub(super) fn batched(&self, size: usize) -> Window {
        Window([Cut { start: 0, step: 1, count: size }].into_iter().chain(self.0.iter().copied()).collect())
    }

    pub(super) fn of(&self, whole: &Layout) -> Layout {
        let mut part = Layout { shape: self.shape(), ..whole.clone() };
        for (cut, stride) in self.0.iter().zip(&mut part.strides) {
            part.offset = part.offset.wrapping_add_signed(cut.start as isize * *stride);
            *stride *= cut.step;
        }
        part
    }
}

impl Array {
    /// `spans` of the first axes, and all of the others.
    pub fn slice(&self, spans: &[Span]) -> Result<Array> {
        self.window(Window::new(self.shape(), spans)?)
    }

    /// `span` of one axis, and all of the others.
    ///
    /// ```
    /// # use wootz::*;
    /// let x = arange(0, 6, 1, DType::I32)?.reshape(&[2, 3])?;
    /// assert_eq!(x.narrow(-1, 1..)?.to_vec::<i32>()?, [1, 2, 4, 5]);
    /// assert_eq!(x.narrow(0, Span::ALL.step_by(-1))?.to_vec::<i32>()?, [3, 4, 5, 0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn narrow(&self, axis: isize, span: impl Into<Span>) -> Result<Array> {
        self.window(Window::along(self.shape(), self.axis("narrow", axis)?, span.into())?)
    }

    pub(super) fn window(&self, window: Window) -> Result<Array> {
        if window.is_all_of(self.shape()) {
            Ok(self.clone())
        } else {
            Array::apply(Slice(window), [self.clone()])
        }
    }

    /// If this is a slice of an array of `shape` that only takes some neighbours along one axis: which.
    pub(crate) fn run_within(&self, shape: &[usize]) -> Option<(usize, Range<usize>)> {
        let cuts = self.primitive::<Slice>()?.0.0.iter().enumerate();
        let mut partial = cuts.filter(|&(axis, cut)| *cut != Cut { start: 0, step: 1, count: shape[axis] });
        let (axis, &Cut { start, step, count }) = partial.next()?;
        (step == 1 && count > 0 && partial.next().is_none()).then_some((axis, start..start + count))
    }
}

#[derive(Hash)]
struct Slice(Window);

impl Primitive for Slice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(self.0.shape(), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| tangent.window(self.0.clone()))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        call.inputs[0].zeros_like()?.update_window(self.0.clone(), &cotangent.into()).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        inputs[0].window(self.0.batched(size))
    }
}

impl ViewRule for Slice {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        Some(self.0.of(input))
    }
}
