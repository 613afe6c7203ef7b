//! What a sweep prints: a line of JSON for each record, so that one that is cut short loses nothing.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wootz_cuda::{Costs, Gpu};
use wootz_kernel::Kernel;

use crate::source;
use crate::workloads::Workload;

/// The largest error of a right plan, as a share of the largest output: a few roundings of `bfloat16`.
const TOLERANCE: f64 = 0.02;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Card {
        description: String,
        arch: u32,
        sms: usize,
        bandwidth: f64,
    },
    /// With no outcome, the plan failed or hung.
    Plan {
        row: Value,
        plan: String,
        outcome: Option<Outcome>,
    },
    Peer {
        row: Value,
        microseconds: f64,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Outcome {
    pub microseconds: f64,
    /// The largest difference from the first plan's output, as a share of its largest element; none for NaN.
    pub error: Option<f64>,
}

impl Record {
    pub fn print(&self) -> Result<()> {
        println!("{}", serde_json::to_string(self)?);
        Ok(())
    }
}

/// All that is known of a row.
pub struct Case {
    pub row: Value,
    pub kernel: Kernel,
    /// The microseconds of each plan that was right whenever it ran: the median, if it ran several times.
    pub times: HashMap<String, f64>,
    pub wrong: Vec<String>,
    pub peer: Option<f64>,
}

impl Case {
    pub fn fastest(&self) -> Option<(&String, f64)> {
        self.times.iter().map(|(plan, &time)| (plan, time)).min_by(|x, y| x.1.total_cmp(&y.1))
    }

    /// None for a row that is in neither half.
    pub fn is_held_out(&self) -> Option<bool> {
        self.row["held_out"].as_bool()
    }
}

pub struct Sweep {
    /// The card, with the constants that the source has now.
    pub gpu: Gpu,
    pub cases: Vec<Case>,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub fn read(files: &[PathBuf]) -> Result<Sweep> {
    let (mut gpu, mut peers) = (None, HashMap::new());
    let costs: &Costs = Box::leak(Box::new(source::read()?));
    let mut outcomes: BTreeMap<String, HashMap<String, Vec<Option<Outcome>>>> = BTreeMap::new();
    let key = |mut row: Value| {
        row.sort_all_objects();
        row.to_string()
    };
    for file in files {
        let name = || file.display().to_string();
        for record in serde_json::Deserializer::from_slice(&fs::read(file).with_context(name)?).into_iter() {
            match record.with_context(name)? {
                Record::Card { arch, sms, bandwidth, .. } => {
                    let card = Gpu { sms, bandwidth, costs, ..Gpu::H100.acting_as(arch) };
                    ensure!(*gpu.get_or_insert(card) == card, "{} is from another card", name());
                }
                Record::Plan { row, plan, outcome } => {
                    outcomes.entry(key(row)).or_default().entry(plan).or_default().push(outcome)
                }
                Record::Peer { row, microseconds } => _ = peers.insert(key(row), microseconds),
            }
        }
    }

    let right_time = |outcome: Option<Outcome>| {
        outcome
            .filter(|outcome| outcome.error.is_some_and(|error| error <= TOLERANCE))
            .map(|right| right.microseconds)
    };
    let mut cases = Vec::new();
    for (key, plans) in outcomes {
        let row = serde_json::from_str(&key)?;
        let kernel = Workload::parse(&row).with_context(|| format!("{key} is no workload"))?.kernel;
        let mut case =
            Case { row, kernel, times: HashMap::new(), wrong: Vec::new(), peer: peers.get(&key).copied() };
        for (plan, outcomes) in plans {
            match outcomes.into_iter().map(right_time).collect() {
                Some(times) => _ = case.times.insert(plan, median(times)),
                None => case.wrong.push(plan),
            }
        }
        cases.push(case);
    }
    Ok(Sweep { gpu: gpu.context("no record names the card")?, cases })
}
