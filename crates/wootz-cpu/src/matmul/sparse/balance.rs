//! Sharing uneven work evenly.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use wootz_kernel::Result;

use crate::matmul::Task;
use crate::runtime::{List, MemoryPool, chunks};

/// Writing an element of the result, in multiply-adds.
pub const WRITE: usize = 8;
/// How much later than with perfect sharing the last thread may finish.
const SLACK: f64 = 1.04;
/// The tasks for each thread that uneven work is cut into.
const TASKS_PER_THREAD: f64 = 8.0;
/// The least work that is worth a task, in multiply-adds.
const LEAST_WORK: f64 = 100_000.0;

/// Cuts up the heaviest of `tasks`, unless `threads` can share them evenly as they are.
///
/// Rows and columns are cut at multiples of `units`. `work` counts a task's multiply-adds. Sums are never cut, so
/// no bit of the result changes.
pub fn balance(
    memory: &MemoryPool,
    tasks: impl IntoIterator<Item = Task>,
    threads: usize,
    units: [usize; 2],
    work: impl Fn(&Task) -> f64,
) -> Result<List<'_, Task>> {
    let tasks = List::of(memory, tasks)?;
    if threads == 1 {
        return Ok(tasks);
    }
    let works = List::of(memory, tasks.iter().map(&work))?;
    let share = works.iter().sum::<f64>() / threads as f64;
    if finish_time(&works, threads) <= SLACK * share {
        return Ok(tasks);
    }
    let (target, mut pieces) = ((share / TASKS_PER_THREAD).max(LEAST_WORK), List::new(memory));
    for (task, &whole) in tasks.iter().zip(works.iter()) {
        bisect(task.clone(), whole, target, units, &work, &mut pieces)?;
    }
    Ok(pieces)
}

/// When the last thread finishes, if each task goes to the first that is free.
fn finish_time(works: &[f64], threads: usize) -> f64 {
    let mut free = BinaryHeap::from(vec![Reverse(0_u64); threads]);
    for &work in works {
        let mut first = free.peek_mut().expect("there is a thread");
        first.0 = first.0.saturating_add(work as u64);
    }
    free.into_iter().map(|time| time.0 as f64).fold(0.0, f64::max)
}

/// Cuts a task of `whole` work into pieces of about `target`.
fn bisect(
    task: Task,
    whole: f64,
    target: f64,
    units: [usize; 2],
    work: &dyn Fn(&Task) -> f64,
    pieces: &mut List<Task>,
) -> Result<()> {
    let parts = (whole / target).round();
    let (has_rows, has_columns) = (task.rows.len() > units[0], task.columns.len() > units[1]);
    if parts < 2.0 || !(has_rows || has_columns) {
        return pieces.push(task);
    }
    // Tall tasks are best, since each packs its own part of the right side.
    let cuts_rows = has_rows && (!has_columns || task.rows.len() > 4 * task.columns.len());
    let (lines, unit) =
        if cuts_rows { (task.rows.clone(), units[0]) } else { (task.columns.clone(), units[1]) };
    let with = |lines| {
        if cuts_rows { Task { rows: lines, ..task.clone() } } else { Task { columns: lines, ..task.clone() } }
    };
    let wanted = whole * (parts / 2.0).floor() / parts;
    let (mut middle, mut before) = (lines.start, 0.0);
    for slice in chunks(lines.clone(), unit).take_while(|slice| slice.end < lines.end) {
        let more = work(&with(slice.clone()));
        if middle > lines.start && before + more / 2.0 > wanted {
            break;
        }
        (middle, before) = (slice.end, before + more);
    }
    bisect(with(lines.start..middle), before, target, units, work, pieces)?;
    bisect(with(middle..lines.end), whole - before, target, units, work, pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A strip of columns for each of 16 threads, after balancing.
    fn balanced_strips(work: impl Fn(&Task) -> f64) -> Vec<Task> {
        let strips =
            chunks(0..4096, 256).map(|columns| Task { result: 0, rows: 0..4096, columns, depth: 0..64 });
        balance(&MemoryPool::with_limit(1 << 20), strips, 16, [64; 2], work).unwrap().to_vec()
    }

    /// The work of a result of which only the blocks that pass `is_on` are computed.
    fn masked(is_on: fn(usize, usize) -> bool) -> impl Fn(&Task) -> f64 + Copy {
        move |task| {
            let across = |row| task.columns.clone().step_by(64).filter(|&column| is_on(row, column)).count();
            (task.rows.clone().step_by(64).map(across).sum::<usize>() * 64 * 64 * 64) as f64
        }
    }

    #[test]
    fn even_work_is_left_alone() {
        assert_eq!(balanced_strips(masked(|_, _| true)).len(), 16);
    }

    #[test]
    fn a_triangle_or_a_corner_keeps_every_thread_busy() {
        for work in [masked(|row, column| column <= row), masked(|row, column| row < 2048 && column < 256)] {
            let tasks = balanced_strips(work);
            assert_eq!(
                tasks.iter().map(|task| task.rows.len() * task.columns.len()).sum::<usize>(),
                4096 * 4096
            );
            let works: Vec<_> = tasks.iter().map(work).collect();
            assert!(finish_time(&works, 16) <= 1.15 * works.iter().sum::<f64>() / 16.0);
        }
    }
}
