//! Products with something fused after them. The epilogues are few, as each is compiled anew.

use wootz_kernel::BinaryOp::{Add, Le, Max, Mul};
use wootz_kernel::{DType, Formula, Input, Kernel, Layout, Matmul, Op, Scalar, UnaryOp, View};

use super::layers::{Images, Layer};
use super::matmul::{ALL_TRANSPOSES, Family, Recipe};
use crate::Trial;
use crate::draw::{Data, Draw, Placement};
use crate::trial::Standard;

/// None has more than four operands, which is the least that a back end allows.
#[derive(Clone, Copy)]
pub(super) enum Epilogue {
    /// `product · scale + bias`, with a scale for each row and a bias for each column. It must not be contracted.
    Affine,
    /// `x = product + residual`, and an activation of `x`.
    Residual,
    /// The product itself, a cast of it, and whether it is on or below the diagonal.
    Casts,
}

impl Epilogue {
    pub const ALL: [Epilogue; 3] = [Self::Affine, Self::Residual, Self::Casts];

    pub fn formula(self, draw: &mut Draw, dtype: DType, shape: &[usize]) -> Formula {
        let (m, n) = (shape[shape.len() - 2], shape[shape.len() - 1]);
        let mut formula = Formula::default();
        let product = formula.expr.push(Op::Product, dtype);
        let mut input = |formula: &mut Formula, stored: &[usize]| {
            let view = draw.array(Data::Fractions, dtype, stored);
            formula.input(Input::Array(view.with_layout(view.layout.broadcast(shape))))
        };
        let binary = |formula: &mut Formula, op, x, y| formula.expr.push(Op::Binary(op, x, y), dtype);
        formula.expr.results = match self {
            Self::Affine => {
                let (scale, bias) = (input(&mut formula, &[m, 1]), input(&mut formula, &[n]));
                let scaled = binary(&mut formula, Mul, product, scale);
                vec![binary(&mut formula, Add, scaled, bias)]
            }
            Self::Residual => {
                let residual = input(&mut formula, shape);
                let x = binary(&mut formula, Add, product, residual);
                let factor =
                    formula.scalar(Scalar::Float(if dtype.is_integer() { 3.0 } else { 0.07 }), dtype);
                let scaled = binary(&mut formula, Mul, x, factor);
                let activated = if dtype.is_float() {
                    let gate = formula.expr.push(Op::Unary(UnaryOp::Erf, scaled), dtype);
                    binary(&mut formula, Mul, x, gate)
                } else {
                    binary(&mut formula, if dtype.is_integer() { Max } else { Add }, x, scaled)
                };
                vec![activated, x]
            }
            Self::Casts => {
                // The offsets of this layout are `m + column - row`.
                let mut diagonals = Layout { offset: m, ..Layout::contiguous(&[m, n]) };
                diagonals.strides[0] = -1;
                let diagonal = formula.input(Input::Offsets(diagonals.broadcast(shape)));
                let main = formula.scalar(Scalar::Int(m as i128), DType::I64);
                let is_below = formula.expr.push(Op::Binary(Le, diagonal, main), DType::Bool);
                let other = if dtype == DType::F32 { DType::BF16 } else { DType::F32 };
                vec![product, formula.expr.push(Op::Cast(product), other), is_below]
            }
        };
        formula
    }
}

/// `max(product · scale + shift + residual, 0)` on dense arrays, as at the end of a residual block.
fn block_end(draw: &mut Draw, dtype: DType, shape: &[usize]) -> Formula {
    let mut formula = Formula::default();
    let mut x = formula.expr.push(Op::Product, dtype);
    for (op, stored) in [(Mul, &shape[1..]), (Add, &shape[1..]), (Add, shape)] {
        let view = draw.placed(Data::Fractions, dtype, stored, Placement::DENSE);
        let operand = formula.input(Input::Array(view.with_layout(view.layout.broadcast(shape))));
        x = formula.expr.push(Op::Binary(op, x, operand), dtype);
    }
    let zero = formula.scalar(Scalar::Float(0.0), dtype);
    formula.expr.results = vec![formula.expr.push(Op::Binary(Max, x, zero), dtype)];
    formula
}

pub(super) fn any_outputs(draw: &mut Draw, Formula { expr, .. }: &Formula, shape: &[usize]) -> Vec<View> {
    expr.results.iter().map(|&result| draw.output(expr.dtype(result), shape)).collect()
}

/// An epilogue has the bits of its separate steps, and neither it nor the outputs change the product's.
pub fn epilogues(trial: &mut Trial, dtypes: &[DType]) {
    use Family::*;
    // Sums of whole numbers are the same by every plan. Those of fractions show a change of order.
    for (count, standard, data) in
        [(12, Standard::StepsSampled, Data::Whole), (8, Standard::StepsFirstPlan, Data::Fractions)]
    {
        trial.cases(count, standard, |draw| {
            let epilogue = draw.in_turn(&Epilogue::ALL);
            let family = draw.in_turn(&[Tiles, Thin, Deep, Batched]);
            let (dtype, transposes) = (draw.pick(dtypes), draw.pick(&ALL_TRANSPOSES));
            let (matmul, shape) = Recipe { dtype, transposes, family, data }.draw(draw);
            let epilogue = epilogue.formula(draw, dtype, &shape);
            let outputs = any_outputs(draw, &epilogue, &shape);
            draw.finish(Kernel::Matmul(Matmul { epilogue, outputs, ..matmul }))
        });
    }
}

/// As [`epilogues`], for convolutions and their weight gradients.
pub fn layer_epilogues(trial: &mut Trial, layers: &[Layer]) {
    trial.cases(layers.len(), Standard::StepsSampled, |draw| {
        let problem = draw.in_turn(layers).problem(draw, Images::Aligned, Data::Whole);
        let epilogue = block_end(draw, problem.dtype, &problem.matrix());
        let output = draw.arena.reserve(problem.dtype, &problem.matrix(), Placement::DENSE);
        problem.case(draw, epilogue, vec![output])
    });
    trial.cases(2 * layers.len(), Standard::StepsFirstPlan, |draw| {
        let problem = draw.in_turn(layers).problem(draw, Images::Ragged, Data::Fractions);
        let epilogue = draw.pick(&Epilogue::ALL);
        let epilogue = epilogue.formula(draw, problem.dtype, &problem.matrix());
        let outputs = any_outputs(draw, &epilogue, &problem.matrix());
        problem.case(draw, epilogue, outputs)
    });
}
