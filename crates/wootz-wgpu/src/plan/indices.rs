//! Index arrays: how a shader follows them, and how the first index out of range is reported.

use wootz_kernel::{Indices, Kind, Result, View};

use super::space::Space;
use crate::operand::value_type;
use crate::shader::{File, Queue, Shader, wgsl};

static MOVE: File = wgsl!("indices/move");
static FLAG: File = wgsl!("indices/flag");
static CHECK: File = wgsl!("indices/check");

const THREADS: usize = 256;
/// The positions that one workgroup checks.
const SPAN: usize = 8 * THREADS;

/// Defines `fn x_move(position: u32) -> Move` for the name `x`: what these arrays do together at one of their positions.
///
/// Each takes a binding. With none, nothing moves. To learn the place that an array names, give it a step of 1.
pub fn bind<'a>(shader: &mut Shader, name: &str, arrays: impl IntoIterator<Item = &'a Indices>) {
    let arrays: Vec<_> = arrays.into_iter().collect();
    Space::new(arrays.iter().map(|array| array.values.layout.clone())).bind(shader, array_names(name));
    bind_placed(shader, name, &arrays);
}

/// The names of the arrays that are bound together as `name`.
pub fn array_names(name: &str) -> impl Iterator<Item = String> {
    (0..).map(move |number| format!("{name}{number}"))
}

/// As [`bind`], once a [`Space`] has been bound under their [`array_names`].
pub fn bind_placed(shader: &mut Shader, name: &str, arrays: &[&Indices]) {
    let mut moves = "Move(0, true)".to_owned();
    for (Indices { values, bounds, step }, array) in arrays.iter().zip(array_names(name)) {
        let wraps = bounds.wraps && values.dtype.kind() == Kind::Signed;
        let mut index = format!("{array}_load({array}_offset(position))");
        if values.dtype.size() < 8 {
            index = format!("index_from_{}({index})", value_type(values.dtype));
        }
        shader
            .read(&array, values, 1)
            .arg(format_args!("{array}_wrap"), if wraps { bounds.length } else { 0 })
            .arg(format_args!("{array}_last"), bounds.last())
            .arg(format_args!("{array}_step"), *step)
            .declare(format_args!("fn {array}_index(position: u32) -> vec2<u32> {{ return {index}; }}"))
            .declare(format_args!(
                "fn {array}_move(position: u32) -> Move {{ return index_move({array}_index(position), \
                 args.{array}_wrap, args.{array}_last, args.{array}_step); }}"
            ));
        moves = format!("both_moves({moves}, {array}_move(position))");
    }
    shader
        .include(&MOVE)
        .declare(format_args!("fn {name}_move(position: u32) -> Move {{ return {moves}; }}"));
}

/// Reports the first index out of range among all of a plan's arrays, if it has any. Its other shaders skip bad positions.
pub fn check<'a>(arrays: impl IntoIterator<Item = &'a Indices>, queue: &mut dyn Queue) -> Result<()> {
    let arrays: Vec<_> = arrays.into_iter().collect();
    if arrays.is_empty() { Ok(()) } else { Check::new(&arrays, queue)?.visit(ignore_visits, queue) }
}

fn ignore_visits(shader: &mut Shader) {
    shader.declare(format_args!("fn visit(position: u32, found: Move) {{}}"));
}

/// A [`check`] that shares its pass over the indices with other work.
pub struct Check<'a> {
    arrays: &'a [&'a Indices],
    report: View,
}

impl<'a> Check<'a> {
    pub fn new(arrays: &'a [&'a Indices], queue: &mut dyn Queue) -> Result<Check<'a>> {
        let kinds = arrays.iter().map(|array| (array.values.dtype, array.bounds)).collect();
        Ok(Check { arrays, report: queue.index_report(kinds)? })
    }

    /// Checks every position, and passes it to the `fn visit(position: u32, found: Move)` that `define` supplies.
    pub fn visit(self, define: impl Fn(&mut Shader), queue: &mut dyn Queue) -> Result<()> {
        let positions = self.arrays[0].values.layout.size();
        if positions > SPAN {
            self.dispatch(positions, &define, queue)?;
        }
        self.dispatch(if positions > SPAN { 0 } else { positions }, &define, queue)
    }

    /// Defines `flag_position`, for a shader that meets every position anyway. [`conclude`](Self::conclude) follows it.
    pub fn watch(&self, shader: &mut Shader) {
        shader.include(&FLAG).atomics("report", &self.report);
    }

    /// Reports the first position that was flagged.
    pub fn conclude(self, queue: &mut dyn Queue) -> Result<()> {
        self.dispatch(0, &ignore_visits, queue)
    }

    fn dispatch(&self, positions: usize, define: &dyn Fn(&mut Shader), queue: &mut dyn Queue) -> Result<()> {
        let mut shader = Shader::new(&CHECK, THREADS);
        bind(&mut shader, "indices", self.arrays.iter().copied());
        self.watch(&mut shader);
        define(&mut shader);
        shader.arg("positions", positions).arg("span", SPAN);
        shader.declare(format_args!("fn report_position(position: u32) {{"));
        for (number, array) in array_names("indices").take(self.arrays.len()).enumerate() {
            shader.declare(format_args!(
                "  if !{array}_move(position).valid {{ report_index({number}u, {array}_index(position)); return; }}"
            ));
        }
        shader.declare(format_args!("}}"));
        queue.dispatch(&mut shader, positions.div_ceil(SPAN).max(1))
    }
}
