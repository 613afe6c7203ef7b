//! Reductions and scans.

use std::ops::Range;

use wootz_kernel::{
    BinaryOp, DType, Formula, Input, Kernel, Op, Reduce, ReduceOp, Scalar, Scan, ScanOp, Shape, UnaryOp, View,
};

use super::{FLOATS, dtypes_where};
use crate::case::Case;
use crate::draw::{Data, Draw};
use crate::trial::Standard;
use crate::{Trial, reference};

/// A shape of about `size` elements at most, and up to `most_axes` adjacent axes of it to combine.
fn problem(draw: &mut Draw, size: usize, most_axes: usize) -> (Shape, Range<usize>) {
    let size = draw.budget(size);
    let [outer, length, inner] = match draw.rng.usize(..8) {
        0 => [1, draw.long_length(size), 1],
        1 => [draw.rng.usize(2..6), draw.long_length(size / 4), 1],
        2 => [1, draw.long_length(size / 4), draw.rng.usize(2..6)],
        3 => [draw.long_length(size / 16), draw.length(16), draw.pick(&[1, 1, 3])],
        4 => [1, draw.length(16), draw.long_length(size / 16)],
        5 => draw.shape(2, size).followed_by(&[1])[..].try_into().expect("three axes"),
        _ => draw.shape(3, size)[..].try_into().expect("three axes"),
    };
    let mut split = |length: usize, may_vanish: bool, most_axes: usize| match (2..8)
        .find(|&part| length.is_multiple_of(part))
    {
        Some(part) if most_axes > 1 && draw.one_in(3) => vec![length / part, part],
        _ if length == 1 && may_vanish && draw.rng.bool() => vec![],
        _ => vec![length],
    };
    let parts = [split(outer, true, 2), split(length, false, most_axes), split(inner, true, 2)];
    (parts.concat()[..].into(), parts[0].len()..parts[0].len() + parts[1].len())
}

/// One line of elements on which a mistake in `op` shows, and whose result does not depend on the order.
fn line(draw: &mut Draw, op: ScanOp, dtype: DType, length: usize) -> Vec<Scalar> {
    let real = |x: f64| Scalar::Float(x).cast(dtype);
    let data = draw.pick(&[Data::Whole, Data::Fractions]);
    let mut line = draw.values(data, dtype, length);
    let mut rare = vec![];
    match op {
        ScanOp::Sum if dtype.is_inexact() && data == Data::Whole => {
            // Large partial sums and a small total: a half type must hold neither the one nor hide the other.
            let rise_and_fall = (0..length).map(|i| real(if i < length / 3 { 2.0 } else { -1.0 }));
            rare = std::mem::replace(&mut line, rise_and_fall.collect());
        }
        ScanOp::Prod if dtype.is_integer() => {
            // Even factors would soon wrap the product to zero.
            line = (0..length).map(|_| Scalar::Int((draw.rng.u64(..) | 1).into())).collect();
        }
        ScanOp::Prod => {
            let turn = if dtype == DType::C64 { Scalar::Complex(0.0, 1.0) } else { real(-1.0) };
            line = (0..length).map(|_| draw.pick(&[real(1.0), real(-1.0), turn])).collect();
            rare = [2.0, 0.5, -3.0, 0.3, 1.1].map(real).to_vec();
        }
        ScanOp::Max | ScanOp::Min if draw.one_in(4) => {
            // Nearly all equal, at times to the identity, so that ties decide.
            let level = real(draw.pick(&[0.0, f64::INFINITY, f64::NEG_INFINITY]));
            let others = std::mem::replace(&mut line, vec![level; length]);
            rare = if draw.rng.bool() { others } else { vec![] };
        }
        ScanOp::Max | ScanOp::Min if dtype.is_float() => rare = [-9.0, -5.0, 5.0, 9.0].map(real).to_vec(),
        ScanOp::LogAddExp => rare = [f64::NEG_INFINITY, -200.0, 9.0].map(real).to_vec(),
        _ => {}
    }
    let mut sprinkle = |draw: &mut Draw, values: &[Scalar], count: usize| {
        for _ in 0..count {
            let anywhere = draw.rng.usize(..length);
            line[draw.pick(&[0, length - 1, anywhere, anywhere, anywhere, anywhere])] = draw.pick(values);
        }
    };
    if !rare.is_empty() {
        sprinkle(draw, &rare, 6);
    }
    if dtype.is_float() && draw.one_in(8) {
        sprinkle(draw, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(real), 2);
    }
    line
}

/// An array to combine along `axes`.
fn operand(draw: &mut Draw, op: ScanOp, dtype: DType, shape: &[usize], axes: Range<usize>) -> View {
    if op != ScanOp::Prod && draw.one_in(3) {
        return draw.array(Data::Whole, dtype, shape);
    }
    let [outer, length, inner] =
        [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|part| part.iter().product());
    let mut values = Vec::new();
    for _ in 0..outer {
        let lines: Vec<_> = (0..inner).map(|_| line(draw, op, dtype, length)).collect();
        values.extend((0..length).flat_map(|i| lines.iter().map(move |line| line[i])));
    }
    draw.array_of(dtype, shape, &values)
}

/// How many turns [`dtype_for`] needs to come to every dtype.
const DTYPE_TURNS: usize = 2 * (DType::ALL.len() - 1);

/// A dtype that `op` takes; half the time one of those that models use.
fn dtype_for(draw: &mut Draw, op: ScanOp) -> DType {
    let all = dtypes_where(|dtype| match op {
        ScanOp::Sum | ScanOp::Prod => dtype != DType::Bool,
        ScanOp::Max | ScanOp::Min => dtype != DType::C64,
        ScanOp::LogAddExp => dtype.is_float(),
    });
    if draw.in_turn(&[true, false]) { draw.in_turn(&FLOATS[..3]) } else { draw.in_turn(&all) }
}

fn reduction(draw: &mut Draw, op: ReduceOp, prologue: Formula, shape: Shape, axes: Range<usize>) -> Case {
    let dtype = if op.finds_a_place() { DType::U32 } else { prologue.expr.dtype(prologue.expr.results[0]) };
    let output = draw.contiguous_output(dtype, &[&shape[..axes.start], &shape[axes.end..]].concat());
    draw.finish(Kernel::Reduce(Reduce { op, prologue, shape, axes, output }))
}

/// These reductions of every dtype: long and short, along outer, middle and inner axes.
pub fn reductions(trial: &mut Trial, ops: &[ReduceOp]) {
    for (count, size) in [(DTYPE_TURNS * ops.len(), 12_000), (10, 400_000)] {
        trial.cases(count, Standard::Reference, |draw| {
            let op = draw.in_turn(ops);
            let combiner = reference::combiner(op);
            let (dtype, (shape, axes)) = (dtype_for(draw, combiner), problem(draw, size, 2));
            let prologue = Formula::copy_of(operand(draw, combiner, dtype, &shape, axes.clone()));
            reduction(draw, op, prologue, shape, axes)
        });
    }
}

/// Neither strides nor a prologue change the bits of a reduction, and equal rows give equal sums.
pub fn fused_reductions(trial: &mut Trial) {
    for (count, size) in [(30, 12_000), (5, 200_000)] {
        trial.cases(count, Standard::StepsFirstPlan, |draw| {
            let (shape, axes) = problem(draw, size, 2);
            let prologue = prologue(draw, &shape);
            let op = draw.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Sum, ReduceOp::ArgMax]);
            reduction(draw, op, prologue, shape, axes)
        });
    }
    trial.cases(6, Standard::Reference, |draw| {
        let shape = [draw.rng.usize(2..40), draw.long_length(draw.budget(3000))];
        let values = draw.values(Data::Fractions, DType::F32, shape[1]).repeat(shape[0]);
        let prologue = Formula::copy_of(draw.array_of(DType::F32, &shape, &values));
        Case { period: Some(1), ..reduction(draw, ReduceOp::Sum, prologue, shape.into(), 1..2) }
    });
}

fn prologue(draw: &mut Draw, shape: &[usize]) -> Formula {
    let kind = draw.in_turn(&[0, 1, 2, 3, 4]);
    let dtype = draw.pick(&[DType::F32, DType::F32, DType::BF16]);
    let mut formula = Formula::default();
    let values = draw.values(Data::Fractions, dtype, shape.iter().product());
    let x = formula.input(Input::Array(draw.array_of(dtype, shape, &values)));
    let mut other =
        |formula: &mut Formula| formula.input(Input::Array(draw.array(Data::Fractions, dtype, shape)));
    let result = match kind {
        0 => x,
        1 => {
            let y = other(&mut formula);
            formula.expr.push(Op::Binary(BinaryOp::Mul, x, y), dtype)
        }
        2 => {
            let y = other(&mut formula);
            let difference = formula.expr.push(Op::Binary(BinaryOp::Sub, x, y), dtype);
            formula.expr.push(Op::Unary(UnaryOp::Exp, difference), dtype)
        }
        3 => {
            let wider = if dtype.is_half() { DType::F32 } else { DType::F64 };
            let (wide, factor) =
                (formula.expr.push(Op::Cast(x), wider), formula.scalar(Scalar::Float(0.3), wider));
            formula.expr.push(Op::Binary(BinaryOp::Mul, wide, factor), wider)
        }
        _ => {
            let placement = draw.placement();
            let offsets = formula.input(Input::Offsets(draw.arena.layout(shape, placement, 4)));
            let weight = formula.expr.push(Op::Cast(offsets), dtype);
            formula.expr.push(Op::Binary(BinaryOp::Mul, x, weight), dtype)
        }
    };
    formula.expr.results.push(result);
    formula
}

/// Every scan of every dtype, in both directions, with and without each element in its own total.
pub fn scans(trial: &mut Trial) {
    const OPS: [ScanOp; 5] = [ScanOp::Sum, ScanOp::Max, ScanOp::LogAddExp, ScanOp::Prod, ScanOp::Min];
    // The long ones come first, while it is the turn of `float32`.
    for (count, size) in [(10, 150_000), (DTYPE_TURNS * OPS.len(), 8000)] {
        trial.cases(count, Standard::Reference, |draw| {
            let op = draw.in_turn(&OPS);
            let (dtype, (shape, axes)) = (dtype_for(draw, op), problem(draw, size, 1));
            let input = operand(draw, op, dtype, &shape, axes.clone());
            let output = draw.contiguous_output(dtype, &shape);
            let (reverse, inclusive) = (draw.rng.bool(), draw.rng.bool());
            draw.finish(Kernel::Scan(Scan { op, input, axis: axes.start, reverse, inclusive, output }))
        });
    }
}
