//! Running totals.

use wootz_kernel::{self as kernel, Kernel, ScanOp};

use super::binary::logaddexp_share;
use super::operand::inexact;
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Result, Scalar, c64, full};

/// How a running total goes. An axis converts to the forward, inclusive run along it.
///
/// ```
/// # use wootz::*;
/// let x = Array::from_slice(&[1, 2, 3], &[3])?;
/// assert_eq!(x.cumsum(0)?.to_vec::<i32>()?, [1, 3, 6]);
/// assert_eq!(x.cumsum(Run::along(0).reversed().exclusive())?.to_vec::<i32>()?, [5, 3, 0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Hash)]
pub struct Run {
    /// The axis to run along.
    pub axis: isize,
    /// Whether to run from the last element to the first.
    pub reverse: bool,
    /// Whether a total includes its own element.
    pub inclusive: bool,
}

impl Run {
    /// Forward along `axis`, each total including its own element.
    pub fn along(axis: isize) -> Run {
        Run { axis, reverse: false, inclusive: true }
    }

    /// The same run in the other direction.
    pub fn reversed(self) -> Run {
        Run { reverse: !self.reverse, ..self }
    }

    /// The same run, each total stopping short of its own element.
    pub fn exclusive(self) -> Run {
        Run { inclusive: false, ..self }
    }

    /// Each element moved `distance` places on, with zeros behind.
    fn shift(self, x: &Array, distance: usize) -> Result<Array> {
        self.shift_filling(x, distance, 0.into())
    }

    fn shift_filling(self, x: &Array, distance: usize, behind: Scalar) -> Result<Array> {
        let kept = x.dim(self.axis)?.saturating_sub(distance);
        let (from, to) = if self.reverse { (distance, 0) } else { (0, distance) };
        let moved = x.narrow(self.axis, from..from + kept)?;
        full(x.shape(), behind, x.dtype())?.narrow_update(self.axis, to..to + kept, moved)
    }

    /// A running total composed of elementwise ops, for those that the kernels lack.
    fn by_doubling(self, x: &Array, combine: Combine, of_nothing: c64) -> Result<Array> {
        let first = self.shift_filling(x, usize::from(!self.inclusive), of_nothing.into())?;
        doublings(x.dim(self.axis)?).try_fold(first, |totals, reach| {
            combine(&totals, self.shift_filling(&totals, reach, of_nothing.into())?)
        })
    }

    /// Solves `d[i] = carry[i] · d[i - 1] + term[i]` by doubling the reach of each element at every step.
    /// It divides by nothing, so zeros do no harm.
    fn recurrence(self, mut carry: Array, mut term: Array) -> Result<Array> {
        for reach in doublings(term.dim(self.axis)?) {
            term = &carry * self.shift(&term, reach)? + term;
            carry = self.shift(&carry, reach)? * carry;
        }
        Ok(term)
    }
}

type Combine = fn(&Array, Array) -> Result<Array>;

/// The powers of two below `length`.
fn doublings(length: usize) -> impl Iterator<Item = usize> {
    (0..).map(|doubling| 1 << doubling).take_while(move |&reach| reach < length)
}

impl From<isize> for Run {
    fn from(axis: isize) -> Run {
        Run::along(axis)
    }
}

impl Array {
    /// Running sums. Half types add in `float32`, and bool becomes `int32`.
    pub fn cumsum(&self, run: impl Into<Run>) -> Result<Array> {
        let dtype = if self.dtype() == DType::Bool { DType::I32 } else { self.dtype() };
        self.astype(dtype)?.scan("cumsum", ScanOp::Sum, run.into())
    }

    /// Running products.
    pub fn cumprod(&self, run: impl Into<Run>) -> Result<Array> {
        self.scan("cumprod", if self.dtype() == DType::Bool { ScanOp::Min } else { ScanOp::Prod }, run.into())
    }

    /// Running maxima.
    pub fn cummax(&self, run: impl Into<Run>) -> Result<Array> {
        self.scan("cummax", ScanOp::Max, run.into())
    }

    /// Running minima.
    pub fn cummin(&self, run: impl Into<Run>) -> Result<Array> {
        self.scan("cummin", ScanOp::Min, run.into())
    }

    /// `log(cumsum(exp(x)))`, without overflow.
    pub fn logcumsumexp(&self, run: impl Into<Run>) -> Result<Array> {
        self.astype(inexact(self.dtype()))?.scan("logcumsumexp", ScanOp::LogAddExp, run.into())
    }

    fn scan(&self, name: &'static str, op: ScanOp, run: Run) -> Result<Array> {
        let run = Run { axis: self.axis(name, run.axis)? as isize, ..run };
        let (combine, of_nothing): (Combine, _) = match (self.dtype(), op) {
            (DType::C64, ScanOp::Max) => (Array::maximum, c64::new(-f32::INFINITY, -f32::INFINITY)),
            (DType::C64, ScanOp::Min) => (Array::minimum, c64::new(f32::INFINITY, f32::INFINITY)),
            (DType::C64, ScanOp::LogAddExp) => (Array::logaddexp, c64::new(-f32::INFINITY, 0.0)),
            _ => return Array::apply(Scan { name, op, run }, [self.clone()]),
        };
        run.by_doubling(self, combine, of_nothing)
    }
}

/// Its axis is counted from the front.
#[derive(Clone, Copy, Hash)]
struct Scan {
    name: &'static str,
    op: ScanOp,
    run: Run,
}

impl Scan {
    /// An inclusive scan is `y[i] = f(y[i - 1], x[i])`. These are the two partial derivatives of `f`, which
    /// make the scan's derivative a linear recurrence. They are widened, as that rounds at every step.
    fn partials(&self, x: &Array) -> Result<(Array, Array)> {
        let x = x.widened()?;
        let before = x.scan(self.name, self.op, self.run.exclusive())?;
        let either = |x_wins: Array| Ok(((!&x_wins).astype(x.dtype())?, x_wins.astype(x.dtype())?));
        match self.op {
            ScanOp::Sum => Ok((x.ones_like()?, x.ones_like()?)),
            ScanOp::Prod => Ok((x, before)),
            ScanOp::Max => either(x.greater_equal(before)?),
            ScanOp::Min => either(x.less_equal(before)?),
            ScanOp::LogAddExp => Ok((logaddexp_share(&before, &x)?, logaddexp_share(&x, &before)?)),
        }
    }
}

impl Primitive for Scan {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| {
            if self.op == ScanOp::Sum {
                return tangent.cumsum(self.run);
            }
            let (by_total, by_element) = self.partials(&call.inputs[0])?;
            let inclusive = self.run.recurrence(by_total, by_element * tangent)?.astype(tangent.dtype())?;
            self.run.shift(&inclusive, usize::from(!self.run.inclusive))
        })
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        let back = self.run.reversed();
        if self.op == ScanOp::Sum {
            return cotangent.cumsum(back).map(Some);
        }
        let (by_total, by_element) = self.partials(&call.inputs[0])?;
        let of_inclusive = back.shift(cotangent, usize::from(!self.run.inclusive))?;
        let of_totals = back.recurrence(back.shift(&by_total.conj()?, 1)?, of_inclusive)?;
        (by_element.conj()? * of_totals).astype(cotangent.dtype()).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        inputs[0].scan(self.name, self.op, Run { axis: self.run.axis + 1, ..self.run })
    }
}

impl KernelRule for Scan {
    fn lower(&self, step: &mut StepBuilder) {
        let (Run { axis, reverse, inclusive }, input, output) = (self.run, step.view(0), step.output());
        step.push(Kernel::Scan(kernel::Scan {
            op: self.op,
            input,
            axis: axis as usize,
            reverse,
            inclusive,
            output,
        }));
    }
}
