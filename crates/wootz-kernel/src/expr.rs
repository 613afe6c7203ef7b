//! Elementwise expressions: the unit of fusion.
//!
//! Fusion must not change a result, so a back end computes an operation to the same bits wherever it
//! stands: alone, inside a longer expression, before a reduction or after a product. Every result is
//! rounded to its dtype, and no two operations are contracted into one. The half types compute in
//! `float32` and round once per operation. Integers wrap.

use crate::{DType, Kind};

/// A function of one value. Its result has the operand's dtype, except for the parts of a complex number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// `-x`.
    Neg,
    /// `|x|`.
    Abs,
    /// -1, 0 or 1; NaN stays NaN.
    Sign,
    /// Logical on bool, bitwise on integers.
    Not,
    /// The nearest whole number that is not greater.
    Floor,
    /// The nearest whole number that is not less.
    Ceil,
    /// Ties go to even.
    Round,
    /// The nearest whole number towards zero.
    Trunc,
    /// The square root.
    Sqrt,
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// `e` to the power of `x`.
    Exp,
    /// `exp(x) - 1`, accurate near zero.
    Expm1,
    /// The natural logarithm.
    Log,
    /// The logarithm to base 2.
    Log2,
    /// The logarithm to base 10.
    Log10,
    /// `log(1 + x)`, accurate near zero.
    Log1p,
    /// The sine of an angle in radians.
    Sin,
    /// The cosine of an angle in radians.
    Cos,
    /// The tangent of an angle in radians.
    Tan,
    /// The inverse sine, from -π/2 to π/2.
    Asin,
    /// The inverse cosine, from 0 to π.
    Acos,
    /// The inverse tangent, from -π/2 to π/2.
    Atan,
    /// The hyperbolic sine.
    Sinh,
    /// The hyperbolic cosine.
    Cosh,
    /// The hyperbolic tangent.
    Tanh,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse hyperbolic tangent.
    Atanh,
    /// The error function.
    Erf,
    /// In `float32`, N. Juffa's fit with fused multiply-adds, on which random normals depend.
    ErfInv,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The real part of a `complex64`, as a `float32`.
    Real,
    /// The imaginary part of a `complex64`, as a `float32`.
    Imag,
}

impl UnaryOp {
    /// Every unary operation.
    pub const ALL: [UnaryOp; 33] = {
        use UnaryOp::*;
        [
            Neg, Abs, Sign, Not, Floor, Ceil, Round, Trunc, Sqrt, Rsqrt, Exp, Expm1, Log, Log2, Log10, Log1p,
            Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, ErfInv, Sigmoid,
            Real, Imag,
        ]
    };

    /// The dtype of the result, or `None` if back ends need not support this operand.
    pub fn result(self, operand: DType) -> Option<DType> {
        let supported = match self {
            Self::Real | Self::Imag => return (operand == DType::C64).then_some(DType::F32),
            Self::Neg => operand != DType::Bool,
            Self::Abs | Self::Sign => operand.is_integer() || operand.is_float(),
            Self::Not => !operand.is_inexact(),
            _ => operand.is_float(),
        };
        supported.then_some(operand)
    }
}

/// A function of two values of one dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// `x + y`.
    Add,
    /// `x - y`.
    Sub,
    /// `x · y`.
    Mul,
    /// Correctly rounded for real numbers. A complex quotient scales its operands, so as not to overflow.
    Div,
    /// `floor(x / y)`; for integers, `x // 0` is 0.
    FloorDiv,
    /// Takes the divisor's sign; for integers, `x % 0` is `x`.
    Rem,
    /// An integer to a negative power is 0.
    Pow,
    /// `x` if it is greater or NaN, else `y`.
    Max,
    /// `x` if it is less or NaN, else `y`.
    Min,
    /// The angle of the point whose ordinate is `x` and whose abscissa is `y`.
    Atan2,
    /// `log(exp(x) + exp(y))` without overflow; right for infinities of either sign.
    LogAddExp,
    /// The bits set in both.
    And,
    /// The bits set in either.
    Or,
    /// The bits set in exactly one.
    Xor,
    /// A count that is negative, or at least the width, shifts every bit out.
    Shl,
    /// As `Shl`; signed types fill with their sign.
    Shr,
    /// `x == y`, which is false for NaN.
    Eq,
    /// `x != y`, which is true for NaN.
    Ne,
    /// `x < y`. For `>`, exchange the operands.
    Lt,
    /// `x <= y`. For `>=`, exchange the operands.
    Le,
    /// The complex number with these two `float32` parts.
    Complex,
    /// Threefry-2x32 with 20 rounds, of a key and a counter. Each `uint64` has word 0 in its low half.
    Threefry,
}

impl BinaryOp {
    /// Every binary operation.
    pub const ALL: [BinaryOp; 22] = {
        use BinaryOp::*;
        [
            Add, Sub, Mul, Div, FloorDiv, Rem, Pow, Max, Min, Atan2, LogAddExp, And, Or, Xor, Shl, Shr, Eq,
            Ne, Lt, Le, Complex, Threefry,
        ]
    };

    /// The dtype of the result, or `None` if back ends need not support these operands.
    pub fn result(self, operands: DType) -> Option<DType> {
        let ordered = operands.is_integer() || operands.is_float();
        let supported = match self {
            Self::Eq | Self::Ne => return Some(DType::Bool),
            Self::Lt | Self::Le => return ordered.then_some(DType::Bool),
            Self::Complex => return (operands == DType::F32).then_some(DType::C64),
            Self::Add | Self::Sub | Self::Mul => operands.kind() != Kind::Bool,
            Self::Div => operands.is_inexact(),
            Self::FloorDiv | Self::Rem | Self::Pow | Self::Max | Self::Min => ordered,
            Self::Atan2 | Self::LogAddExp => operands.is_float(),
            Self::And | Self::Or | Self::Xor => !operands.is_inexact(),
            Self::Shl | Self::Shr => operands.is_integer(),
            Self::Threefry => operands == DType::U64,
        };
        supported.then_some(operands)
    }
}

/// The result of an instruction, named by the instruction's place in its expression.
pub type Value = usize;

/// What an instruction computes, from earlier values only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The element of this entry of [`Formula::inputs`](crate::Formula::inputs).
    Input(usize),
    /// This entry of [`Formula::scalars`](crate::Formula::scalars), cast to the instruction's dtype.
    Scalar(usize),
    /// In an epilogue, the element of the product, already rounded to its dtype.
    Product,
    /// Converts to the instruction's dtype as Rust's `as` does: integers wrap, and a float truncates and
    /// saturates, NaN becoming 0. Anything but zero is true. A real type takes the real part, and a half
    /// type is reached through `float32`.
    Cast(Value),
    /// A function of one value.
    Unary(UnaryOp, Value),
    /// A function of two values.
    Binary(BinaryOp, Value, Value),
    /// The second value where the first, a bool, is true; else the third.
    Select(Value, Value, Value),
}

impl Op {
    /// The values that this reads.
    pub fn operands(self) -> impl Iterator<Item = Value> {
        let (values, count) = match self {
            Self::Input(_) | Self::Scalar(_) | Self::Product => ([0; 3], 0),
            Self::Cast(x) | Self::Unary(_, x) => ([x, 0, 0], 1),
            Self::Binary(_, x, y) => ([x, y, 0], 2),
            Self::Select(condition, x, y) => ([condition, x, y], 3),
        };
        values.into_iter().take(count)
    }
}

/// One step of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// What it computes.
    pub op: Op,
    /// The dtype of its result.
    pub dtype: DType,
}

/// A typed list of instructions in single-assignment form.
///
/// It holds no sizes and no scalar values, so it can be the key of a compiled kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    /// The steps, each after those that it reads.
    pub instructions: Vec<Instruction>,
    /// The value of each output, in order.
    pub results: Vec<Value>,
}

impl Expr {
    /// Appends an instruction.
    pub fn push(&mut self, op: Op, dtype: DType) -> Value {
        self.instructions.push(Instruction { op, dtype });
        self.instructions.len() - 1
    }

    /// The dtype of a value.
    pub fn dtype(&self, value: Value) -> DType {
        self.instructions[value].dtype
    }
}
