//! What a run found, as JSON or as tables.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::Family;
use super::case::{Case, Timing};
use super::ceilings::{Ceiling, Measured};

#[derive(Serialize)]
pub struct Report {
    pub device: String,
    pub description: String,
    pub size: usize,
    /// In bytes.
    pub memory: usize,
    pub ceilings: Vec<Measured>,
    pub families: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    family: Family,
    problem: String,
    dtype: &'static str,
    /// These three are of one call.
    seconds: f64,
    operations: usize,
    bytes: usize,
    /// The name of the ceiling that it comes closest to, and how close.
    ceiling: String,
    share: f64,
}

impl Row {
    pub(super) fn new(family: Family, case: &Case, timing: Timing, ceilings: &[Measured]) -> Row {
        let share = |of: &Measured| of.ceiling.work(case, timing) / timing.seconds / of.per_second;
        let closest =
            ceilings.iter().max_by(|a, b| share(a).total_cmp(&share(b))).expect("memory has a ceiling");
        Row {
            family,
            problem: case.problem.clone(),
            dtype: case.dtype.name(),
            seconds: timing.seconds,
            operations: case.operations,
            bytes: timing.bytes,
            ceiling: closest.name.clone(),
            share: share(closest),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ceilings = self.ceilings.iter().map(|Measured { ceiling, name, per_second, probe }| {
            let unit = if *ceiling == Ceiling::Memory { "GB/s" } else { "GFLOP/s" };
            [name.clone(), billions(*per_second), unit.into(), probe.clone()]
        });
        let families = self.families.iter().map(|row| {
            let rate =
                |work: usize| if work == 0 { String::new() } else { billions(work as f64 / row.seconds) };
            [
                row.family.name(),
                row.problem.clone(),
                row.dtype.into(),
                format!("{:.3}", row.seconds * 1e3),
                rate(row.operations),
                rate(row.bytes),
                format!("{:.0}%", 100.0 * row.share),
                row.ceiling.clone(),
            ]
        });
        let heads = ["family", "problem", "dtype", "ms", "GFLOP/s", "GB/s", "share", "of ceiling"];
        writeln!(f, "{}: {}\n", self.device, self.description)?;
        writeln!(f, "{}\n", table(["ceiling", "rate", "", "wootz's best, on"], 1..2, ceilings))?;
        write!(f, "{}", table(heads, 3..7, families))
    }
}

fn billions(rate: f64) -> String {
    let decimals = if rate < 1e10 { 2 } else { usize::from(rate < 1e11) };
    format!("{:.decimals$}", rate / 1e9)
}

fn table<const N: usize>(
    heads: [&str; N],
    numbers: std::ops::Range<usize>,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(heads).add_rows(rows);
    for (at, column) in table.column_iter_mut().enumerate() {
        let alignment = if numbers.contains(&at) { CellAlignment::Right } else { CellAlignment::Left };
        column.set_padding((0, 2)).set_cell_alignment(alignment);
    }
    table.trim_fmt()
}
