//! The plan for rows.wgsl. It looks at the length of a row alone, which fixes the order of summing.

use std::fmt;

use wootz_kernel::{Result, Rows, RowsOp};

use super::{Job, quads, team};
use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

static ROWS: File = wgsl!("rows/rows");
static EXPONENTIALS: File = wgsl!("rows/exponentials");
static SOFTMAX: File = wgsl!("rows/softmax", ROWS, EXPONENTIALS);
static LOG_SUM_EXP: File = wgsl!("rows/log_sum_exp", ROWS, EXPONENTIALS);
static NORM: File = wgsl!("rows/norm", ROWS);

const THREADS: usize = 256;
/// The quads that a thread holds until its team is the whole workgroup: enough loads in flight, and few registers.
const USUAL_HELD: usize = 4;

pub struct RowsPlan {
    team: usize,
    held: usize,
    chunks: usize,
}

impl Job for Rows {
    type Plan = RowsPlan;

    fn plans(&self, gpu: &Gpu) -> Vec<RowsPlan> {
        let quads = length(self).div_ceil(4);
        let team = quads.div_ceil(USUAL_HELD).next_power_of_two().min(THREADS);
        // A software adapter takes long to compile each quad.
        let most_held = if gpu.is_software() { 2 } else { 2 * USUAL_HELD };
        let held = quads.div_ceil(team).min(most_held);
        vec![RowsPlan { team, held, chunks: quads.div_ceil(team * held) }]
    }

    fn enqueue(&self, plan: &RowsPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let mut shader = match self.op {
            RowsOp::Softmax => Shader::new(&SOFTMAX, THREADS),
            RowsOp::LogSumExp => Shader::new(&LOG_SUM_EXP, THREADS),
            RowsOp::RmsNorm { eps } => norm(self, eps, false),
            RowsOp::LayerNorm { eps } => norm(self, eps, true),
        };
        let rows = self.input.layout.size() / length(self);
        shader.constant("HELD", plan.held).flag("IS_ONE_CHUNK", plan.chunks == 1);
        shader.flag("IS_MADE_OF_QUADS", length(self).is_multiple_of(4));
        shader.arg("chunks", plan.chunks).arg("rows", rows);
        team::bind(&mut shader, plan.team, gpu);
        quads::read(&mut shader, "input", &self.input);
        quads::locate(&mut shader, "input", &self.input);
        if self.op == RowsOp::LogSumExp {
            shader.write("output", &self.output, 1);
        } else {
            quads::write(&mut shader, "output", &self.output);
        }
        queue.dispatch(&mut shader, rows.div_ceil(THREADS / plan.team))
    }
}

fn length(rows: &Rows) -> usize {
    rows.input.layout.shape[rows.input.layout.rank() - 1]
}

fn norm(rows: &Rows, eps: f64, is_centred: bool) -> Shader {
    let mut shader = Shader::new(&NORM, THREADS);
    let mut result = "x".to_owned();
    for (name, operator, vector) in [("weight", '*', &rows.weight), ("bias", '+', &rows.bias)] {
        if let Some(vector) = vector {
            quads::read(&mut shader, name, vector);
            result += &format!(" {operator} {name}_quad(0, places)");
        }
    }
    shader.flag("IS_CENTRED", is_centred).arg("eps", eps as f32);
    shader.declare(format_args!(
        "fn affine(x: vec4<f32>, places: vec4<u32>) -> vec4<f32> {{ return {result}; }}"
    ));
    shader
}

impl fmt::Display for RowsPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a team of {} holds {} elements of a row at a time", self.team, 4 * self.held * self.team)
    }
}
