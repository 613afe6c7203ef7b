//! Max and average pooling: reductions over sliding windows.

use super::axes::named;
use super::per_axis::{PerAxis, setters};
use crate::{Array, Axes, DType, Error, Result, Scalar, Span, full, select};

/// The settings of [`Array::max_pool`] and [`Array::avg_pool`].
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    window: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
}

impl Pool {
    /// Windows of this size, side by side and with no padding.
    pub fn new(window: impl Into<PerAxis>) -> Pool {
        let window = window.into();
        Pool { stride: window.clone(), window, padding: 0.into() }
    }

    setters! {
        /// The distance between neighbouring windows.
        stride,
        /// How far the windows reach past each end of the input.
        padding,
    }

    fn sweeps(&self, op: &'static str, x: &Array) -> Result<Sweeps> {
        let rank = x.ndim().saturating_sub(2);
        if rank == 0 {
            let reason =
                format!("needs an input (batch, .., channels) with a spatial axis, not {}", x.spec().shape);
            return Err(Error::invalid(op, reason));
        }
        let window = self.window.resolve(op, "the window", rank, 1)?;
        let stride = self.stride.resolve(op, "stride", rank, 1)?;
        let padding = self.padding.resolve(op, "padding", rank, 0)?;
        let sweep = |axis: usize| {
            let [size, stride, padding] = [&window, &stride, &padding].map(|setting| setting[axis] as usize);
            let padded = x.shape()[axis + 1].saturating_add(2 * padding);
            if size > padded {
                let sizes = format!("the window spans {size}, the input only {padded} with its padding");
                return Err(Error::invalid(
                    op,
                    format!("along spatial axis {axis} {sizes}; channels go last"),
                ));
            }
            Ok(Sweep { size, stride, padding })
        };
        (0..rank).map(sweep).collect::<Result<_>>().map(Sweeps)
    }
}

/// How windows move along one axis.
#[derive(Clone, Copy)]
struct Sweep {
    size: usize,
    stride: usize,
    padding: usize,
}

/// The places of an axis that are a stride apart. All lie alike within their windows.
struct Phase {
    places: Span,
    /// For each window that a place lies in, those windows of all the places, counted from [`Sweep::margin`] before
    /// the first.
    windows: Vec<Span>,
}

impl Sweep {
    /// How many windows before the first, and after the last, a place of the input may seem to lie in.
    fn margin(self) -> usize {
        self.size.div_ceil(self.stride)
    }

    /// Those that lie in some window, so at most one for each tap.
    fn phases(self, length: usize) -> Vec<Phase> {
        let phase = |first: usize| {
            let (count, padded) = ((length - first).div_ceil(self.stride), first + self.padding);
            let taps = (padded % self.stride..self.size).step_by(self.stride);
            let starts = taps.map(|tap| (padded + self.margin() * self.stride - tap) / self.stride);
            Phase {
                places: Span::from(first..).step_by(self.stride as isize),
                windows: starts.map(|start| Span::from(start..start + count)).collect(),
            }
        };
        let first_under = |tap: usize| (tap + self.stride - self.padding % self.stride) % self.stride;
        (0..self.size.min(self.stride)).map(first_under).filter(|&first| first < length).map(phase).collect()
    }
}

/// One for each spatial axis.
struct Sweeps(Vec<Sweep>);

impl Sweeps {
    /// `x` with `border` before and after each spatial axis.
    fn padded(&self, x: &Array, width: fn(Sweep) -> usize, border: f64) -> Result<Array> {
        let widths = [0].into_iter().chain(self.0.iter().copied().map(width)).chain([0]);
        let widths: Vec<_> = widths.map(|width| (width, width)).collect();
        x.pad(&widths, full(&[], Scalar::Float(border), x.dtype())?)
    }

    /// The windows of `x` with `border` around it.
    fn windows(&self, x: &Array, border: f64) -> Result<Array> {
        let padded = self.padded(x, |sweep| sweep.padding, border)?;
        let mut sweeps = self.0.iter().enumerate().rev();
        sweeps.try_fold(padded, |x, (axis, sweep)| x.windows(axis as isize + 1, sweep.size, sweep.stride))
    }

    /// The axes of [`windows`](Self::windows) that run within a window.
    fn taps(&self) -> Axes {
        named((1..=self.0.len()).map(|axis| 2 * axis))
    }

    /// Whether [`max_gradient`](Self::max_gradient) pays. It has a term for each tap, and what it saves is the
    /// memory of overlapping windows.
    fn overlap_and_are_small(&self) -> bool {
        const MOST_TAPS: usize = 32;
        self.0.iter().any(|sweep| sweep.stride < sweep.size)
            && self.0.iter().fold(1, |taps: usize, sweep| taps.saturating_mul(sweep.size)) <= MOST_TAPS
    }

    /// Each element collects its shares from the few windows that it lies in, one kernel for each phase. The
    /// reduction's own rule would store every window whole, and then add them up.
    fn max_gradient(&self, x: &Array, y: &Array, dy: &Array) -> Result<Array> {
        let wins = |x: &Array, y: &Array| Ok::<_, Error>(x.equal(y)? | x.isnan()?);
        let ties =
            wins(&self.windows(x, f64::NEG_INFINITY)?, &y.expand_dims(self.taps())?)?.sum(self.taps())?;
        let share = dy.widened()?.div(ties)?.astype(dy.dtype())?;
        let (y, share) = (self.padded(y, Sweep::margin, 0.0)?, self.padded(&share, Sweep::margin, 0.0)?);

        let phases: Vec<_> =
            self.0.iter().zip(&x.shape()[1..]).map(|(s, &length)| s.phases(length)).collect();
        let mut dx = x.zeros_like()?;
        for phase in combinations(phases.iter().map(Vec::as_slice)) {
            let places = after_batch(phase.iter().map(|phase| &phase.places));
            let (elements, mut total) = (x.slice(&places)?, None);
            for windows in combinations(phase.iter().map(|phase| &phase.windows[..])) {
                let windows = after_batch(windows);
                let term = select(wins(&elements, &y.slice(&windows)?)?, share.slice(&windows)?, 0)?;
                let term = term.astype(x.dtype().widened())?;
                total = Some(total.map_or_else(|| term.clone(), |total: Array| total + &term));
            }
            if let Some(total) = total {
                dx = dx.slice_update(&places, total)?;
            }
        }
        Ok(dx)
    }
}

/// Every way to pick one item from each list.
fn combinations<'a, T>(lists: impl Iterator<Item = &'a [T]>) -> Vec<Vec<&'a T>> {
    lists.fold(vec![Vec::new()], |picks, list| {
        picks.iter().flat_map(|pick| list.iter().map(move |item| [&pick[..], &[item]].concat())).collect()
    })
}

fn after_batch<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Vec<Span> {
    [Span::ALL].into_iter().chain(spans.into_iter().copied()).collect()
}

impl Array {
    /// The greatest element in each window of `[batch, ..spatial, channels]`. Padding never wins.
    ///
    /// ```
    /// # use wootz::*;
    /// let image = arange(0, 16, 1, DType::F32)?.reshape(&[1, 4, 4, 1])?;
    /// assert_eq!(image.max_pool(&Pool::new(2))?.to_vec::<f32>()?, [5.0, 7.0, 13.0, 15.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool(&self, pool: &Pool) -> Result<Array> {
        let least = if self.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        let sweeps = pool.sweeps("max_pool", self)?;
        let y = sweeps.windows(self, least)?.max(sweeps.taps())?;
        if !sweeps.overlap_and_are_small() {
            return Ok(y);
        }
        y.with_gradient([self.clone()], move |call, dy| {
            Ok(vec![sweeps.max_gradient(&call.inputs[0], call.output, dy)?])
        })
    }

    /// The mean of each window of `[batch, ..spatial, channels]`. Padding counts, as zeros.
    pub fn avg_pool(&self, pool: &Pool) -> Result<Array> {
        let sweeps = pool.sweeps("avg_pool", self)?;
        sweeps.windows(self, 0.0)?.mean(sweeps.taps())
    }
}
