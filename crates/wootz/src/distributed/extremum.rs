//! The greatest and least over the members.
//!
//! Neither library promises anything of NaN or of the two zeros, so floats travel as integers of the same order.

use wootz_kernel::{ExchangeOp, Op};

use super::Group;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Result, complex, select};

impl Group {
    /// The greatest of the members' `x` at each place, or NaN if one is. Members that tie share the gradient.
    pub fn all_max(&self, x: &Array) -> Result<Array> {
        self.extremum(ExchangeOp::AllMax, x)
    }

    /// The least of the members' `x` at each place, or NaN if one is. Members that tie share the gradient.
    pub fn all_min(&self, x: &Array) -> Result<Array> {
        self.extremum(ExchangeOp::AllMin, x)
    }

    fn extremum(&self, op: ExchangeOp, x: &Array) -> Result<Array> {
        match x.dtype() {
            dtype if !dtype.is_inexact() || !self.is_launched() => self.reduce(op, x),
            DType::C64 => self.complex_extremum(op, x),
            dtype => self.real_extremum(op, &x.astype(dtype.widened())?)?.astype(dtype),
        }
    }

    fn real_extremum(&self, op: ExchangeOp, x: &Array) -> Result<Array> {
        let (integers, most) = match x.dtype() {
            DType::F32 => (DType::I32, i32::MAX.into()),
            _ => (DType::I64, i64::MAX),
        };
        // The bits of negative floats count the wrong way. This is its own inverse, and takes both ends to a NaN.
        let turned = |bits: Array| select(bits.less(0)?, bits.bitwise_xor(most)?, &bits);
        let winner = if op == ExchangeOp::AllMax { most } else { !most };
        let keys = select(x.isnan()?, winner, turned(x.view(integers)?)?)?;
        let value = turned(self.reduce(op, &keys)?)?.view(x.dtype())?;
        Array::apply(Extremum { group: self.clone() }, [value, x.clone()])
    }

    /// By the real part, and among equals by the imaginary part.
    fn complex_extremum(&self, op: ExchangeOp, z: &Array) -> Result<Array> {
        let loser = if op == ExchangeOp::AllMax { f64::NEG_INFINITY } else { f64::INFINITY };
        let x = select(z.isnan()?, f64::NAN, z.real()?)?;
        let best = self.real_extremum(op, &x)?;
        let y = select(x.equal(&best)?, z.imag()?, select(x.isnan()?, &x, loser)?)?;
        complex(best, self.real_extremum(op, &y)?)
    }
}

/// Its first input, with the derivative that the extremum of the members' second inputs has.
struct Extremum {
    group: Group,
}

impl Extremum {
    /// `t` times the derivative of the result by this member's element.
    fn weighted(&self, call: &Call, t: &Array) -> Result<Array> {
        let x = &call.inputs[1];
        let is_extreme = x.equal(call.output)? | x.isnan()?;
        let ties = self.group.all_sum(&is_extreme.astype(DType::I32)?)?;
        select(is_extreme, t.div(ties)?, 0)
    }
}

impl Primitive for Extremum {
    fn name(&self) -> &'static str {
        "extremum"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Elementwise(Op::Cast(0))
    }

    fn communicates(&self) -> bool {
        true
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        self.group.all_sum(&self.weighted(call, &tangents.or_zeros(call, 1)?)?).map(Some)
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        (wrt == 1).then(|| self.weighted(call, &self.group.sum_gradients(cotangent)?)).transpose()
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(Extremum { group: self.group.clone() }, inputs.iter().cloned())
    }
}
