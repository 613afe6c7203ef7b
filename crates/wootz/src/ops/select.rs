//! Choosing between two operands, element by element.

use wootz_kernel::Op;

use super::operand::common_shape;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Operand, Result};

/// `x` where `condition` is true or not zero, and `y` elsewhere: NumPy's `where`.
///
/// ```
/// # use wootz::*;
/// let x = Array::from_slice(&[-2.0f32, 3.0], &[2])?;
/// assert_eq!(select(x.greater(0)?, &x, &x * 0.5)?.to_vec::<f32>()?, [-1.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn select(condition: impl Into<Operand>, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Array> {
    choose(&condition.into(), &x.into(), &y.into())
}

fn choose(condition: &Operand, x: &Operand, y: &Operand) -> Result<Array> {
    let shape = common_shape("where", condition.shape(), &common_shape("where", x.shape(), y.shape())?)?;
    let (dtype, condition) = (x.promote(y), condition.spread("where", &shape, DType::Bool)?);
    Array::apply(Select, [condition, x.spread("where", &shape, dtype)?, y.spread("where", &shape, dtype)?])
}

struct Select;

impl Primitive for Select {
    fn name(&self) -> &'static str {
        "where"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[1].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Elementwise(Op::Select(0, 1, 2))
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        select(&call.inputs[0], tangents.or_zeros(call, 1)?, tangents.or_zeros(call, 2)?).map(Some)
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let condition = &call.inputs[0];
        if wrt == 1 { select(condition, cotangent, 0) } else { select(condition, 0, cotangent) }.map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        select(&inputs[0], &inputs[1], &inputs[2])
    }
}
