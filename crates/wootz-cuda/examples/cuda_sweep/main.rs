//! Times the plans of products, convolutions and attention on a card, and fits the cost model to those times.
//!
//! docs/cuda.md has the commands.

#[path = "../../tests/common/mod.rs"]
mod common;
mod fit;
mod records;
mod score;
mod source;
mod sweep;
mod timing;
mod worker;
mod workloads;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser};

#[derive(Parser)]
enum Command {
    /// Fill the kernel cache with the programs of a sweep, on all cores
    Compile(Selection),
    /// Check and time each plan, and print a line of JSON for it
    Time(Selection),
    /// Say how near the plans that are picked now come to the fastest, and to the peer. Needs no GPU
    Score {
        /// What `time` and bench/peer_times.py printed
        #[arg(required = true)]
        records: Vec<PathBuf>,
        /// How many of the worst rows to list
        #[arg(long, default_value_t = 5)]
        worst: usize,
    },
    /// Fit the cost model to the rows that are not held out. Needs no GPU
    Fit {
        /// What `time` printed
        #[arg(required = true)]
        records: Vec<PathBuf>,
        #[command(flatten)]
        options: fit::Options,
    },
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
struct Selection {
    /// Workload files, as for bench/race.py
    #[arg(required = true)]
    workloads: Vec<PathBuf>,
    /// Leave out plans that are expected to take more than this many times as long as the first
    #[arg(long, default_value_t = 2.5)]
    within: f64,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Compile(selection) => sweep::compile(&selection),
        Command::Time(selection) => sweep::time(&selection),
        Command::Score { records, worst } => {
            records::read(&records).map(|sweep| score::report(&sweep, worst))
        }
        Command::Fit { records, options } => fit::run(records::read(&records)?, options),
        Command::Worker => worker::serve(),
    }
}
