//! A formula bound to a space: what goes into its code, and what into its arguments.

use smallvec::SmallVec;
use wootz_kernel::{DType, Expr, Formula, Input, Layout, Op, View};

use super::space::{Access, Space, vector_width};
use crate::launch::{Args, Queue};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Input,
    Offsets,
    /// The `c` of a product, which the epilogue reads for itself.
    Addend,
    Output,
}

#[derive(Clone, Copy, Hash)]
pub struct Operand {
    pub role: Role,
    pub dtype: DType,
    pub access: Access,
}

/// All that the code of a formula depends on.
#[derive(Hash)]
pub struct Signature<'a> {
    pub expr: &'a Expr,
    /// The inputs, then the addend, then the outputs.
    pub operands: SmallVec<[Operand; 8]>,
    pub rank: usize,
    pub wide: bool,
    pub width: usize,
}

pub struct Bound<'a> {
    formula: &'a Formula,
    /// Each operand's role, dtype and buffer.
    operands: SmallVec<[(Role, DType, usize); 8]>,
    pub space: Space,
}

impl<'a> Bound<'a> {
    /// `arrange` makes a space of the operands' layouts.
    pub fn new(
        formula: &'a Formula,
        addend: Option<&View>,
        outputs: &[View],
        arrange: impl FnOnce(&mut dyn Iterator<Item = &Layout>) -> Space,
    ) -> Bound<'a> {
        fn array(role: Role, view: &View) -> ((Role, DType, usize), &Layout) {
            ((role, view.dtype, view.buffer), &view.layout)
        }
        let inputs = formula.inputs.iter().map(|input| match input {
            Input::Array(view) => array(Role::Input, view),
            Input::Offsets(layout) => ((Role::Offsets, DType::I64, 0), layout),
        });
        let outputs = outputs.iter().map(|view| array(Role::Output, view));
        let all = inputs.chain(addend.map(|c| array(Role::Addend, c))).chain(outputs);
        let space = arrange(&mut all.clone().map(|(_, layout)| layout));
        Bound { formula, operands: all.map(|(operand, _)| operand).collect(), space }
    }

    /// A formula that a kernel evaluates by position in `shape`.
    pub fn source(formula: &'a Formula, shape: &[usize]) -> Bound<'a> {
        Bound::new(formula, None, &[], |layouts| Space::new(shape, layouts.cloned()))
    }

    pub fn expr(&self) -> &Expr {
        &self.formula.expr
    }

    /// The role, dtype and layout of each operand that is in memory.
    pub fn arrays(&self) -> impl Iterator<Item = (Role, DType, &Layout)> {
        let all = self.operands.iter().zip(&self.space.layouts);
        all.map(|(&(role, dtype, _), layout)| (role, dtype, layout))
            .filter(|(role, ..)| *role != Role::Offsets)
    }

    /// The widest vector up to `most` that every operand can move at once, or 1 if an output is not aligned for it.
    pub fn store_width(&self, most: usize) -> usize {
        let width = self.arrays().map(|(_, dtype, _)| vector_width(dtype)).fold(most, usize::min);
        let mut outputs = self.arrays().filter(|(role, ..)| *role == Role::Output);
        if outputs.all(|(_, dtype, layout)| Access::of(layout, dtype, width) == Access::Packed) {
            width
        } else {
            1
        }
    }

    /// The code for vectors of `width`.
    pub fn signature(&self, width: usize) -> Signature<'a> {
        let operands = self.operands.iter().zip(&self.space.layouts).map(|(&(role, dtype, _), layout)| {
            let has_one_line = || matches!(&layout.strides[..], [outer @ .., _] if !outer.is_empty() && outer.iter().all(|&stride| stride == 0));
            let access = match (role, Access::of(layout, dtype, width)) {
                (Role::Offsets, _) => Access::Strided,
                (Role::Input | Role::Addend, Access::Packed) if has_one_line() => Access::OneLine,
                (_, access) => access,
            };
            Operand { role, dtype, access }
        });
        let (rank, wide) = (self.space.rank(), self.space.wide);
        Signature { expr: &self.formula.expr, operands: operands.collect(), rank, wide, width }
    }

    /// The code for groups of `group` positions, which are vectors if none straddles two lines.
    pub fn signature_for_groups(&self, group: usize) -> Signature<'a> {
        self.signature(if self.space.line_length().is_multiple_of(group) { group } else { 1 })
    }

    /// Writes the fields of the struct that [`Signature::render`] defines.
    pub fn write(&self, args: &mut Args, queue: &dyn Queue) {
        self.space.write_axes(args);
        for (&(role, dtype, buffer), layout) in self.operands.iter().zip(&self.space.layouts) {
            let first = if role == Role::Offsets {
                layout.offset as u64
            } else {
                queue.address(buffer, dtype, layout.offset)
            };
            self.space.write_operand(args, first, &layout.strides);
        }
        for instruction in &self.formula.expr.instructions {
            if let Op::Scalar(index) = instruction.op {
                args.field(self.formula.scalars[index].to_bytes(instruction.dtype));
            }
        }
    }
}
