//! What a fused kernel must give on a back end: the bits of its steps, run there one by one.
//!
//! A step that has one right answer is left to the reference, which saves compiling it. Any other is
//! launched alone on dense arrays, and is itself held to the reference. A scatter or a sort is one step, which
//! must not depend on what fusion and donation do to its arrays.

use wootz_kernel::{
    Backend, Conv, DType, Expr, Formula, Input, Instruction, Kernel, Map, Matmul, Op, QuantizedMatmul,
    Reduce, Scalar, Scatter, Sort, View, WeightGradient,
};

use crate::case::Case;
use crate::draw::{Arena, Placement};
use crate::launch::{Fault, Launcher};
use crate::reference::{self, Estimate};
use crate::subnormals::{Concession, is_arithmetic, is_subnormal};

/// The elements of each output of a map, a reduction, a product, a scatter or a sort.
pub fn separately(backend: &dyn Backend, case: &Case) -> Result<Vec<Vec<Estimate>>, Fault> {
    // Plans may differ in the sign of a sum that cancels, even if they agree on all else.
    let (results, estimate): (_, fn(Scalar) -> Estimate) = match &case.kernel {
        Kernel::Map(map) => {
            (evaluate(backend, case, &map.formula, map.outputs[0].layout.size(), &[])?, Estimate::exactly)
        }
        Kernel::Reduce(reduce) => (vec![reduce_alone(backend, case, reduce)?], Estimate::exactly),
        Kernel::Matmul(Matmul { epilogue, .. })
        | Kernel::QuantizedMatmul(QuantizedMatmul { epilogue, .. })
        | Kernel::Conv(Conv { epilogue, .. })
        | Kernel::WeightGradient(WeightGradient { epilogue, .. }) => {
            let product = multiply_alone(backend, case)?;
            (evaluate(backend, case, epilogue, product.len(), &product)?, Estimate::equal_to)
        }
        Kernel::Scatter(scatter) => (vec![scatter_alone(backend, case, scatter)?], Estimate::exactly),
        Kernel::Sort(sort) => return Ok(vec![take_sorted_places(backend, case, sort)?]),
        other => unreachable!("nothing is fused into {}", other.name()),
    };
    Ok(results.into_iter().map(|result| result.into_iter().map(estimate).collect()).collect())
}

fn alone(backend: &dyn Backend, case: Case) -> Result<Vec<Scalar>, Fault> {
    let want = reference::run(&case.kernel, &case.buffers);
    let concession = Concession::to(backend, &case);
    let result = Launcher::new(backend, &case, &want, concession.as_ref()).and_then(Launcher::checked_result);
    result.map_err(|fault| format!("{fault}\n  in this step, run alone:\n{case}\n  of:"))
}

fn evaluate(
    backend: &dyn Backend,
    case: &Case,
    formula: &Formula,
    size: usize,
    product: &[Scalar],
) -> Result<Vec<Vec<Scalar>>, Fault> {
    let mut values: Vec<Vec<Scalar>> = Vec::new();
    for &step in &formula.expr.instructions {
        let estimates = reference::step(formula, step, &values, product, size, &case.buffers);
        let holds_subnormal =
            |value: usize| values[value].iter().any(|&x| is_subnormal(x, formula.expr.dtype(value)));
        let may_flush = !backend.keeps_subnormals()
            && is_arithmetic(step.op)
            && (step.op.operands().any(holds_subnormal)
                || estimates.iter().any(|estimate| is_subnormal(estimate.value, step.dtype)));
        values.push(if !may_flush && estimates.iter().all(Estimate::is_exact) {
            estimates.iter().map(|estimate| estimate.value.cast(step.dtype)).collect()
        } else {
            alone(backend, lone_step(&formula.expr, step, &values, size))?
        });
    }
    Ok(formula.expr.results.iter().map(|&result| values[result].clone()).collect())
}

fn lone_step(expr: &Expr, step: Instruction, values: &[Vec<Scalar>], size: usize) -> Case {
    let (mut arena, mut formula) = (Arena::new(0), Formula::default());
    for operand in step.op.operands() {
        let view = arena.place(expr.dtype(operand), &[size], Placement::DENSE, &values[operand]);
        formula.input(Input::Array(view));
    }
    let op = match step.op {
        Op::Cast(_) => Op::Cast(0),
        Op::Unary(op, _) => Op::Unary(op, 0),
        Op::Binary(op, ..) => Op::Binary(op, 0, 1),
        exact => unreachable!("{exact:?} has one right answer"),
    };
    formula.expr.results = vec![formula.expr.push(op, step.dtype)];
    let outputs = vec![arena.reserve(step.dtype, &[size], Placement::DENSE)];
    arena.finish(Kernel::Map(Map { formula, outputs }))
}

fn reduce_alone(backend: &dyn Backend, case: &Case, reduce: &Reduce) -> Result<Vec<Scalar>, Fault> {
    let Reduce { prologue, shape, output, .. } = reduce;
    let elements = evaluate(backend, case, prologue, shape.size(), &[])?.remove(0);
    let mut arena = Arena::new(0);
    let input = arena.place(reduce.dtype(), shape, Placement::DENSE, &elements);
    let output = arena.reserve(output.dtype, &output.layout.shape, Placement::DENSE);
    let plain = Reduce { prologue: Formula::copy_of(input), output, ..reduce.clone() };
    alone(backend, arena.finish(Kernel::Reduce(plain)))
}

fn multiply_alone(backend: &dyn Backend, case: &Case) -> Result<Vec<Scalar>, Fault> {
    let (mut arena, mut plain, dtype) = (Arena::new(0), case.kernel.clone(), case.kernel.inputs()[0].dtype);
    arena.buffers.clone_from(&case.buffers);
    if let Kernel::Matmul(Matmul { epilogue, outputs, .. })
    | Kernel::QuantizedMatmul(QuantizedMatmul { epilogue, outputs, .. })
    | Kernel::Conv(Conv { epilogue, outputs, .. })
    | Kernel::WeightGradient(WeightGradient { epilogue, outputs, .. }) = &mut plain
    {
        *epilogue = Formula::product(dtype);
        *outputs = vec![arena.reserve(dtype, &outputs[0].layout.shape, Placement::DENSE)];
    }
    alone(backend, arena.finish(plain))
}

fn dense_copy(arena: &mut Arena, case: &Case, view: &View, shape: &[usize]) -> View {
    arena.place(view.dtype, shape, Placement::DENSE, &reference::elements(view, &case.buffers[view.buffer]))
}

/// The scatter on dense arrays: in place if it was not, and the other way round.
fn scatter_alone(backend: &dyn Backend, case: &Case, scatter: &Scatter) -> Result<Vec<Scalar>, Fault> {
    let (mut arena, mut plain, matrix) = (Arena::new(0), scatter.clone(), scatter.extents());
    for view in plain.indices.iter_mut().map(|array| &mut array.values).chain([&mut plain.updates]) {
        *view = dense_copy(&mut arena, case, view, &view.layout.shape);
    }
    plain.source = dense_copy(&mut arena, case, &scatter.source, &matrix);
    plain.output = match scatter.is_in_place() {
        true => arena.reserve(plain.source.dtype, &matrix, Placement::DENSE),
        false => plain.source.clone(),
    };
    alone(backend, arena.finish(Kernel::Scatter(plain)))
}

/// The elements at the places that the sort of a dense copy gives.
fn take_sorted_places(backend: &dyn Backend, case: &Case, sort: &Sort) -> Result<Vec<Estimate>, Fault> {
    let (mut arena, shape) = (Arena::new(0), &sort.input.layout.shape);
    let input = dense_copy(&mut arena, case, &sort.input, shape);
    let output = arena.reserve(DType::U32, shape, Placement::DENSE);
    let plain = Sort { input, gives_places: true, pivot: sort.pivot, output };
    let places = alone(backend, arena.finish(Kernel::Sort(plain)))?;
    let (elements, length) = (reference::copies(&sort.input, &case.buffers), shape[shape.len() - 1]);
    Ok(places
        .iter()
        .enumerate()
        .map(|(i, place)| elements[i / length * length + place.real() as usize])
        .collect())
}
