//! Lowering: from fused nodes to kernel descriptions.

use smallvec::SmallVec;
use wootz_kernel::{Formula, Input, Kernel, Layout, Map, Op, Value, View};

use super::fuse::{FusedStep, Fusion, Group, GroupId, Route, route_to};
use super::plan::{Slot, Step};
use super::replay::Invocation;
use super::roles::{Role, Roles};
use super::snapshot::NodeId;
use crate::DType;
use crate::graph::{Operation, Source, Spec};

pub(super) fn lower(roles: &Roles, fusion: &Fusion, fused: &FusedStep) -> Step {
    let device = roles.entry(fused.node).device;
    let step = Step {
        device,
        slots: SmallVec::new(),
        kernels: Vec::with_capacity(1),
        invocation: None,
        outcomes: Vec::new(),
    };
    let mut builder = StepBuilder { roles, fusion, fused, step };
    if let Role::Kernel { rule, .. } = roles.role(fused.node) {
        rule.lower(&mut builder);
    } else {
        let output = builder.output();
        builder.write_group(
            fused.groups[0].expect("a node that is no kernel has a group"),
            fused.node,
            output,
        );
    }
    builder.step
}

/// What a [`KernelRule`](crate::graph::KernelRule) lowers its node with.
pub(crate) struct StepBuilder<'a> {
    roles: &'a Roles<'a>,
    fusion: &'a Fusion,
    fused: &'a FusedStep,
    step: Step,
}

/// A group as a formula. Its first result is the group's value, and the others go to `further_outputs`.
#[derive(Default)]
struct Lowered {
    formula: Formula,
    further_outputs: Vec<View>,
    product: Option<NodeId>,
    /// The value of each member so far.
    values: SmallVec<[(NodeId, Value); 32]>,
}

impl<'a> StepBuilder<'a> {
    /// The shape and dtype of an input.
    pub(crate) fn input(&self, index: usize) -> &'a Spec {
        self.roles.array(self.input_node(index)).spec()
    }

    /// An input that is not absorbed.
    pub(crate) fn view(&mut self, index: usize) -> View {
        self.view_of(self.input_node(index))
    }

    /// The inputs from `first` on, none of which is absorbed.
    pub(crate) fn views_from(&mut self, first: usize) -> Vec<View> {
        (first..self.fused.groups.len()).map(|index| self.view(index)).collect()
    }

    /// The formula of an input that is absorbed as a prologue.
    pub(crate) fn prologue(&mut self, index: usize) -> Formula {
        self.lower_group(self.group(index), self.input_node(index)).formula
    }

    /// Pushes the kernels that compute an input, absorbed as a writer, into `output`.
    pub(crate) fn write(&mut self, index: usize, output: View) {
        self.write_group(self.group(index), self.input_node(index), output);
    }

    /// As [`write`](Self::write), into row-major scratch memory.
    pub(crate) fn staged(&mut self, index: usize) -> View {
        let Spec { shape, dtype } = self.input(index);
        let scratch = self.allocate(None, shape, *dtype);
        self.write(index, scratch.clone());
        scratch
    }

    /// Whether computing an absorbed input reads the memory in which input `other` lies.
    pub(crate) fn reads_memory_of(&self, index: usize, other: usize) -> bool {
        let (roles, memory) = (self.roles, self.roles.base(self.input_node(other)));
        let members = self.fusion.groups[self.group(index)].members.iter();
        let operands = members.flat_map(|&(member, _)| roles.snapshot.inputs(member)).copied();
        !matches!(roles.role(memory), Role::Source(_))
            && operands.chain([self.input_node(index)]).any(|node| roles.base(node) == memory)
    }

    /// Row-major memory for the result. Call it once.
    pub(crate) fn output(&mut self) -> View {
        let array = self.roles.array(self.fused.node);
        self.allocate(Some(self.fused.node), array.shape(), array.dtype())
    }

    /// Whether anyone still has this result of a joint primitive, and it is not empty.
    pub(crate) fn is_needed(&self, index: usize) -> bool {
        self.part(index).is_some()
    }

    /// Row-major memory for a result of a joint primitive. Call it once for each that is needed; for any
    /// other it gives scratch memory.
    pub(crate) fn result(&mut self, index: usize) -> View {
        let Operation::Bundle(bundle) = self.roles.array(self.fused.node).operation() else {
            unreachable!("only a joint primitive asks for results")
        };
        self.allocate(self.part(index), &bundle.specs[index].shape, bundle.specs[index].dtype)
    }

    /// `view` if it is row-major, else a copy that is, which a kernel of this step makes.
    pub(crate) fn row_major(&mut self, view: &View) -> View {
        if view.layout.is_contiguous() {
            return view.clone();
        }
        let (mut formula, copy) = (Formula::default(), self.allocate(None, &view.layout.shape, view.dtype));
        let value = formula.input(Input::Array(view.clone()));
        formula.expr.results.push(value);
        self.push(Kernel::Map(Map { formula, outputs: vec![copy.clone()] }));
        copy
    }

    pub(crate) fn push(&mut self, kernel: Kernel) {
        self.step.kernels.push(kernel);
    }

    /// Makes this the step of a compiled function, whose own plan takes the place of kernels.
    pub(super) fn invoke(&mut self) {
        let (inputs, results) = (self.views_from(0), self.roles.parts(self.fused.node).collect::<Vec<_>>());
        for &(_, node) in &results {
            let array = self.roles.array(node);
            self.allocate(Some(node), array.shape(), array.dtype());
        }
        let call = self.fused.node;
        self.step.invocation = Some(Box::new(Invocation { call, inputs, results, arguments: Vec::new() }));
    }

    fn part(&self, index: usize) -> Option<NodeId> {
        self.roles.parts(self.fused.node).find(|part| part.0 == index).map(|part| part.1)
    }

    fn input_node(&self, index: usize) -> NodeId {
        self.roles.snapshot.inputs(self.fused.node)[index]
    }

    fn group(&self, index: usize) -> GroupId {
        self.fused.groups[index].expect("the rule said that it absorbs this input")
    }

    fn allocate(&mut self, node: Option<NodeId>, shape: &[usize], dtype: DType) -> View {
        let layout = Layout::contiguous(shape);
        let bytes = layout.size() * dtype.size();
        self.step.slots.push(Slot::Write { node, bytes, donor: None, is_read_later: false });
        View { buffer: self.step.slots.len() - 1, dtype, layout }
    }

    fn view_of(&mut self, node: NodeId) -> View {
        let (slot, slots) =
            (Slot::Read { node: self.roles.base(node), is_last: false }, &mut self.step.slots);
        // Looking further back would make a concatenation of many arrays quadratic.
        let recent = slots.iter().enumerate().rev().take(64).find(|&(_, &other)| other == slot);
        let buffer = recent.map_or(slots.len(), |(place, _)| place);
        if buffer == slots.len() {
            slots.push(slot);
        }
        View { buffer, dtype: self.roles.entry(node).dtype, layout: self.roles.layout(node) }
    }

    fn write_group(&mut self, group: GroupId, result: NodeId, output: View) {
        let Lowered { formula, further_outputs, product, .. } = self.lower_group(group, result);
        let map = Map { formula, outputs: [output].into_iter().chain(further_outputs).collect() };
        let Some(product) = product else { return self.push(Kernel::Map(map)) };
        let &Role::Product(rule) = self.roles.role(product) else {
            unreachable!("it was noted as a product")
        };
        let inputs = self.roles.snapshot.inputs(product).iter().map(|&input| self.view_of(input)).collect();
        let mut epilogue = Epilogue { dtype: self.roles.entry(product).dtype, map: Some(map), step: self };
        let kernel = rule.lower(inputs, &mut epilogue);
        let left_over = epilogue.map;
        self.push(kernel);
        if let Some(map) = left_over {
            self.push(Kernel::Map(map));
        }
    }

    fn lower_group(&mut self, group: GroupId, result: NodeId) -> Lowered {
        let (roles, mut lowered) = (self.roles, Lowered::default());
        let mut further_results = SmallVec::<[Value; 2]>::new();
        let Group { members, reads, .. } = &self.fusion.groups[group];
        lowered.formula.inputs.reserve_exact(reads.len());
        lowered.formula.expr.instructions.reserve(2 * members.len() + 1);
        for (node, route) in members.iter().rev() {
            let op = match *roles.role(*node) {
                Role::Elementwise(op) => {
                    let mut values = [0; 3];
                    for (value, &input) in values.iter_mut().zip(roles.snapshot.inputs(*node)) {
                        *value = self.operand(&mut lowered, input, route);
                    }
                    renumbered(op, &values)
                }
                _ => {
                    lowered.product = Some(*node);
                    Op::Product
                }
            };
            let dtype = roles.entry(*node).dtype;
            let value = lowered.formula.expr.push(op, dtype);
            lowered.values.push((*node, value));
            if self.fusion.stored[*node] && *node != self.fused.node {
                lowered.further_outputs.push(self.allocate(Some(*node), roles.array(result).shape(), dtype));
                further_results.push(value);
            }
        }
        let value = self.operand(&mut lowered, result, &Route::new());
        lowered.formula.expr.results.extend([value].into_iter().chain(further_results));
        lowered
    }

    /// The value of `input` for a member that the group sees through `outer`.
    fn operand(&mut self, lowered: &mut Lowered, input: NodeId, outer: &Route) -> Value {
        let (roles, base) = (self.roles, self.roles.base(input));
        if let Some(&(_, value)) = lowered.values.iter().rev().find(|member| member.0 == base) {
            return value;
        }
        let mut operand = match *roles.role(base) {
            Role::Source(source) if route_to(roles, input, outer).is_some() => match source {
                Source::Constant(value) => return lowered.formula.scalar(value, roles.entry(base).dtype),
                Source::Position => Input::Offsets(roles.layout(input)),
            },
            _ => Input::Array(self.view_of(input)),
        };
        for (rule, _) in outer.iter().filter_map(|&alias| roles.view_of(alias)) {
            *operand.layout_mut() = rule.layout(operand.layout()).expect("the route takes any layout");
        }
        let formula = &mut lowered.formula;
        let known = formula.inputs.iter().position(|other| *other == operand).map(Op::Input);
        let value = formula.expr.instructions.iter().position(|instruction| Some(instruction.op) == known);
        value.unwrap_or_else(|| formula.input(operand))
    }
}

/// A primitive's instruction, reading `values` in place of its inputs.
fn renumbered(op: Op, values: &[Value]) -> Op {
    match op {
        Op::Cast(x) => Op::Cast(values[x]),
        Op::Unary(op, x) => Op::Unary(op, values[x]),
        Op::Binary(op, x, y) => Op::Binary(op, values[x], values[y]),
        Op::Select(condition, x, y) => Op::Select(values[condition], values[x], values[y]),
        Op::Input(_) | Op::Scalar(_) | Op::Product => op,
    }
}

/// The elementwise ops that follow a product.
pub(crate) struct Epilogue<'s, 'a> {
    step: &'s mut StepBuilder<'a>,
    dtype: DType,
    /// What remains here runs as a kernel of its own, after the product.
    map: Option<Map>,
}

impl Epilogue<'_, '_> {
    /// As [`StepBuilder::row_major`], for an operand of the product.
    pub(crate) fn row_major(&mut self, view: &View) -> View {
        self.step.row_major(view)
    }

    /// The epilogue and its outputs for a product that the kernel sees as `shape`, in the same order.
    ///
    /// The product chooses its shape first, so that the order of its sums does not depend on what follows. If
    /// the operands' strides cannot take that shape, the product is stored and the ops run afterwards.
    pub(crate) fn over(&mut self, shape: &[usize]) -> (Formula, Vec<View>) {
        let mut map = self.map.take().expect("a product asks for its epilogue once");
        let domain = map.outputs[0].layout.shape.clone();
        let reshaped: Option<Vec<_>> = layouts(&mut map).map(|layout| layout.reshape(shape)).collect();
        if let Some(reshaped) = reshaped {
            layouts(&mut map).zip(reshaped).for_each(|(layout, reshaped)| *layout = reshaped);
            return (map.formula, map.outputs);
        }
        let product = self.step.allocate(None, shape, self.dtype);
        let Formula { expr, inputs, .. } = &mut map.formula;
        for instruction in expr.instructions.iter_mut().filter(|instruction| instruction.op == Op::Product) {
            instruction.op = Op::Input(inputs.len());
        }
        inputs.push(Input::Array(product.with_layout(Layout::contiguous(&domain))));
        self.map = Some(map);
        (Formula::product(self.dtype), vec![product])
    }
}

fn layouts(map: &mut Map) -> impl Iterator<Item = &mut Layout> {
    let inputs = map.formula.inputs.iter_mut().map(Input::layout_mut);
    inputs.chain(map.outputs.iter_mut().map(|output| &mut output.layout))
}
