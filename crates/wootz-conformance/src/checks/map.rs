//! Elementwise kernels.

use wootz_kernel::{BinaryOp, DType, Formula, Input, Kernel, Limits, Map, Op, Shape, UnaryOp, Value, View};

use crate::Trial;
use crate::case::Case;
use crate::draw::{Data, Draw, Placement, special_values};
use crate::trial::Standard;

/// The most operations that share a kernel, to save compiling one for each.
const PACKED_OPERATIONS: usize = 14;

/// Every function of `x` and `y`, which are of `dtype`, and the dtype of its result.
fn functions(dtype: DType, x: Value, y: Value) -> Vec<(Op, DType)> {
    let unary = UnaryOp::ALL.into_iter().filter_map(|op| Some((Op::Unary(op, x), op.result(dtype)?)));
    let binary = BinaryOp::ALL.into_iter().filter_map(|op| Some((Op::Binary(op, x, y), op.result(dtype)?)));
    unary.chain(binary).collect()
}

/// Every operation on these dtypes and every cast from them, at every pair of special values.
pub fn operations(trial: &mut Trial, dtypes: &[DType]) {
    let limits = trial.limits();
    let pack = PACKED_OPERATIONS.min(limits.operands - 2).min(limits.operations);
    for &dtype in dtypes {
        let mut all = functions(dtype, 0, 1);
        all.extend(DType::ALL.into_iter().filter(|&to| to != dtype).map(|to| (Op::Cast(0), to)));
        for packed in all.chunks(pack) {
            trial.case(Standard::Reference, |draw| packed_operations(draw, dtype, packed));
        }
    }
}

fn packed_operations(draw: &mut Draw, dtype: DType, packed: &[(Op, DType)]) -> Case {
    let special = special_values(dtype);
    let pairs = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
    let (xs, ys): (Vec<_>, Vec<_>) = pairs.unzip();
    let others = draw.budget(8000) | 1;
    let shape = [xs.len() + others];
    let mut formula = Formula::default();
    for mut values in [xs, ys] {
        values.extend(draw.values(Data::Anything, dtype, others));
        formula.input(Input::Array(draw.arena.place(dtype, &shape, Placement::DENSE, &values)));
    }
    formula.expr.results = packed.iter().map(|&(op, dtype)| formula.expr.push(op, dtype)).collect();
    let outputs =
        packed.iter().map(|&(_, dtype)| draw.arena.reserve(dtype, &shape, Placement::DENSE)).collect();
    draw.finish(Kernel::Map(Map { formula, outputs }))
}

fn any_shape(draw: &mut Draw, size: usize) -> Shape {
    let rank = draw.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7]);
    draw.shape(rank, draw.budget(size))
}

/// Copies between all sorts of views, some large enough to be shared among threads.
pub fn copies(trial: &mut Trial) {
    let copy = |draw: &mut Draw, shape: &[usize]| {
        let dtype = draw.in_turn(&[DType::F32, DType::BF16, DType::U8, DType::C64, DType::I64]);
        let formula = Formula::copy_of(draw.array(Data::Anything, dtype, shape));
        let outputs = vec![draw.output(dtype, shape)];
        draw.finish(Kernel::Map(Map { formula, outputs }))
    };
    trial.cases(80, Standard::Reference, |draw| {
        let shape = any_shape(draw, 20_000);
        copy(draw, &shape)
    });
    trial.cases(5, Standard::Reference, |draw| {
        let shape = [draw.long_length(draw.budget(700)), draw.long_length(700)];
        copy(draw, &shape)
    });
}

/// Random expressions over these dtypes, with scalars, offsets and several outputs, some in place.
pub fn expressions(trial: &mut Trial, dtypes: &[DType]) {
    let limits = trial.limits();
    trial.cases(24, Standard::Steps, |draw| {
        let shape = any_shape(draw, 12_000);
        expression(draw, dtypes, &shape, limits)
    });
    trial.cases(2, Standard::Steps, |draw| {
        let shape = [draw.long_length(draw.budget(300)), draw.long_length(600)];
        expression(draw, dtypes, &shape, limits)
    });
}

fn expression(draw: &mut Draw, dtypes: &[DType], shape: &[usize], limits: Limits) -> Case {
    let all_dense = draw.one_in(4);
    let mut formula = Formula::default();
    for _ in 0..draw.rng.usize(1..=4.min(limits.operands - 1)) {
        let dtype = draw.pick(dtypes);
        formula.input(if all_dense {
            Input::Array(draw.placed(Data::Anything, dtype, shape, Placement::DENSE))
        } else if draw.one_in(6) {
            let placement = draw.placement();
            Input::Offsets(draw.arena.layout(shape, placement, 4))
        } else {
            Input::Array(draw.array(Data::Anything, dtype, shape))
        });
    }
    // A step takes at most three operations: itself, a cast and a comparison.
    for _ in 0..draw.rng.usize(1..=8).min(limits.operations / 3) {
        add_step(draw, &mut formula, dtypes);
    }

    // The values that nothing reads come first, so that few are dead.
    let instructions = &formula.expr.instructions;
    let is_read =
        |&value: &Value| instructions.iter().any(|step| step.op.operands().any(|read| read == value));
    let mut results: Vec<_> = (0..instructions.len()).rev().filter(|value| !is_read(value)).collect();
    results.extend((0..instructions.len()).filter(is_read).filter(|_| draw.one_in(8)));
    results.truncate(limits.operands - formula.inputs.len());
    formula.expr.results = results;

    let mut outputs: Vec<View> = Vec::new();
    for &result in &formula.expr.results {
        let dtype = formula.expr.dtype(result);
        let can_be_overwritten = |input: &&View| {
            input.bytes() == input.layout.size() * dtype.size()
                && input.dtype.size() == dtype.size()
                && outputs.iter().all(|output| output.buffer != input.buffer)
        };
        outputs.push(match formula.arrays().find(can_be_overwritten) {
            Some(input) if draw.one_in(3) => View { dtype, ..input.clone() },
            _ if all_dense => draw.arena.reserve(dtype, shape, Placement::DENSE),
            _ => draw.output(dtype, shape),
        });
    }
    draw.finish(Kernel::Map(Map { formula, outputs }))
}

fn add_step(draw: &mut Draw, formula: &mut Formula, dtypes: &[DType]) {
    let count = formula.expr.instructions.len();
    let x = if draw.one_in(3) { draw.rng.usize(..count) } else { count - 1 };
    let dtype = formula.expr.dtype(x);
    if draw.one_in(6) || dtype == DType::Bool && draw.rng.bool() {
        let to = draw.pick(dtypes);
        if to != dtype {
            formula.expr.push(Op::Cast(x), to);
            return;
        }
    }
    if draw.one_in(4) {
        let unary: Vec<_> =
            functions(dtype, x, x).into_iter().filter(|(op, _)| matches!(op, Op::Unary(..))).collect();
        let (op, result) = draw.pick(&unary);
        formula.expr.push(op, result);
        return;
    }
    let y = match draw.rng.usize(..count) {
        _ if draw.one_in(4) => {
            let scalar_dtype = if draw.one_in(4) { draw.pick(&DType::ALL) } else { dtype };
            formula.scalar(draw.values(Data::Anything, scalar_dtype, 1)[0], dtype)
        }
        y if formula.expr.dtype(y) == dtype => y,
        y => formula.expr.push(Op::Cast(y), dtype),
    };
    let (x, y) = if draw.rng.bool() { (x, y) } else { (y, x) };
    if draw.one_in(6) {
        let test = if BinaryOp::Lt.result(dtype).is_some() { BinaryOp::Lt } else { BinaryOp::Ne };
        let condition = formula.expr.push(Op::Binary(test, x, y), DType::Bool);
        formula.expr.push(Op::Select(condition, x, y), dtype);
        return;
    }
    // Plain arithmetic gets half the draws, as it is what a compiler would contract.
    let arithmetic = [BinaryOp::Mul, BinaryOp::Add, BinaryOp::Mul, BinaryOp::Sub];
    let choices: &[_] = if dtype != DType::Bool && draw.rng.bool() { &arithmetic } else { &BinaryOp::ALL };
    let supported: Vec<_> = choices.iter().filter_map(|&op| Some((op, op.result(dtype)?))).collect();
    let (op, result) = draw.pick(&supported);
    formula.expr.push(Op::Binary(op, x, y), result);
}
