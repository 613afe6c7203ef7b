//! Products with a few rows, which are bound by reading the right side: it streams past once, unpacked.

use std::ops::Range;

use smallvec::SmallVec;
use wootz_kernel::{DType, Quantization, ReduceOp};

use super::Task;
use super::live::{Live, alike};
use super::plan::{Method, Plan};
use super::product::Factor;
use super::quantized::{stream, streaming_scratch};
use super::sink::Sink;
use super::sparse::Pattern;
use super::streams::{Run, Stream};
use crate::data::{Matrix, MatrixMut, copy};
use crate::kernels::folder;
use crate::runtime::{carve, chunks, scratch_bytes};
use crate::simd::AnySimd;

type Runs = SmallVec<[Run; Live::MOST]>;

/// What the tasks of one launch have in common.
pub struct Streamed<'a, 's> {
    simd: AnySimd,
    sink: &'a Sink<'s>,
    plan: &'a Plan,
    /// Scratch memory: for the left side and a scaled copy or what packed weights need, the sums, a block's sums and the sink.
    parts: [usize; 5],
}

impl<'a, 's> Streamed<'a, 's> {
    /// For a plan of dots or axpys, with the format of the right side if that is packed.
    pub fn new(simd: AnySimd, sink: &'a Sink<'s>, plan: &'a Plan, format: Option<Quantization>) -> Self {
        let ([rows, columns, _], size) = (plan.task, size_of::<f32>());
        let (left, sums) = (rows * plan.block[1] * size, rows * columns * size);
        let spare = format.map_or(left, |format| streaming_scratch(plan, format));
        Streamed { simd, sink, plan, parts: [left, spare, sums, sums, sink.scratch] }
    }

    /// The bytes of scratch memory that a task needs.
    pub fn scratch(&self) -> usize {
        scratch_bytes(&self.parts)
    }

    /// Computes a task.
    pub fn run(
        &self,
        task: &Task,
        [left, right]: &[Factor; 2],
        pattern: Option<Pattern>,
        scratch: &mut [u8],
    ) {
        let [left_buffer, spare, sums, latest, registers] = carve(scratch, self.parts);
        let shape = [task.rows.len(), task.columns.len()];
        let bytes = shape[0] * shape[1] * size_of::<f32>();
        for depth in chunks(task.depth.clone(), self.plan.block[1]) {
            let is_first = depth.start == task.depth.start;
            let mut x = left.dense().part(task.rows.clone(), depth.clone());
            if x.dtype() != DType::F32 || !x.has_dense_rows() {
                copy(self.simd, x, MatrixMut::new(left_buffer, DType::F32, x.shape(), depth.len()));
                x = Matrix::new(left_buffer, DType::F32, x.shape(), depth.len());
            }
            let w = || right.dense().part(task.columns.clone(), depth.clone());
            let out =
                bytemuck::cast_slice_mut(if is_first { &mut sums[..bytes] } else { &mut latest[..bytes] });
            let method = self.plan.method;
            if method == Method::Axpys || pattern.is_some() {
                out.fill(0.0);
            }
            let part = Task { depth: depth.clone(), ..task.clone() };
            match (pattern, right) {
                (_, Factor::Packed(w)) => stream(self.simd, x, *w, [part.columns, part.depth], out, spare),
                (Some(pattern), _) if method == Method::Dots => {
                    self.masked_dots(pattern, &part, [x, w()], spare, out)
                }
                (Some(pattern), _) => self.masked_axpys(pattern, &part, [x, w()], out),
                (None, _) => Stream { x, w: w(), runs: None }.multiply(self.simd, method, out, shape[1]),
            }
            if !is_first {
                folder(self.simd, ReduceOp::Sum, DType::F32).accumulate(&latest[..bytes], &mut sums[..bytes]);
            }
        }
        if let Some(pattern) = pattern {
            pattern.scale_sums(self.simd, task, MatrixMut::new(sums, DType::F32, shape, shape[1]));
        }
        // SAFETY: tasks are disjoint.
        unsafe { self.sink.finish(task, sums, registers) };
    }

    /// Lines that have the same live steps stream together.
    fn masked_dots(
        &self,
        pattern: Pattern,
        part: &Task,
        [x, w]: [Matrix; 2],
        scaled: &mut [u8],
        out: &mut [f32],
    ) {
        let Task { rows, columns, depth, .. } = part;
        let live = |columns| pattern.live(rows.clone(), columns, depth.clone());
        for (lines, live) in groups(pattern, columns.clone(), live) {
            let mut x = x;
            if is_scaled(pattern) {
                let values = bytemuck::cast_slice_mut::<_, f32>(scaled);
                for Run { range, factor } in
                    runs(pattern, part, live, depth.len(), |step| [lines.start, depth.start + step])
                {
                    for row in 0..rows.len() {
                        let pairs = values[row * depth.len()..][range.clone()]
                            .iter_mut()
                            .zip(&x.row::<f32>(row)[range.clone()]);
                        pairs.for_each(|(value, x)| *value = x * factor);
                    }
                }
                x = Matrix::new(scaled, DType::F32, x.shape(), depth.len());
            }
            let runs: Runs = live.runs(depth.len()).map(Run::plain).collect();
            let lines = lines.start - columns.start..lines.end - columns.start;
            let (out, w) = (&mut out[lines.start..], w.part(lines, 0..depth.len()));
            Stream { x, w, runs: Some(&runs) }.multiply(self.simd, Method::Dots, out, columns.len());
        }
    }

    /// Steps that have the same live columns stream together.
    fn masked_axpys(&self, pattern: Pattern, part: &Task, [x, w]: [Matrix; 2], out: &mut [f32]) {
        let Task { rows, columns, depth, .. } = part;
        let live = |steps: Range<usize>| pattern.live_columns(rows.start, columns.clone(), steps.start);
        for (steps, live) in groups(pattern, depth.clone(), live) {
            let runs =
                runs(pattern, part, live, columns.len(), |column| [columns.start + column, steps.start]);
            let steps = steps.start - depth.start..steps.end - depth.start;
            let (x, w) = (x.part(0..rows.len(), steps.clone()), w.part(0..columns.len(), steps));
            Stream { x, w, runs: Some(&runs) }.multiply(self.simd, Method::Axpys, out, columns.len());
        }
    }
}

fn is_scaled(pattern: Pattern) -> bool {
    pattern.scales(0) || pattern.scales(1)
}

/// The blocks of `range` in which something is live. Neighbours that are alike are joined, unless factors may differ.
fn groups(
    pattern: Pattern,
    range: Range<usize>,
    live: impl Fn(Range<usize>) -> Live + Copy,
) -> impl Iterator<Item = (Range<usize>, Live)> {
    let block = pattern.masks.block;
    chunks(range.clone(), if is_scaled(pattern) { block } else { range.len() })
        .flat_map(move |range| alike(range, block, live))
}

/// The runs of `live` along an axis of `part`. `locate` gives the right side's line and step at a place on that.
fn runs(
    pattern: Pattern,
    part: &Task,
    live: Live,
    length: usize,
    locate: impl Fn(usize) -> [usize; 2],
) -> Runs {
    if !is_scaled(pattern) {
        return live.runs(length).map(Run::plain).collect();
    }
    let scaled = live.pieces(length, live.grain).map(|range| {
        let [line, step] = locate(range.start);
        Run {
            range,
            factor: (pattern.factor(0, part.rows.start, step) * pattern.factor(1, line, step)) as f32,
        }
    });
    scaled.collect()
}
