//! Formulas as WGSL: the body of a map, the prologue of a reduction and the epilogue of a product.
//!
//! Instruction `i` becomes `b{i}`, the bits that storing it would write, and `v{i}`, the value that loading those would
//! give. So fusion changes no result, and the shader's compiler drops whichever of the two is not used.

use wootz_kernel::{DType, Formula, Input, Layout, Op, View};

pub use super::operations::binary;
use super::operations::{wide_binary, wide_cast, wide_unary};
use super::space::{Space, has_vectors};
use crate::operand::value_type;
use crate::shader::Shader;

/// 4 if the last axis is made of whole vectors, and the product and a returned result fit in one. Otherwise 1.
///
/// The operands may have any strides: those that allow no vector are reached element by element.
pub fn width(formula: &Formula, outputs: &[View]) -> usize {
    let returned = formula.expr.results.first().filter(|_| outputs.is_empty());
    let mut passed = product(formula).into_iter().chain(returned.map(|&result| formula.expr.dtype(result)));
    let length = layouts(formula, outputs).next().and_then(|layout| layout.shape.last());
    if length.is_some_and(|length| length % 4 == 0) && passed.all(|dtype| dtype.size() <= 4) { 4 } else { 1 }
}

/// Defines `evaluate(position: u32)`, or `evaluate(position, product)` if the formula has an [`Op::Product`].
///
/// The position is row-major, and the product not yet rounded. It stores the outputs or, if there are none, returns the one
/// result. At a width of 4 it takes four positions from a multiple of 4 on, and values are `vec4`s.
pub fn bind(shader: &mut Shader, formula: &Formula, outputs: &[View], width: usize) {
    let size = layouts(formula, outputs).next().map_or(1, Layout::size);
    let mut code = Code { width, is_ragged: !size.is_multiple_of(width), ..Code::default() };
    if code.is_ragged {
        shader.arg("formula_size", size);
    }
    let mut reaches = code.reach(shader, formula, outputs);
    let output_reaches = reaches.split_off(formula.inputs.len());
    let inputs: Vec<_> =
        formula.inputs.iter().zip(&reaches).map(|(input, reach)| code.load(shader, input, reach)).collect();

    let mut parameters = "position: u32".to_owned();
    let product = product(formula).map(|dtype| {
        parameters += &format!(", product: {}", code.values(dtype));
        code.lane_of("formula_product", "product")
    });
    for index in 0..formula.expr.instructions.len() {
        code.each += &instruction(shader, formula, index, &inputs, product.as_deref());
    }
    for ((output, reach), result) in outputs.iter().zip(&output_reaches).zip(&formula.expr.results) {
        code.store(shader, output, reach, &format!("b{result}"));
    }
    let mut returns = String::new();
    if let ([], [result, ..]) = (outputs, &formula.expr.results[..]) {
        let values = code.values(formula.expr.dtype(*result));
        code.collect("formula_result", &values, &format!("v{result}"));
        code.after += "return formula_result;\n";
        returns = format!("-> {values}");
    }
    let Code { before, each, after, .. } = code;
    let repeat = if width == 1 { "" } else { "for (var nth = 0u; nth < 4u; nth++)" };
    shader.declare(format_args!(
        "fn evaluate({parameters}) {returns} {{\n{before}{repeat} {{\n{each}}}\n{after}}}"
    ));
}

fn layouts<'a>(formula: &'a Formula, outputs: &'a [View]) -> impl Iterator<Item = &'a Layout> {
    formula.inputs.iter().map(Input::layout).chain(outputs.iter().map(|output| &output.layout))
}

fn product(formula: &Formula) -> Option<DType> {
    formula.expr.instructions.iter().find(|step| step.op == Op::Product).map(|step| step.dtype)
}

/// The two statements of an instruction, given the bits of each input and the value of the product.
fn instruction(
    shader: &mut Shader,
    Formula { expr, scalars, .. }: &Formula,
    index: usize,
    inputs: &[String],
    product: Option<&str>,
) -> String {
    let dtype = expr.dtype(index);
    let encode = |value: String| format!("encode_{dtype}({value})");
    let bits = match expr.instructions[index].op {
        Op::Input(input) => inputs[input].clone(),
        Op::Scalar(scalar) => {
            let bits = u64::from_le_bytes(scalars[scalar].to_bytes(dtype));
            let mut word = |word: usize| {
                shader.arg(format_args!("formula_scalar{index}_{word}"), (bits >> (32 * word)) as usize);
                format!("args.formula_scalar{index}_{word}")
            };
            if dtype.size() == 8 { format!("vec2({}, {})", word(0), word(1)) } else { word(0) }
        }
        Op::Product => {
            let product = product.expect("the formula has a product");
            encode(match dtype {
                DType::F32 => format!("kept({product})"),
                DType::C64 => format!("vec2(kept({product}.x), kept({product}.y))"),
                _ => product.to_owned(),
            })
        }
        Op::Cast(x) => encode(wide_cast(shader, &format!("v{x}"), expr.dtype(x), dtype)),
        Op::Unary(op, x) => encode(format!("{}(v{x})", wide_unary(shader, op, expr.dtype(x)))),
        Op::Binary(op, x, y) => encode(format!("{}(v{x}, v{y})", wide_binary(shader, op, expr.dtype(x)))),
        Op::Select(condition, x, y) => format!("select(b{y}, b{x}, v{condition} != 0u)"),
    };
    format!("let b{index} = {bits}; let v{index} = decode_{dtype}(b{index});\n")
}

/// How `evaluate` finds an operand's elements.
struct Reach {
    name: String,
    /// Whether all four are one aligned vector.
    is_vector: bool,
    /// The offset of the current one.
    offset: String,
}

/// The body of `evaluate`, which at a width of 4 loops over `nth`.
///
/// Vectors turn by a lane each time round. So none is indexed by a variable, whether or not the driver unrolls the loop.
#[derive(Default)]
struct Code {
    width: usize,
    /// Whether the last vector is only partly there.
    is_ragged: bool,
    before: String,
    each: String,
    after: String,
}

impl Code {
    fn values(&self, dtype: DType) -> String {
        if self.width == 1 { value_type(dtype).to_owned() } else { format!("vec4<{}>", value_type(dtype)) }
    }

    /// Binds the layouts of the inputs and then the outputs. Those of one stride need no division, and the rest share theirs.
    fn reach(&mut self, shader: &mut Shader, formula: &Formula, outputs: &[View]) -> Vec<Reach> {
        let layouts: Vec<_> = layouts(formula, outputs).collect();
        let dtypes: Vec<_> = formula
            .inputs
            .iter()
            .map(Input::dtype)
            .chain(outputs.iter().map(|output| output.dtype))
            .collect();
        let space_of =
            |operands: &[usize]| Space::new(operands.iter().map(|&operand| layouts[operand].clone()));
        let (lines, others): (Vec<_>, Vec<_>) =
            (0..layouts.len()).partition(|&operand| space_of(&[operand]).layouts[0].rank() == 1);
        // Filling a last vector up with its neighbours is safe only if no other output may be among them.
        let is_crowded = self.is_ragged
            && (1..outputs.len()).any(|i| outputs[..i].iter().any(|other| other.buffer == outputs[i].buffer));

        let mut reaches = Vec::new();
        for operands in lines.chunks(1).chain([&others[..]]) {
            let space = space_of(operands);
            space.bind(shader, operands.iter().map(|operand| format!("formula{operand}")));
            for (&operand, layout) in operands.iter().zip(&space.layouts) {
                let (name, last) = (format!("formula{operand}"), layout.rank() - 1);
                let is_in_one_row = last == 0 || layout.shape[last] % self.width == 0;
                let is_vector = self.width == 4
                    && is_in_one_row
                    && !is_crowded
                    && dtypes[operand].size() <= 4
                    && has_vectors(layout, last, 4);
                self.before += &format!("let {name}_at = {name}_offset(position);\n");
                let offset = if self.width == 1 {
                    format!("{name}_at")
                } else if self.is_ragged {
                    format!("{name}_offset(min(position + nth, args.formula_size - 1u))")
                } else if is_in_one_row {
                    format!("{name}_at + i32(nth) * args.{name}_stride{last}")
                } else {
                    format!("{name}_offset(position + nth)")
                };
                reaches.push((operand, Reach { name, is_vector, offset }));
            }
        }
        reaches.sort_by_key(|&(operand, _)| operand);
        reaches.into_iter().map(|(_, reach)| reach).collect()
    }

    /// The current one of `values`.
    fn lane_of(&mut self, name: &str, values: &str) -> String {
        if self.width == 1 {
            return values.to_owned();
        }
        self.before += &format!("var {name}_lanes = {values};\n");
        self.each += &format!("let {name}_lane = {name}_lanes.x; {name}_lanes = {name}_lanes.yzwx;\n");
        format!("{name}_lane")
    }

    /// Gathers every `value` in the variable `name`.
    fn collect(&mut self, name: &str, values: &str, value: &str) {
        self.before += &format!("var {name} = {values}();\n");
        self.each += &match self.width {
            1 => format!("{name} = {value};\n"),
            _ => format!("{name} = vec4({name}.yzw, {value});\n"),
        };
    }

    /// The bits of an input's current element.
    fn load(
        &mut self,
        shader: &mut Shader,
        input: &Input,
        Reach { name, is_vector, offset }: &Reach,
    ) -> String {
        match input {
            Input::Offsets(layout) => {
                shader.arg(format_args!("{name}_first"), layout.offset as isize);
                format!("vec2(u32(args.{name}_first + {offset}), 0u)")
            }
            Input::Array(view) if *is_vector => {
                shader.read(name, view, 4);
                self.lane_of(name, &format!("split_{}({name}_bits({name}_at))", 8 * view.dtype.size()))
            }
            Input::Array(view) => {
                shader.read(name, view, 1);
                format!("{name}_bits({offset})")
            }
        }
    }

    fn store(
        &mut self,
        shader: &mut Shader,
        view: &View,
        Reach { name, is_vector, offset }: &Reach,
        bits: &str,
    ) {
        shader.write(name, view, if *is_vector { 4 } else { 1 });
        if !is_vector {
            let guard = if self.is_ragged { "if position + nth < args.formula_size" } else { "" };
            self.each += &format!("{guard} {{ {name}_store_bits({offset}, {bits}); }}\n");
            return;
        }
        let (lanes, size) = (format!("{name}_lanes"), 8 * view.dtype.size());
        self.collect(&lanes, "vec4<u32>", bits);
        if self.is_ragged {
            let is_there = "position + vec4(0u, 1u, 2u, 3u) < vec4(args.formula_size)";
            self.after += &format!(
                "if position + 4u > args.formula_size {{ \
                 {lanes} = select(split_{size}({name}_bits({name}_at)), {lanes}, {is_there}); }}\n"
            );
        }
        self.after += &format!("{name}_store_bits({name}_at, join_{size}({lanes}));\n");
    }
}
