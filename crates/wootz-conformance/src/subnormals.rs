//! The one concession, to a back end that does not [keep subnormals](Backend::keeps_subnormals).
//!
//! An operand or a result of arithmetic that is subnormal as a `float32` may count as a zero of its sign. What is only
//! moved may not, and no `float16` is that small.

use wootz_kernel::{Backend, DType, Kernel, Op, Scalar};

use crate::case::Case;
use crate::reference::{self, Estimate};

/// Whether a subnormal number of this dtype is one as a `float32`.
pub fn has_range_of_f32(dtype: DType) -> bool {
    matches!(dtype, DType::BF16 | DType::F32 | DType::C64)
}

pub fn is_arithmetic(op: Op) -> bool {
    matches!(op, Op::Cast(_) | Op::Unary(..) | Op::Binary(..))
}

/// `x` with a zero for each part that is subnormal.
pub fn flushed(x: Scalar, dtype: DType) -> Scalar {
    let flush = |part: f64| if part.abs() < f32::MIN_POSITIVE.into() { 0_f64.copysign(part) } else { part };
    match x {
        Scalar::Float(x) if has_range_of_f32(dtype) => Scalar::Float(flush(x)),
        Scalar::Complex(real, imag) => Scalar::Complex(flush(real), flush(imag)),
        _ => x,
    }
}

pub fn is_subnormal(x: Scalar, dtype: DType) -> bool {
    let zeroed = flushed(x, dtype);
    [(x.real(), zeroed.real()), (x.imag(), zeroed.imag())]
        .iter()
        .any(|&(part, zero)| part != 0.0 && zero == 0.0)
}

/// What such a back end may give in place of the reference's results.
pub struct Concession {
    /// Whether each output is the result of arithmetic.
    is_computed: Vec<bool>,
    /// The reference's outputs for each choice of a map's inputs to flush. Only maps are given subnormal operands.
    /// Attention's gradient makes its own, of tiny weights, and then scales them up: it has a wider tolerance here.
    alternatives: Vec<Vec<Vec<Estimate>>>,
}

impl Concession {
    pub fn to(backend: &dyn Backend, case: &Case) -> Option<Concession> {
        (!backend.keeps_subnormals()).then(|| Concession::new(case))
    }

    fn new(Case { kernel, buffers, .. }: &Case) -> Concession {
        let Kernel::Map(map) = kernel else {
            let alternatives = match kernel {
                Kernel::AttentionGradient(gradient) if has_range_of_f32(gradient.attended.q.dtype) => {
                    vec![reference::attention::gradient(gradient, buffers, f32::MIN_POSITIVE.into())]
                }
                _ => Vec::new(),
            };
            return Concession { is_computed: vec![true; kernel.outputs().len()], alternatives };
        };
        let expr = &map.formula.expr;
        let is_computed: Vec<_> =
            expr.results.iter().map(|&result| is_arithmetic(expr.instructions[result].op)).collect();
        let inputs: Vec<_> = map
            .formula
            .arrays()
            .filter(|view| has_range_of_f32(view.dtype) && is_computed.contains(&true))
            .collect();
        let alternative = |choice: usize| {
            let mut buffers = buffers.clone();
            for (_, view) in inputs.iter().enumerate().filter(|(index, _)| choice >> index & 1 == 1) {
                let elements = reference::elements(view, &buffers[view.buffer]);
                reference::store(
                    view,
                    &mut buffers[view.buffer],
                    elements.iter().map(|&x| flushed(x, view.dtype)),
                );
            }
            reference::run(kernel, &buffers).expect("a map has no indices")
        };
        Concession { alternatives: (1..1 << inputs.len()).map(alternative).collect(), is_computed }
    }

    /// Whether these bytes may stand at a position of an output, where the reference has `want`.
    pub fn admits(
        &self,
        [output, position]: [usize; 2],
        want: &Estimate,
        bytes: &[u8],
        dtype: DType,
    ) -> bool {
        let mut estimates = self.alternatives.iter().map(|outputs| &outputs[output][position]).chain([want]);
        self.is_computed[output]
            && estimates.any(|estimate| estimate.admits_flushing(bytes, dtype, has_range_of_f32(dtype)))
    }
}

#[cfg(test)]
mod tests {
    use wootz_kernel::{BinaryOp, Formula, Input, Map};

    use super::*;
    use crate::draw::{Arena, Placement};

    /// Whether `got` is conceded for `x · y`, and for a copy of `x`.
    fn concedes(dtype: DType, [x, y]: [f64; 2], got: f64) -> [bool; 2] {
        let (mut arena, mut formula) = (Arena::new(0), Formula::default());
        for value in [x, y] {
            formula.input(Input::Array(arena.place(dtype, &[1], Placement::DENSE, &[Scalar::Float(value)])));
        }
        formula.expr.results = vec![formula.expr.push(Op::Binary(BinaryOp::Mul, 0, 1), dtype), 0];
        let outputs = (0..2).map(|_| arena.reserve(dtype, &[1], Placement::DENSE)).collect();
        let case = arena.finish(Kernel::Map(Map { formula, outputs }));
        let (want, bytes) =
            (reference::run(&case.kernel, &case.buffers).unwrap(), Scalar::Float(got).to_bytes(dtype));
        [0, 1].map(|output| {
            Concession::new(&case).admits([output, 0], &want[output][0], &bytes[..dtype.size()], dtype)
        })
    }

    #[test]
    fn only_arithmetic_on_float32_subnormals_may_flush() {
        for dtype in [DType::F32, DType::BF16] {
            assert_eq!(concedes(dtype, [1e-39, 1e10], 0.0), [true, false], "an operand");
            assert_eq!(concedes(dtype, [-1e-20, 1e-19], -0.0), [true, false], "a result");
            assert_eq!(concedes(dtype, [-1e-20, 1e-19], 0.0), [false; 2], "the wrong zero");
            assert_eq!(concedes(dtype, [2e-19, 1e-19], 0.0), [false; 2], "a normal result");
        }
        assert_eq!(concedes(DType::F16, [1e-6, 0.5], 0.0), [false; 2]);
        assert_eq!(concedes(DType::F64, [1e-39, 0.5], 0.0), [false; 2]);
    }
}
