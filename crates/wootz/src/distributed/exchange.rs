//! Sums, gathers and messages: the ops that move data between members.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use wootz_kernel::{self as kernel, Communicator, ExchangeOp, Kernel, Layout};

use super::Group;
use crate::eval::StepBuilder;
use crate::graph::{Absorbs, Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Error, Result, Shape, select, zeros};

impl Group {
    /// The sum of every member's `x`, in its dtype. Half types add in `float32`, and the sum of bools is their "or".
    pub fn all_sum(&self, x: &Array) -> Result<Array> {
        self.reduce(ExchangeOp::AllSum, x)
    }

    /// Every member's `x`, one after another along the first axis. Scalars make a vector, in a group of several.
    pub fn all_gather(&self, x: &Array) -> Result<Array> {
        let stacked = self.exchange(ExchangeOp::AllGather, x)?;
        match x.ndim() {
            _ if !self.is_launched() => Ok(stacked),
            0 if self.size() == 1 => stacked.squeeze(0),
            0 => Ok(stacked),
            _ => stacked.flatten(0, 1),
        }
    }

    /// This member's part of [`all_sum`](Self::all_sum), which is cut into equal parts along its first axis.
    pub fn sum_scatter(&self, x: &Array) -> Result<Array> {
        let members = self.size();
        match x.shape().first() {
            _ if !self.is_launched() => Ok(x.clone()),
            None if members == 1 => self.all_sum(x),
            Some(rows) if rows.is_multiple_of(members) => {
                self.reduce(ExchangeOp::SumScatter, &x.unflatten(0, &[members, rows / members])?)
            }
            _ => {
                let reason =
                    format!("the first axis of shape {} does not make {members} equal parts", x.spec().shape);
                Err(Error::invalid("sum_scatter", reason))
            }
        }
    }

    /// `x` itself, which goes to the member of rank `to` when the result is evaluated. That may wait for its `recv`.
    ///
    /// Derivatives travel too, so if one end is differentiated the other must be, through
    /// [`recv_like`](Self::recv_like).
    pub fn send(&self, x: &Array, to: usize) -> Result<Array> {
        self.exchange(ExchangeOp::Send(to), x)
    }

    /// The next array that the member of rank `from` sends. Differentiation treats it as a constant.
    pub fn recv(&self, shape: &[usize], dtype: DType, from: usize) -> Result<Array> {
        self.recv_like(&zeros(shape, dtype)?, from)
    }

    /// As [`recv`](Self::recv), with the shape and dtype of `x`.
    ///
    /// The gradient by `x` is zero, and evaluating it sends the result's gradient back to the sender.
    pub fn recv_like(&self, x: &Array, from: usize) -> Result<Array> {
        self.exchange(ExchangeOp::Recv(from), x)
    }

    /// The libraries lack some of the narrow types, and saturate others.
    pub(super) fn reduce(&self, op: ExchangeOp, x: &Array) -> Result<Array> {
        let carried = match x.dtype().widened() {
            _ if !self.is_launched() => x.dtype(),
            narrow if narrow.size() < 4 => DType::I32,
            wide => wide,
        };
        self.exchange(op, &x.astype(carried)?)?.astype(x.dtype())
    }

    fn exchange(&self, op: ExchangeOp, x: &Array) -> Result<Array> {
        let (rank, size) = (self.rank(), self.size());
        if let ExchangeOp::Send(peer) | ExchangeOp::Recv(peer) = op
            && (peer == rank || peer >= size)
        {
            let reason =
                format!("{peer} is not the rank of another member: this is rank {rank} in a group of {size}");
            return Err(Error::invalid(op.name(), reason));
        }
        let Some(members) = self.0.clone() else { return Ok(x.clone()) };
        // Every other op has its input written into its output, and works there.
        let input = if op == ExchangeOp::SumScatter { x.contiguous()? } else { x.clone() };
        Array::apply(Exchange { op, members }, [input])
    }
}

/// A gather adds a first axis, with an entry for each member, and a scatter takes one away.
struct Exchange {
    op: ExchangeOp,
    members: Arc<dyn Communicator>,
}

impl Hash for Exchange {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op, Arc::as_ptr(&self.members).addr()).hash(state);
    }
}

impl Exchange {
    fn group(&self) -> Group {
        Group(Some(self.members.clone()))
    }
}

/// `value`, which cannot be evaluated without `earlier`. A message and its derivatives share one line, so a member
/// that needs only the derivative must still take part in the message.
fn after(earlier: &Array, value: &Array) -> Result<Array> {
    select(true, value, earlier)
}

impl Primitive for Exchange {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let Spec { shape, dtype } = inputs[0].spec();
        let shape = match self.op {
            ExchangeOp::AllGather => Shape::from([self.members.size()]).followed_by(shape),
            ExchangeOp::SumScatter => shape[1..].into(),
            _ => shape.clone(),
        };
        Ok(Spec::new(shape, *dtype))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn communicates(&self) -> bool {
        true
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| match self.op {
            ExchangeOp::Send(_) | ExchangeOp::Recv(_) => {
                self.group().exchange(self.op, &after(call.output, tangent)?)
            }
            linear => self.group().exchange(linear, tangent),
        })
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        let (group, rank) = (self.group(), self.members.rank());
        match self.op {
            ExchangeOp::AllSum => group.sum_gradients(cotangent),
            ExchangeOp::AllGather => group.sum_gradients(cotangent)?.narrow(0, rank..rank + 1)?.squeeze(0),
            ExchangeOp::SumScatter => group.sum_gradients(&group.exchange(ExchangeOp::AllGather, cotangent)?),
            ExchangeOp::Send(to) => cotangent.add(group.recv_like(&after(call.output, cotangent)?, to)?),
            ExchangeOp::Recv(from) => {
                after(&group.send(&after(call.output, cotangent)?, from)?, &cotangent.zeros_like()?)
            }
            ExchangeOp::AllMax | ExchangeOp::AllMin => unreachable!("extrema are exchanged as integers"),
        }
        .map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        let exchange = |x: &Array| self.group().exchange(self.op, x);
        match self.op {
            ExchangeOp::AllGather => exchange(&inputs[0])?.swapaxes(0, 1),
            ExchangeOp::SumScatter => exchange(&inputs[0].swapaxes(0, 1)?),
            _ => exchange(&inputs[0]),
        }
    }
}

impl KernelRule for Exchange {
    fn absorbs(&self, _: usize) -> Absorbs {
        match self.op {
            // A prologue that is never asked for is never computed.
            ExchangeOp::Recv(_) => Absorbs::Prologue,
            ExchangeOp::SumScatter => Absorbs::Nothing,
            _ => Absorbs::Writer,
        }
    }

    fn lower(&self, step: &mut StepBuilder) {
        let output = step.output();
        let mut input = output.with_layout(Layout::contiguous(&step.input(0).shape));
        match self.op {
            ExchangeOp::Recv(_) => {}
            ExchangeOp::SumScatter => input = step.view(0),
            op => {
                if op == ExchangeOp::AllGather {
                    input.layout.offset = self.members.rank() * input.layout.size();
                }
                step.write(0, input.clone());
            }
        }
        step.push(Kernel::Exchange(kernel::Exchange {
            op: self.op,
            group: self.members.clone(),
            input,
            output,
        }));
    }
}
