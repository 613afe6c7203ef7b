//! Plans for reduce.wgsl. They look at the dtype and the extents alone, which fixes the order of combining.

use std::fmt;

use wootz_kernel::{DType, Reduce, ReduceOp, Result, ScanOp, View};

use super::totals::{self, bind_turns, resident_threads, total_dtype};
use super::{Job, formula, team};
use crate::Gpu;
use crate::operand::bits_type;
use crate::shader::{File, Queue, Shader, wgsl};

static REDUCE: File = wgsl!("reduce/reduce");
static SEARCH: File = wgsl!("reduce/search");

const THREADS: usize = 256;
/// The reads that a thread has in flight.
const AHEAD: usize = 4;
/// A second dispatch pays once each thread would make more reads than this.
const SPLIT_READS: usize = 16;
/// More reads by one thread than this are not offered in place of a second dispatch.
const MOST_READS: usize = 1024;

#[derive(Clone, Copy)]
pub struct ReducePlan {
    extents: [usize; 3],
    group: usize,
    team: usize,
    segments: usize,
}

impl ReducePlan {
    /// One team for each line. Down columns, teams only make up for too few outputs.
    fn whole(extents: [usize; 3], group: usize, gpu: &Gpu) -> ReducePlan {
        let alone = ReducePlan { extents, group, team: 1, segments: 1 };
        let spare = if extents[2] == 1 { THREADS } else { resident_threads(gpu).div_ceil(alone.jobs()) };
        let team = alone.reads().div_ceil(AHEAD).min(spare).next_power_of_two();
        ReducePlan { team: team.min(alone.largest_team(8)), ..alone }
    }

    /// Enough teams for each line to fill the adapter, if that is worth a second dispatch.
    fn split(self, gpu: &Gpu) -> Option<ReducePlan> {
        let narrow = ReducePlan { team: self.team.min(self.largest_team(64)), ..self };
        let spare = resident_threads(gpu) / (narrow.jobs() * narrow.team);
        let segments = spare.min(narrow.reads() / (2 * AHEAD));
        (self.reads() > SPLIT_READS && segments > 1).then_some(ReducePlan { segments, ..narrow })
    }

    /// The most members that leave a workgroup this many neighbouring columns to read together.
    fn largest_team(&self, columns: usize) -> usize {
        THREADS / (self.extents[2] / self.outputs()).next_power_of_two().min(columns)
    }

    fn outputs(&self) -> usize {
        if self.extents[2] == 1 { 1 } else { self.group }
    }

    /// How many teams there are.
    fn jobs(&self) -> usize {
        self.extents[0] * self.segments * self.extents[2] / self.outputs()
    }

    /// By each thread.
    fn reads(&self) -> usize {
        self.extents[1].div_ceil(self.group / self.outputs() * self.team * self.segments)
    }

    /// The shader, but for `read_group` and `write_group`.
    fn shader(&self, reduce: &Reduce, gpu: &Gpu) -> Shader {
        let mut shader = Shader::new(&REDUCE, THREADS);
        shader.constant("GROUP", self.group).constant("OUTPUTS", self.outputs());
        shader.constant("AHEAD", if self.reads() > AHEAD / 2 { AHEAD } else { 1 });
        shader.arg("length", self.extents[1]).arg("inner", self.extents[2]);
        shader.arg("segments", self.segments).arg("jobs", self.jobs());
        team::bind(&mut shader, self.team, gpu);
        bind_turns(&mut shader, gpu);
        match fold(reduce.op) {
            Some(op) => totals::bind(&mut shader, op, reduce.dtype()),
            None => {
                let flip = if reduce.op == ReduceOp::ArgMin { usize::MAX } else { 0 };
                shader.include(&SEARCH).arg("flip", flip);
            }
        }
        shader
    }

    fn read_elements(&self, shader: &mut Shader, reduce: &Reduce) {
        formula::bind(shader, &reduce.prologue, &[], self.group);
        let wide = total_dtype(reduce.dtype());
        let total = |nth: usize| {
            let element = if self.group == 1 { "x".to_owned() } else { format!("x[{nth}]") };
            match fold(reduce.op) {
                Some(_) => element,
                None => format!("entry_{wide}({element}, place + {nth}u % SPAN)"),
            }
        };
        let totals: Vec<_> = (0..self.group).map(total).collect();
        define_read(
            shader,
            &format!("let x = evaluate(position); return array<Total, GROUP>({});", totals.join(", ")),
        );
    }

    fn write_results(&self, shader: &mut Shader, reduce: &Reduce) {
        let part = if fold(reduce.op).is_some() { "" } else { ".z" };
        if self.outputs() == 4 && reduce.output.layout.offset.is_multiple_of(4) {
            let results = [0, 1, 2, 3].map(|nth| format!("totals[{nth}]{part}")).join(", ");
            shader.write("output", &reduce.output, 4);
            define_write(shader, &format!("output_store(at, vec4({results}));"));
        } else {
            let store = |nth| format!("output_store(at + {nth}, totals[{nth}]{part}); ");
            shader.write("output", &reduce.output, 1);
            define_write(shader, &(0..self.outputs()).map(store).collect::<String>());
        }
    }

    /// `partial` has a row of words for each total.
    fn write_partial(&self, shader: &mut Shader, partial: &View) {
        let words = partial.layout.shape[1];
        let bits = bits_type(4 * words);
        let store =
            |nth| format!("partial_store_bits((at + {nth}) * {words}, bitcast<{bits}>(totals[{nth}])); ");
        shader.write("partial", partial, words);
        define_write(shader, &(0..self.outputs()).map(store).collect::<String>());
    }

    fn groups(&self) -> usize {
        self.jobs().div_ceil(THREADS / self.team)
    }
}

fn read_partial(shader: &mut Shader, partial: &View) {
    let words = partial.layout.shape[1];
    shader.read("partial", partial, words);
    define_read(
        shader,
        &format!("return array<Total, GROUP>(bitcast<Total>(partial_bits(i32(position) * {words})));"),
    );
}

fn define_read(shader: &mut Shader, body: &str) {
    shader.declare(format_args!(
        "fn read_group(position: u32, place: u32) -> array<Total, GROUP> {{ {body} }}"
    ));
}

fn define_write(shader: &mut Shader, body: &str) {
    shader.declare(format_args!("fn write_group(at: i32, totals: array<Total, OUTPUTS>) {{ {body} }}"));
}

/// The running total that ends in the result, unless that is a place.
fn fold(op: ReduceOp) -> Option<ScanOp> {
    match op {
        ReduceOp::Sum => Some(ScanOp::Sum),
        ReduceOp::Prod => Some(ScanOp::Prod),
        ReduceOp::Max => Some(ScanOp::Max),
        ReduceOp::Min => Some(ScanOp::Min),
        ReduceOp::ArgMax | ReduceOp::ArgMin => None,
    }
}

impl Job for Reduce {
    type Plan = ReducePlan;

    fn plans(&self, gpu: &Gpu) -> Vec<ReducePlan> {
        let extents @ [_, length, inner] = self.extents();
        let neighbours = if inner == 1 { length } else { inner };
        let group = if neighbours.is_multiple_of(4) && self.dtype().size() <= 4 { 4 } else { 1 };
        let whole = ReducePlan::whole(extents, group, gpu);
        match whole.split(gpu) {
            Some(split) if whole.reads() > MOST_READS => vec![split],
            Some(split) => vec![split, whole],
            None => vec![whole],
        }
    }

    fn enqueue(&self, plan: &ReducePlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let mut shader = plan.shader(self, gpu);
        plan.read_elements(&mut shader, self);
        let mut last = *plan;
        if plan.segments > 1 {
            let [outer, _, inner] = plan.extents;
            let words = fold(self.op).map_or(4, |_| total_dtype(self.dtype()).size() / 4);
            let partial = queue.scratch(DType::U32, &[outer * plan.segments * inner, words])?;
            plan.write_partial(&mut shader, &partial);
            queue.dispatch(&mut shader, plan.groups())?;

            last = ReducePlan::whole([outer, plan.segments, inner], 1, gpu);
            shader = last.shader(self, gpu);
            read_partial(&mut shader, &partial);
        }
        last.write_results(&mut shader, self);
        queue.dispatch(&mut shader, last.groups())
    }
}

impl fmt::Display for ReducePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "teams of {} read {} at a time", self.team, self.group)?;
        if self.segments > 1 { write!(f, ", {} to a line", self.segments) } else { Ok(()) }
    }
}
