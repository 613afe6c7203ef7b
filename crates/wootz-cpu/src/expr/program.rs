//! Lowering formulas to steps, and giving the steps registers.

use smallvec::SmallVec;
use wootz_kernel::{BinaryOp, DType, Formula, Input, Op, Scalar, UnaryOp, View};

use crate::data::{Array, Walk};
use crate::runtime::Launch;

/// A step of a program, and so the values that it makes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step(pub(super) u16);

#[derive(Clone, Copy)]
pub(super) enum Action {
    /// Reads an entry of `inputs`.
    Load(u16),
    /// The offsets of an entry of `walks`.
    Offsets(u16),
    /// The bytes of one element, aligned for any dtype.
    Constant(u64),
    /// The values that the caller passes in.
    Given,
    Cast,
    Unary(UnaryOp),
    Binary(BinaryOp),
    Select,
}

pub(super) struct Instruction {
    pub action: Action,
    pub dtype: DType,
    operands: [Step; 3],
    arity: u8,
    /// Where its values go, unless they can stay where they are.
    pub register: u16,
    /// The last step that reads it.
    last_use: u16,
    /// The same values as `float32`, once a step has needed them.
    widened: Option<Step>,
    /// An entry of `outputs` into which it may compute.
    pub output: Option<u16>,
}

impl Instruction {
    pub fn operands(&self) -> &[Step] {
        &self.operands[..self.arity.into()]
    }
}

/// Registers for single values that a loop needs spread out: one for each operand.
pub(super) const SPARE_REGISTERS: usize = 3;

/// Steps to run over blocks of positions. Add the steps, [`seal`](Self::seal) it, then run it.
pub struct Program<'a> {
    pub(super) launch: &'a Launch<'a>,
    /// The axes of every operand, in the order that defines positions.
    order: SmallVec<[u8; 16]>,
    pub(super) steps: SmallVec<[Instruction; 32]>,
    pub(super) inputs: SmallVec<[Array<'a>; 6]>,
    pub(super) walks: SmallVec<[Walk; 1]>,
    pub(super) outputs: SmallVec<[(Step, Array<'a>); 2]>,
    /// The buffers that `inputs` lie in.
    buffers_read: SmallVec<[usize; 6]>,
    pub(super) registers: usize,
    pub(super) register_bytes: usize,
}

impl<'a> Program<'a> {
    /// An empty program whose positions run through these axes, outermost first.
    #[inline]
    pub fn new(launch: &'a Launch<'a>, order: impl IntoIterator<Item = usize>) -> Self {
        let mut axes = SmallVec::new();
        order.into_iter().for_each(|axis| axes.push(axis as u8));
        Program {
            launch,
            order: axes,
            steps: SmallVec::new(),
            inputs: SmallVec::new(),
            walks: SmallVec::new(),
            outputs: SmallVec::new(),
            buffers_read: SmallVec::new(),
            registers: 0,
            register_bytes: 0,
        }
    }

    fn order(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.order.iter().map(|&axis| axis.into())
    }

    fn instruction(&mut self, step: Step) -> &mut Instruction {
        &mut self.steps[usize::from(step.0)]
    }

    /// The dtype of a step's values.
    pub fn dtype(&self, step: Step) -> DType {
        self.steps[usize::from(step.0)].dtype
    }

    #[inline]
    fn push<const N: usize>(&mut self, action: Action, dtype: DType, read: [Step; N]) -> Step {
        let step = Step(self.steps.len().try_into().expect("formulas keep to the limits"));
        let mut operands = [step; 3];
        operands[..N].copy_from_slice(&read);
        read.into_iter().for_each(|operand| self.instruction(operand).last_use = step.0);
        let (arity, last_use) = (N as u8, step.0);
        self.steps.push(Instruction {
            action,
            dtype,
            operands,
            arity,
            register: 0,
            last_use,
            widened: None,
            output: None,
        });
        step
    }

    /// The elements of a view.
    pub fn load(&mut self, view: &View) -> Step {
        self.inputs.push(Array::in_order(self.launch, view, self.order()));
        self.buffers_read.push(view.buffer);
        self.push(Action::Load(self.inputs.len() as u16 - 1), view.dtype, [])
    }

    /// One value at every position.
    pub fn constant(&mut self, value: Scalar, dtype: DType) -> Step {
        self.push(Action::Constant(u64::from_ne_bytes(value.to_bytes(dtype))), dtype, [])
    }

    /// The values that are passed in with each block.
    pub fn given(&mut self, dtype: DType) -> Step {
        self.push(Action::Given, dtype, [])
    }

    /// A half type as `float32`; anything else as it is.
    pub fn widen(&mut self, x: Step) -> Step {
        let &mut Instruction { action, dtype, widened, .. } = self.instruction(x);
        if !dtype.is_half() {
            return x;
        }
        let widened = widened.unwrap_or_else(|| match action {
            Action::Constant(bits) => {
                self.constant(Scalar::from_bytes(&bits.to_ne_bytes(), dtype), DType::F32)
            }
            _ => self.push(Action::Cast, DType::F32, [x]),
        });
        *self.instruction(x).widened.insert(widened)
    }

    /// Converts, through `float32` if either side is a half type.
    pub fn cast(&mut self, x: Step, dtype: DType) -> Step {
        if self.dtype(x) == dtype {
            return x;
        }
        let mut x = self.widen(x);
        for dtype in [dtype.widened(), dtype] {
            if self.dtype(x) != dtype {
                x = self.push(Action::Cast, dtype, [x]);
            }
        }
        x
    }

    /// A binary operation whose result has `dtype`.
    pub fn binary(&mut self, op: BinaryOp, [x, y]: [Step; 2], dtype: DType) -> Step {
        let operands = [self.widen(x), self.widen(y)];
        let result = self.push(Action::Binary(op), dtype.widened(), operands);
        self.cast(result, dtype)
    }

    /// Adds the steps of a formula, and returns its results.
    pub fn formula(&mut self, formula: &Formula, product: Option<Step>) -> SmallVec<[Step; 8]> {
        let mut steps = SmallVec::<[Step; 96]>::new();
        for &wootz_kernel::Instruction { op, dtype } in &formula.expr.instructions {
            let step = match op {
                Op::Input(input) => match &formula.inputs[input] {
                    Input::Array(view) => self.load(view),
                    Input::Offsets(layout) => {
                        self.walks.push(Walk::new(layout, self.order()));
                        let from_zero = self.push(Action::Offsets(self.walks.len() as u16 - 1), dtype, []);
                        match layout.offset {
                            0 => from_zero,
                            offset => {
                                let offset = self.constant((offset as i64).into(), dtype);
                                self.binary(BinaryOp::Add, [from_zero, offset], dtype)
                            }
                        }
                    }
                },
                Op::Scalar(scalar) => self.constant(formula.scalars[scalar], dtype),
                Op::Product => product.expect("only an epilogue reads the product"),
                Op::Cast(x) => self.cast(steps[x], dtype),
                Op::Unary(op, x) => {
                    let x = self.widen(steps[x]);
                    let result = self.push(Action::Unary(op), dtype.widened(), [x]);
                    self.cast(result, dtype)
                }
                Op::Binary(op, x, y) => self.binary(op, [steps[x], steps[y]], dtype),
                Op::Select(condition, x, y) => {
                    self.push(Action::Select, dtype, [steps[condition], steps[x], steps[y]])
                }
            };
            steps.push(step);
        }
        formula.expr.results.iter().map(|&result| steps[result]).collect()
    }

    /// Has each step's values written to a view. This comes after every load.
    pub fn store(&mut self, results: &[Step], views: &[View]) {
        for (&result, view) in results.iter().zip(views) {
            let mut result = result;
            if let Action::Load(input) = self.instruction(result).action
                && views.iter().any(|view| view.buffer == self.buffers_read[usize::from(input)])
            {
                // Its memory may be overwritten before its turn comes, so it is copied first.
                result = self.push(Action::Cast, view.dtype, [result]);
            }
            if !self.buffers_read.contains(&view.buffer) {
                self.instruction(result).output = Some(self.outputs.len() as u16);
            }
            self.outputs.push((result, Array::in_order(self.launch, view, self.order())));
        }
    }

    /// The walks of all that is loaded or stored.
    pub fn operands(&self) -> impl Iterator<Item = &Walk> {
        self.inputs.iter().chain(self.outputs.iter().map(|(_, array)| array)).map(Array::walk)
    }

    /// Assigns registers for blocks of up to `capacity` positions, keeping the outputs and `result` to the
    /// end. Returns the bytes of scratch memory that running needs.
    pub fn seal(&mut self, capacity: usize, result: Option<Step>) -> usize {
        let steps = &mut self.steps[..];
        for kept in self.outputs.iter().map(|output| output.0).chain(result) {
            steps[usize::from(kept.0)].last_use = u16::MAX;
        }
        let mut free = SmallVec::<[u16; 16]>::new();
        let (mut registers, mut widest) = (SPARE_REGISTERS as u16, 1);
        let has_register = |step: &Instruction| !matches!(step.action, Action::Constant(_) | Action::Given);
        for step in 0..steps.len() {
            widest = widest.max(steps[step].dtype.size());
            // Taken before the operands' are freed, as no loop works in place.
            if has_register(&steps[step]) {
                steps[step].register = free.pop().unwrap_or_else(|| {
                    registers += 1;
                    registers - 1
                });
            }
            // The unused operands name the step itself, which frees one that nothing reads.
            for operand in steps[step].operands {
                let operand = &mut steps[usize::from(operand.0)];
                if usize::from(operand.last_use) == step && has_register(operand) {
                    free.push(operand.register);
                    operand.last_use = u16::MAX;
                }
            }
        }
        (self.registers, self.register_bytes) = (registers.into(), (capacity * widest).next_multiple_of(64));
        self.registers * self.register_bytes
    }
}
