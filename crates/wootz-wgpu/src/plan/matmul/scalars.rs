//! Products of integers and of complex numbers. See matmul/scalars.wgsl.

use wootz_kernel::{Addend, BinaryOp, DType, Matmul, Result};

use crate::Gpu;
use crate::operand::value_type;
use crate::plan::space::Space;
use crate::plan::{formula, team};
use crate::shader::{File, Queue, Shader, wgsl};

static SCALARS: File = wgsl!("matmul/scalars");

const THREADS: usize = 128;

/// The threads that share a sum: all of a workgroup if it is long.
pub fn team(matmul: &Matmul) -> usize {
    if matmul.sizes()[2] > 16 * THREADS { THREADS } else { 1 }
}

pub fn enqueue(matmul: &Matmul, team: usize, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
    let (Matmul { a, b, .. }, [m, n, k], rows) = (matmul, matmul.sizes(), matmul.batch().len());
    let mut shader = Shader::new(&SCALARS, THREADS);
    // Where each element's row of `a` and column of `b` start.
    let starts = [("a", a, rows + 1), ("b", b, rows)].map(|(name, view, axis)| {
        shader.read(name, view, 1).arg(format_args!("{name}_k_stride"), view.layout.strides[axis]);
        let mut starts = view.layout.clone();
        (starts.shape[rows], starts.shape[rows + 1], starts.strides[axis]) = (m, n, 0);
        starts
    });
    let size = starts[0].size();
    Space::new(starts).bind(shader.arg("size", size).arg("k", k), ["a", "b"]);
    team::bind(&mut shader, team, gpu);
    formula::bind(&mut shader, &matmul.epilogue, &matmul.outputs, 1);

    let mut scaled = "sum".to_owned();
    if a.dtype == DType::C64 && matmul.alpha != 1.0 {
        shader.arg("alpha", matmul.alpha as f32);
        scaled = "args.alpha * sum".to_owned();
    }
    if let Some(Addend { c, beta }) = &matmul.addend {
        Space::new([c.layout.clone()]).bind(shader.read("c", c, 1).arg("beta", *beta as f32), ["c"]);
        scaled = format!("fma(vec2(args.beta), c_load(c_offset(position)), {scaled})");
    }
    let [add, multiply] = [BinaryOp::Add, BinaryOp::Mul].map(|op| formula::binary(&mut shader, op, a.dtype));
    shader.declare(format_args!(
        "alias Total = {};\n\
         fn combine(x: Total, y: Total) -> Total {{ return {add}(x, y); }}\n\
         fn times(x: Total, y: Total) -> Total {{ return {multiply}(x, y); }}\n\
         fn scaled(sum: Total, position: u32) -> Total {{ return {scaled}; }}",
        value_type(a.dtype)
    ));
    queue.dispatch(&mut shader, size.div_ceil(THREADS / team))
}
