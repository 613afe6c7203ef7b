//! Formulas as CUDA C++.

use wootz_kernel::{BinaryOp, DType, Expr, Op, UnaryOp};

use super::formula::{Role, Signature};

/// The name of a dtype in types.cuh.
pub fn type_name(dtype: DType) -> String {
    format!("{dtype:?}").to_lowercase()
}

/// The type of positions and offsets.
pub fn index_name(wide: bool) -> &'static str {
    if wide { "i64" } else { "int" }
}

/// The weight from which a formula needs too many registers to be computed for several vectors at once.
pub const HEAVY: usize = 64;

/// About how many instructions one element takes.
pub fn weight(expr: &Expr) -> usize {
    use {BinaryOp::*, UnaryOp::*};
    let weights = expr.instructions.iter().map(|instruction| match instruction.op {
        Op::Input(_) | Op::Scalar(_) | Op::Product => 0,
        _ if instruction.dtype.size() == 8 => 8 + HEAVY * usize::from(instruction.dtype.is_inexact()),
        Op::Binary(Add | Sub | Mul | And | Or | Xor, ..) => 1,
        Op::Cast(_) | Op::Select(..) | Op::Binary(Max | Min | Eq | Ne | Lt | Le | Shl | Shr, ..) => 3,
        Op::Unary(Neg | Abs | Sign | Not | Floor | Ceil | Round | Trunc | Real | Imag, _) => 3,
        Op::Unary(Exp | Rsqrt | Tanh, _) => 12,
        Op::Unary(Erf | Log | Sigmoid, _) => 24,
        Op::Unary(..) | Op::Binary(..) => HEAVY,
    });
    weights.sum()
}

impl Signature<'_> {
    /// Defines `Formula`, as formula.cuh describes it.
    pub fn render(&self) -> String {
        let (mut fields, mut inputs, mut loads, mut stores) =
            (String::new(), String::new(), Vec::new(), String::new());
        let mut results = self.expr.results.iter();
        for (i, operand) in self.operands.iter().enumerate() {
            let (element, access) = (type_name(operand.dtype), operand.access);
            let name = if operand.role == Role::Addend { "addend".to_owned() } else { format!("operand{i}") };
            fields += &match operand.role {
                Role::Offsets => format!("  Offsets<Index, RANK> {name};\n"),
                _ => format!("  Operand<{element}, Access::{access:?}, Index, RANK> {name};\n"),
            };
            match operand.role {
                Role::Input | Role::Offsets => {
                    inputs += &format!(" Vector<{element}, N> {name};");
                    loads.push(format!("{name}.load<N>(at)"));
                }
                Role::Output => {
                    stores += &format!(
                        "    {name}.store(at, v{}, wanted);\n",
                        results.next().expect("an output has a result")
                    );
                }
                Role::Addend => {}
            }
        }
        if let Some(result) = results.next() {
            stores += &format!("    return v{result};\n");
        }

        let mut steps = String::new();
        for (i, instruction) in self.expr.instructions.iter().enumerate() {
            let element = type_name(instruction.dtype);
            let value = match instruction.op {
                Op::Input(index) => format!("inputs.operand{index}"),
                Op::Scalar(_) => {
                    fields += &format!("  Scalar<{element}> scalar{i};\n");
                    format!("splat<N>(scalar{i}.value)")
                }
                Op::Product => "product".to_owned(),
                Op::Cast(x) => format!("cast<{element}>(v{x})"),
                Op::Unary(op, x) => format!("each<op::{op:?}>(v{x})"),
                Op::Binary(op, x, y) => format!("each<op::{op:?}>(v{x}, v{y})"),
                Op::Select(condition, x, y) => format!("select(v{condition}, v{x}, v{y})"),
            };
            steps += &format!("    [[maybe_unused]] const Vector<{element}, N> v{i} = {value};\n");
        }

        let Signature { rank, width, .. } = self;
        let weight = weight(self.expr);
        let (computes, is_light) = (weight > 0, weight < HEAVY);
        let (index, loads) = (index_name(self.wide), loads.join(", "));
        format!(
            "struct Formula {{
  using Index = {index};
  static constexpr int RANK = {rank}, WIDTH = {width};
  static constexpr bool COMPUTES = {computes}, LIGHT = {is_light};
  Axes<Index, RANK> axes;
{fields}
  template <int N> struct Inputs {{{inputs} }};
  template <int N> __forceinline__ Inputs<N> load(Point<Index, RANK> at) const {{ return {{{loads}}}; }}
  template <int N, class Product = int>
  __forceinline__ auto apply(Point<Index, RANK> at, const Inputs<N>& inputs, Product product = {{}}, bool wanted = true) const {{
{steps}{stores}  }}
}};
"
        )
    }
}
