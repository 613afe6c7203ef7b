//! Elementwise functions of two operands, which are promoted to one dtype and broadcast to one shape.

use wootz_kernel::{BinaryOp, Op};

use super::operand::{common_shape, inexact};
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Error, Operand, Result, complex, select};

macro_rules! binary_functions {
    ($($method:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $method(&self, other: impl Into<Operand>) -> Result<Array> {
            binary(stringify!($method), BinaryOp::$op, self.into(), other.into())
        }
    )*};
}

impl Array {
    binary_functions! {
        add Add "`x + y`.",
        sub Sub "`x - y`.",
        mul Mul "`x · y`.",
        div Div "`x / y`, in floating point.",
        floor_divide FloorDiv "The quotient rounded down. For integers, `x // 0` is 0.",
        remainder Rem "The remainder, with the divisor's sign. For integers, `x % 0` is `x`.",
        pow Pow "`x` to the power `y`. An integer to a negative power is 0.",
        maximum Max "The greater of the two, or NaN if either is. At a tie, `y` gets the gradient.",
        minimum Min "The lesser of the two, or NaN if either is. At a tie, `y` gets the gradient.",
        atan2 Atan2 "The angle of the point whose ordinate is `self` and whose abscissa is `other`.",
        logaddexp LogAddExp "`log(exp(x) + exp(y))`, without overflow.",
        bitwise_and And "The bits set in both.",
        bitwise_or Or "The bits set in either.",
        bitwise_xor Xor "The bits set in exactly one.",
        left_shift Shl "`x << y`. A count of the type's width or more shifts every bit out.",
        right_shift Shr "`x >> y`. Signed types fill with their sign.",
        equal Eq "Whether `x == y`.",
        not_equal Ne "Whether `x != y`.",
        less Lt "Whether `x < y`.",
        less_equal Le "Whether `x <= y`.",
    }

    /// Whether `x > y`.
    pub fn greater(&self, other: impl Into<Operand>) -> Result<Array> {
        binary("greater", BinaryOp::Lt, other.into(), self.into())
    }

    /// Whether `x >= y`.
    pub fn greater_equal(&self, other: impl Into<Operand>) -> Result<Array> {
        binary("greater_equal", BinaryOp::Le, other.into(), self.into())
    }

    /// Threefry-2x32 of this key and a counter, all `uint64`.
    pub(crate) fn threefry(&self, counter: Array) -> Result<Array> {
        binary("random", BinaryOp::Threefry, self.into(), counter.into())
    }
}

pub(super) fn binary(name: &'static str, op: BinaryOp, x: Operand, y: Operand) -> Result<Array> {
    let promoted = x.promote(&y);
    let dtype = match op {
        BinaryOp::Div | BinaryOp::Atan2 | BinaryOp::LogAddExp => inexact(promoted),
        BinaryOp::Complex => DType::F32,
        // Kernels do no arithmetic on bool.
        _ if promoted == DType::Bool && op.result(promoted).is_none() => DType::U8,
        _ => promoted,
    };
    let shape = common_shape(name, x.shape(), y.shape())?;
    let (x, y) = (x.into_spread(name, &shape, dtype)?, y.into_spread(name, &shape, dtype)?);
    if dtype == DType::C64 && op.result(dtype).is_none() {
        return super::complex::binary(name, op, &x, &y);
    }
    if dtype == DType::C64 && op == BinaryOp::Div {
        return super::complex::quotient(&x, &y, |x, y| Array::apply(Binary { name, op }, [x, y]));
    }
    let result = Array::apply(Binary { name, op }, [x, y])?;
    let is_shift = matches!(op, BinaryOp::Shl | BinaryOp::Shr);
    if (promoted, dtype) == (DType::Bool, DType::U8) && !is_shift {
        result.astype(promoted)
    } else {
        Ok(result)
    }
}

struct Binary {
    name: &'static str,
    op: BinaryOp,
}

impl Binary {
    /// `t` times the partial derivative for operand `wrt`. The Jacobian is diagonal, so this serves both
    /// directions.
    fn scaled_partial(&self, call: &Call, t: &Array, wrt: usize) -> Result<Option<Array>> {
        use BinaryOp::*;
        let (x, y, z) = (&call.inputs[0], &call.inputs[1], call.output);
        let if_chosen = |x_wins: Array| if wrt == 0 { select(x_wins, t, 0) } else { select(x_wins, 0, t) };
        Ok(Some(match (self.op, wrt) {
            (FloorDiv | And | Or | Xor | Shl | Shr | Eq | Ne | Lt | Le | Threefry, _) => return Ok(None),
            (Add, _) | (Sub | Rem, 0) => t.clone(),
            (Sub, _) => -t,
            (Mul, _) => t * &call.inputs[1 - wrt],
            (Div, 0) => t / y,
            (Div, _) => -t * (z / y),
            (Rem, _) => -t * x.floor_divide(y)?,
            // The selections keep 0 · ∞ out of x⁰ and 0ʸ, which are constant.
            (Pow, 0) => t * (y * x.pow(select(y.equal(0)? & x.equal(0)?, 0, y - 1)?)?),
            (Pow, _) => t * (z * select(x.equal(0)?, 1, x)?.log()?),
            (Max, _) => if_chosen(x.greater(y)?)?,
            (Min, _) => if_chosen(x.less(y)?)?,
            (Atan2, _) => {
                // Squares overflow float16 from 256 on.
                let (x, y) = (x.widened()?, y.widened()?);
                let squares = x.square()? + y.square()?;
                (t * if wrt == 0 { y } else { -x } / squares).astype(t.dtype())?
            }
            (LogAddExp, _) => t * logaddexp_share(&call.inputs[wrt], &call.inputs[1 - wrt])?,
            (Complex, 0) => complex(t, 0)?,
            (Complex, _) => complex(0, t)?,
        }))
    }
}

/// The derivative of `logaddexp(x, y)` by `x`. Equal infinities share it, as other equal numbers do.
pub(super) fn logaddexp_share(x: &Array, y: &Array) -> Result<Array> {
    select(x.isinf()? & x.equal(y)?, 0, x - y)?.sigmoid()
}

impl Primitive for Binary {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let found = inputs[0].dtype();
        let unsupported = Error::DType { op: self.name, found, needed: "bool or integers" };
        Ok(Spec::new(inputs[0].shape(), self.op.result(found).ok_or(unsupported)?))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Elementwise(Op::Binary(self.op, 0, 1))
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.sum(|wrt, tangent| self.scaled_partial(call, tangent, wrt))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        match self.op {
            BinaryOp::Complex => if wrt == 0 { cotangent.real() } else { cotangent.imag() }.map(Some),
            // conj(∂ · conj(t)) is conj(∂) · t, the adjoint. Real numbers are their own conjugates.
            _ => self.scaled_partial(call, &cotangent.conj()?, wrt)?.map(|term| term.conj()).transpose(),
        }
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        binary(self.name, self.op, (&inputs[0]).into(), (&inputs[1]).into())
    }
}
