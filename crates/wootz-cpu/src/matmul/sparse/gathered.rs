//! The product of picked matrices. One plan serves every run of neighbours that share a matrix, whatever its length,
//! so all rows are summed in the same order.

use std::ops::Range;

use wootz_kernel::{GatheredMatmul, Indices, QuantizedMatmul, Result};

use super::legal_plan;
use crate::Cpu;
use crate::indexing::{SKIPPED, resolve_all};
use crate::matmul::plan::{MOST_LINES, Method};
use crate::matmul::product::Product;
use crate::matmul::streams::FEW_ROWS;
use crate::matmul::{Machine, Plan, Problem, Task, cut};
use crate::runtime::{Launch, List, chunks, piece};

/// A long run is cut at multiples of this many rows, which fill a vector.
const LINES: usize = 16;

/// The plan of this rank, and the problem that it is for. If neighbours can be joined, that is one tall product.
///
/// The weights of `quantized` take the place of `b`.
pub fn gathered_plan(
    cpu: &Cpu,
    product: &GatheredMatmul,
    quantized: Option<&QuantizedMatmul>,
    rank: usize,
) -> Option<(Problem, Plan)> {
    let GatheredMatmul { factors, a_indices, b_indices, is_sorted } = product;
    let mut problem = Problem::folding(&factors.a, &factors.b, |_| a_indices.is_none());
    problem.sides[0].even &= a_indices.iter().all(|indices| indices.step % 2 == 0);
    problem.sides[1].even &= b_indices.step % 2 == 0;
    let problem = quantized.map_or(problem, |product| problem.with_weights(product));
    let machine = Machine::new(cpu, &problem);
    if problem.batch > 1 {
        return Some((problem, legal_plan(&problem, &machine, rank, |_| true)?));
    }

    let (positions, matrices, rows) =
        (factors.a.layout.shape[0], b_indices.bounds.length, problem.sides[0].lines);
    let mut typical = problem;
    typical.batch = if *is_sorted || matrices == 1 { positions.min(matrices) } else { positions };
    typical.sides[0].lines = rows.div_ceil(typical.batch);
    // The rows of a run need not fill whole vectors, as a right side that is read in place must.
    let is_legal =
        |plan: &Plan| !(plan.swapped && matches!(plan.method, Method::Tiles { pack: [_, false], .. }));
    let mut plan = legal_plan(&typical, &machine, rank, is_legal)?;

    // A run that is somewhat longer than usual should still read its matrix once.
    let axis = usize::from(plan.swapped);
    if !plan.swapped && !matches!(plan.method, Method::Tiles { .. }) {
        plan.task[0] = FEW_ROWS.min(rows);
    } else if plan.task[axis] == typical.sides[0].lines {
        plan.task[axis] = (2 * plan.task[axis]).clamp(machine.tile.columns(), MOST_LINES).min(rows);
        if plan.swapped && plan.block[0] == typical.sides[0].lines {
            let fitting =
                machine.cache / 2 / problem.dtype.widened().size() * plan.method.k_per_step() / plan.block[1];
            plan.block[0] = plan.block[0].max(cut(plan.task[1], 1, fitting, machine.tile.columns()));
        }
    }
    Some((problem, plan))
}

/// Some rows of `a` that share a matrix of `b`.
struct Run {
    result: usize,
    rows: Range<usize>,
    /// How far the indices move `a` and `b`.
    moves: [isize; 2],
}

/// Runs a [`GatheredMatmul`], with the weights of `quantized` in the place of `b`.
pub fn gathered_matmul(
    launch: &Launch,
    gathered: &GatheredMatmul,
    quantized: Option<&QuantizedMatmul>,
    problem: &Problem,
    plan: &Plan,
) -> Result<()> {
    let height = gathered.factors.a.layout.shape[1];
    // Each operand's offsets come from checking both arrays, so the first error is found and skipped in both.
    let moves = |is_of_b: bool| {
        let count = gathered.indices().count();
        let step = |(at, indices): (usize, &Indices)| Indices {
            step: if (at + 1 == count) == is_of_b { indices.step } else { 0 },
            ..indices.clone()
        };
        resolve_all(launch, &gathered.indices().enumerate().map(step).collect::<Vec<_>>())
    };
    let (of_b, verdict) = moves(true)?;
    let of_a = gathered.a_indices.as_ref().map(|_| moves(false)).transpose()?;

    let dense = gathered.factors.dense();
    let (product, axis) = (Product::new(launch, &dense, quantized, problem, plan), usize::from(plan.swapped));
    let (mut runs, mut position) = (List::new(launch.memory), 0);
    for neighbours in of_b.chunk_by(|one, next| problem.batch == 1 && one == next) {
        let moves = [of_a.as_ref().map_or(0, |(moves, _)| moves[position]), neighbours[0]];
        let (result, first) = if problem.batch == 1 { (0, position * height) } else { (position, 0) };
        let rows = first..first + neighbours.len() * height;
        if moves[1] != SKIPPED {
            let most = plan.task[axis];
            let size = rows.len().div_ceil(rows.len().div_ceil(most)).next_multiple_of(LINES).min(most);
            chunks(rows, size).try_for_each(|rows| runs.push(Run { result, rows, moves }))?;
        }
        position += neighbours.len();
    }

    let (width, columns) = (plan.task[1 - axis], problem.sides[1].lines);
    let strips = columns.div_ceil(width);
    product.run(None, runs.len() * strips * product.splits, &|index| {
        // Neighbouring tasks share a part of `b`, if they share the matrix.
        let (Run { result, rows, moves }, index) = (&runs[index % runs.len()], index / runs.len());
        let (mut lines, mut moves) = ([rows.clone(), piece(index % strips, width, columns)], *moves);
        if plan.swapped {
            lines.reverse();
            moves.reverse();
        }
        let ([rows, columns], split, sides) = (lines, index / strips, product.sides(*result));
        let depth = piece(split, plan.task[2], problem.depth);
        // SAFETY: indices that are in range keep a matrix inside its buffer.
        let sides = [0, 1].map(|side| unsafe { sides[side].moved(moves[side]) });
        (Task { result: split * problem.batch + result, rows, columns, depth }, sides)
    })?;
    verdict
}
