//! A scatter's targets, updates and output, as rows.wgsl wants them.

use wootz_kernel::{BinaryOp, DType, Result, Scatter, ScatterOp, View};

use crate::operand::{as_bits, value_type};
use crate::plan::indices::Check;
use crate::plan::operations::{binary, family};
use crate::plan::space::{Space, has_vectors};
use crate::shader::{File, Queue, Shader, wgsl};

static ROWS: File = wgsl!("scatter/rows");

pub const THREADS: usize = 256;

/// Checks the indices, and finds the row that each position updates. A bad position gets the row after the last.
pub fn find_targets(scatter: &Scatter, queue: &mut dyn Queue) -> Result<View> {
    let targets = queue.scratch(DType::U32, &[scatter.rows.size()])?;
    let define = |shader: &mut Shader| {
        Space::new([scatter.rows.clone()]).bind(shader, ["row"]);
        shader.write("targets", &targets, 1);
        shader.arg("first_row", scatter.rows.offset as isize).arg("rows", scatter.extents()[0]);
        shader.declare(format_args!(
            "fn visit(position: u32, found: Move) {{ let row = args.first_row + row_offset(position) + found.offset; \
             targets_store_bits(i32(position), select(args.rows, u32(row), found.valid)); }}"
        ));
    };
    Check::new(&Vec::from_iter(&scatter.indices), queue)?.visit(define, queue)?;
    Ok(targets)
}

pub struct Rows<'a> {
    scatter: &'a Scatter,
    updates: Space,
    /// The columns that a thread takes. Each is combined on its own, so this changes no bits.
    pub width: usize,
}

impl<'a> Rows<'a> {
    pub fn new(scatter: &'a Scatter) -> Rows<'a> {
        let (updates, output) = (Space::new([scatter.updates.layout.clone()]), &scatter.output);
        let (layout, last) = (&updates.layouts[0], updates.layouts[0].rank() - 1);
        let is_aligned = has_vectors(layout, last, 4)
            && [layout.shape[last], scatter.extents()[1], output.layout.offset]
                .iter()
                .all(|n| n.is_multiple_of(4));
        Rows { scatter, updates, width: if is_aligned && output.dtype.size() <= 4 { 4 } else { 1 } }
    }

    /// The dtype in which updates are combined.
    pub fn total_dtype(&self) -> DType {
        family(self.typed(&self.scatter.output).dtype)
    }

    /// What is only set has to keep its bits.
    fn typed(&self, view: &View) -> View {
        if self.scatter.op == ScatterOp::Set { as_bits(view) } else { view.clone() }
    }

    /// The workgroups that give threads to all the columns of so many items.
    pub fn groups(&self, items: usize) -> usize {
        (items * self.scatter.extents()[1] / self.width).div_ceil(THREADS)
    }

    pub fn shader(&self, file: &'static File, targets: &View) -> Shader {
        let (Scatter { op, updates, output, .. }, [rows, length]) = (self.scatter, self.scatter.extents());
        let mut shader = Shader::new(file, THREADS);
        shader.include(&ROWS).constant("WIDTH", self.width).read("targets", targets, 1);
        shader.read("updates", &self.typed(updates), self.width).write(
            "output",
            &self.typed(output),
            self.width,
        );
        shader.arg("positions", targets.layout.size()).arg("rows", rows).arg("row_length", length);
        self.updates.bind(&mut shader, ["updates"]);

        let op = match op {
            ScatterOp::Set => None,
            ScatterOp::Sum => Some(BinaryOp::Add),
            ScatterOp::Prod => Some(BinaryOp::Mul),
            ScatterOp::Max => Some(BinaryOp::Max),
            ScatterOp::Min => Some(BinaryOp::Min),
        };
        let combined = match op.map(|op| binary(&mut shader, op, self.total_dtype())) {
            None => "b".to_owned(),
            Some(f) if self.width == 1 => format!("{f}(a, b)"),
            Some(f) => format!("vec4({f}(a.x, b.x), {f}(a.y, b.y), {f}(a.z, b.z), {f}(a.w, b.w))"),
        };
        let scalar = value_type(self.total_dtype());
        let total = if self.width == 1 { scalar.to_owned() } else { format!("vec4<{scalar}>") };
        shader.declare(format_args!("alias Total = {total};"));
        shader.declare(format_args!("fn combine(a: Total, b: Total) -> Total {{ return {combined}; }}"));
        shader
    }
}
