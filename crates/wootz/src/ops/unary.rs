//! Elementwise functions of one array.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI};

use wootz_kernel::{Op, UnaryOp};

use super::operand::inexact;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Error, Result, complex, select};

/// Defines methods that compute in floating point, turning bool and integers into `float32` first.
macro_rules! float_functions {
    ($($method:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $method(&self) -> Result<Array> {
            self.astype(inexact(self.dtype()))?.unary(stringify!($method), UnaryOp::$op)
        }
    )*};
}

impl Array {
    float_functions! {
        sqrt Sqrt "The square root.",
        rsqrt Rsqrt "One over the square root.",
        exp Exp "`e` to the power of each element.",
        expm1 Expm1 "`exp(x) - 1`, accurate near zero.",
        log Log "The natural logarithm.",
        log2 Log2 "The logarithm to base 2.",
        log10 Log10 "The logarithm to base 10.",
        log1p Log1p "`log(1 + x)`, accurate near zero.",
        sin Sin "The sine.",
        cos Cos "The cosine.",
        tan Tan "The tangent.",
        asin Asin "The inverse sine.",
        acos Acos "The inverse cosine.",
        atan Atan "The inverse tangent.",
        sinh Sinh "The hyperbolic sine.",
        cosh Cosh "The hyperbolic cosine.",
        tanh Tanh "The hyperbolic tangent.",
        asinh Asinh "The inverse hyperbolic sine.",
        acosh Acosh "The inverse hyperbolic cosine.",
        atanh Atanh "The inverse hyperbolic tangent.",
        erf Erf "The error function.",
        erfinv ErfInv "The inverse error function.",
        sigmoid Sigmoid "`1 / (1 + exp(-x))`.",
    }

    /// `-x`.
    pub fn negative(&self) -> Result<Array> {
        self.unary("negative", UnaryOp::Neg)
    }

    /// The absolute value, which for `complex64` is `float32`.
    pub fn abs(&self) -> Result<Array> {
        self.unary_unless(self.dtype() == DType::Bool, "abs", UnaryOp::Abs)
    }

    /// -1, 0 or 1, and 0 for NaN; for a complex number, `z / |z|`.
    pub fn sign(&self) -> Result<Array> {
        let sign = self.unary_unless(self.dtype() == DType::Bool, "sign", UnaryOp::Sign)?;
        if self.dtype().is_float() { select(self.isnan()?, 0, sign) } else { Ok(sign) }
    }

    /// The nearest whole number that is not greater.
    pub fn floor(&self) -> Result<Array> {
        self.unary_unless(!self.dtype().is_inexact(), "floor", UnaryOp::Floor)
    }

    /// The nearest whole number that is not less.
    pub fn ceil(&self) -> Result<Array> {
        self.unary_unless(!self.dtype().is_inexact(), "ceil", UnaryOp::Ceil)
    }

    /// The nearest whole number towards zero.
    pub fn trunc(&self) -> Result<Array> {
        self.unary_unless(!self.dtype().is_inexact(), "trunc", UnaryOp::Trunc)
    }

    /// The nearest whole number; ties go to the even one.
    pub fn round(&self) -> Result<Array> {
        self.unary_unless(!self.dtype().is_inexact(), "round", UnaryOp::Round)
    }

    /// The nearest number with `decimals` digits after the point, or with a negative count, zeros before it.
    pub fn round_to(&self, decimals: i32) -> Result<Array> {
        if decimals == 0 || (decimals > 0 && !self.dtype().is_inexact()) {
            return self.round();
        }
        let wide =
            self.astype(if self.dtype().is_inexact() { self.dtype().widened() } else { DType::F64 })?;
        let scale = 10f64.powf(f64::from(decimals).abs());
        let rounded =
            if decimals > 0 { (&wide * scale).round()? / scale } else { (&wide / scale).round()? * scale };
        // Where the scaling overflows, there were no such digits to lose, or none to keep.
        let overflowed = if decimals > 0 { wide.clone() } else { select(wide.isfinite()?, 0, &wide)? };
        select(rounded.isfinite()?, rounded, overflowed)?.astype(self.dtype())
    }

    /// Every bit flipped; for bool, the logical opposite.
    pub fn bitwise_invert(&self) -> Result<Array> {
        self.unary("bitwise_invert", UnaryOp::Not)
    }

    /// The real part.
    pub fn real(&self) -> Result<Array> {
        self.unary_unless(self.dtype() != DType::C64, "real", UnaryOp::Real)
    }

    /// The imaginary part.
    pub fn imag(&self) -> Result<Array> {
        if self.dtype() == DType::C64 { self.unary("imag", UnaryOp::Imag) } else { self.zeros_like() }
    }

    /// `x · x`.
    pub fn square(&self) -> Result<Array> {
        self.mul(self)
    }

    /// `1 / x`.
    pub fn reciprocal(&self) -> Result<Array> {
        self.ones_like()?.div(self)
    }

    /// Radians as degrees.
    pub fn degrees(&self) -> Result<Array> {
        self.mul(180.0 / PI)
    }

    /// Degrees as radians.
    pub fn radians(&self) -> Result<Array> {
        self.mul(PI / 180.0)
    }

    fn unary_unless(&self, changes_nothing: bool, name: &'static str, op: UnaryOp) -> Result<Array> {
        if changes_nothing { Ok(self.clone()) } else { self.unary(name, op) }
    }

    fn unary(&self, name: &'static str, op: UnaryOp) -> Result<Array> {
        if self.dtype() == DType::C64 && op.result(DType::C64).is_none() {
            return super::complex::unary(name, op, self);
        }
        Array::apply(Unary { name, op }, [self.clone()])
    }
}

#[derive(Clone, Copy)]
struct Unary {
    name: &'static str,
    op: UnaryOp,
}

impl Unary {
    /// `t · f′(x)`, where `y = f(x)`. The Jacobian is diagonal, so this serves both directions.
    fn scaled_derivative(self, x: &Array, y: &Array, t: &Array) -> Result<Option<Array>> {
        use UnaryOp::*;
        // Squares overflow float16 from 256 on.
        let square = || x.widened()?.square();
        Ok(Some(match self.op {
            Sign | Not | Floor | Ceil | Round | Trunc => return Ok(None),
            Neg => -t,
            Abs => t * x.sign()?,
            Sqrt => t / (2 * y),
            Rsqrt => t * (-0.5 * y / x),
            Exp => t * y,
            Expm1 => t * x.exp()?,
            Log => t / x,
            Log2 => t / (x * LN_2),
            Log10 => t / (x * LN_10),
            Log1p => t / (1 + x),
            Sin => t * x.cos()?,
            Cos => -t * x.sin()?,
            Tan => t * (1 + y * y),
            Asin => t * (1 - x * x).rsqrt()?,
            Acos => -t * (1 - x * x).rsqrt()?,
            Atan => (t / (1 + square()?)).astype(t.dtype())?,
            Sinh => t * x.cosh()?,
            Cosh => t * x.sinh()?,
            Tanh => t * (1 - y * y),
            Asinh => (t * (square()? + 1).rsqrt()?).astype(t.dtype())?,
            Acosh => (t * (square()? - 1).rsqrt()?).astype(t.dtype())?,
            Atanh => t / (1 - x * x),
            Erf => t * (FRAC_2_SQRT_PI * (-x * x).exp()?),
            ErfInv => t * ((y * y).exp()? / FRAC_2_SQRT_PI),
            Sigmoid => t * (y * (1 - y)),
            Real => t.real()?,
            Imag => t.imag()?,
        }))
    }
}

impl Primitive for Unary {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let needed = if self.op == UnaryOp::Not { "bool or integers" } else { "numbers" };
        let found = inputs[0].dtype();
        let dtype = self.op.result(found).ok_or(Error::DType { op: self.name, found, needed })?;
        Ok(Spec::new(inputs[0].shape(), dtype))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Elementwise(Op::Unary(self.op, 0))
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.sum(|_, tangent| self.scaled_derivative(&call.inputs[0], call.output, tangent))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        match self.op {
            UnaryOp::Real => complex(cotangent, 0).map(Some),
            UnaryOp::Imag => complex(0, cotangent).map(Some),
            _ => self.scaled_derivative(&call.inputs[0], call.output, cotangent),
        }
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(*self, [inputs[0].clone()])
    }
}
