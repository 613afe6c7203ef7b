//! Expressions bound to their operands, and the kernel that does nothing else.

use crate::{DType, Expr, Layout, Op, Scalar, Value, View};

/// What [`Op::Input`] reads.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Input {
    /// Elements in memory.
    Array(View),
    /// The layout's own offsets, as `int64`. No memory is read: this is how `arange` fuses.
    Offsets(Layout),
}

impl Input {
    /// Its layout.
    pub fn layout(&self) -> &Layout {
        match self {
            Self::Array(View { layout, .. }) | Self::Offsets(layout) => layout,
        }
    }

    /// Its layout, to change.
    pub fn layout_mut(&mut self) -> &mut Layout {
        match self {
            Self::Array(View { layout, .. }) | Self::Offsets(layout) => layout,
        }
    }

    /// The dtype of its elements.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Array(view) => view.dtype,
            Self::Offsets(_) => DType::I64,
        }
    }
}

/// An expression with its operands. Every input has the shape over which the kernel evaluates it.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Formula {
    /// What is computed.
    pub expr: Expr,
    /// What [`Op::Input`] refers to.
    pub inputs: Vec<Input>,
    /// What [`Op::Scalar`] refers to. They are arguments, never part of a compiled kernel.
    pub scalars: Vec<Scalar>,
}

impl Formula {
    /// The formula whose one result is `view`.
    pub fn copy_of(view: View) -> Formula {
        let mut formula = Formula::default();
        let value = formula.input(Input::Array(view));
        formula.expr.results.push(value);
        formula
    }

    /// The epilogue that only stores the product.
    pub fn product(dtype: DType) -> Formula {
        let mut formula = Formula::default();
        let value = formula.expr.push(Op::Product, dtype);
        formula.expr.results.push(value);
        formula
    }

    /// Adds an input, and the instruction that reads it.
    pub fn input(&mut self, input: Input) -> Value {
        let value = self.expr.push(Op::Input(self.inputs.len()), input.dtype());
        self.inputs.push(input);
        value
    }

    /// Adds a scalar, and the instruction that reads it.
    pub fn scalar(&mut self, scalar: Scalar, dtype: DType) -> Value {
        self.scalars.push(scalar);
        self.expr.push(Op::Scalar(self.scalars.len() - 1), dtype)
    }

    /// The inputs that are in memory.
    pub fn arrays(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().filter_map(|input| if let Input::Array(view) = input { Some(view) } else { None })
    }
}

/// Evaluates a formula at every element of its outputs, which all have one shape and any strides.
///
/// An output may be the very elements of an input (the same buffer, layout and element size), so a back
/// end reads all inputs of an element before it writes any output of it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Map {
    /// What is computed.
    pub formula: Formula,
    /// Where each of the formula's results goes.
    pub outputs: Vec<View>,
}
