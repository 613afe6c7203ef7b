//! Goes through the plausible plans of workload files, and has workers compile or time them.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use wootz_cuda::{Cuda, Gpu, Program};
use wootz_kernel::{Backend, Kernel};

use crate::Selection;
use crate::records::Record;
use crate::worker::{Request, Worker};
use crate::workloads::Workload;

/// After this many failures, a tile is not tried on further rows.
const MOST_FAILURES: usize = 2;

#[derive(Deserialize)]
struct WorkloadFile {
    cuda: Vec<Value>,
}

/// A row, its kernel, and the places and names of the plans to try.
type Trial = (Value, Kernel, Vec<(usize, String)>);

fn trials(selection: &Selection, gpu: &Gpu) -> Result<Vec<Trial>> {
    let mut trials: Vec<Trial> = Vec::new();
    for file in &selection.workloads {
        let name = || file.display().to_string();
        let rows: WorkloadFile =
            serde_json::from_slice(&fs::read(file).with_context(name)?).with_context(name)?;
        for row in rows.cuda {
            let Some(Workload { kernel, .. }) = Workload::parse(&row) else { continue };
            let estimates = gpu.estimates(&kernel);
            let limit = estimates[0].cycles.map(|cycles| cycles * selection.within);
            let plausible =
                estimates.into_iter().enumerate().filter(|(_, estimate)| estimate.cycles <= limit);
            trials.push((row, kernel, plausible.map(|(index, estimate)| (index, estimate.plan)).collect()));
        }
    }
    let plans: usize = trials.iter().map(|(.., plans)| plans.len()).sum();
    eprintln!("{} rows, {plans} plans", trials.len());
    Ok(trials)
}

pub fn compile(selection: &Selection) -> Result<()> {
    let (cuda, mut seen, mut programs) = (Cuda::open(0)?, HashSet::new(), Vec::new());
    let (gpu, (nvrtc_major, _)) = (*cuda.gpu(), cuda.compiler().version());
    for (_, kernel, plans) in trials(selection, &gpu)? {
        for (index, _) in plans {
            programs.extend(
                gpu.programs(&kernel, index)?.into_iter().filter(|program| seen.insert(program.clone())),
            );
        }
    }
    eprintln!("{} programs", programs.len());
    let (programs, cores) = (Mutex::new(programs.into_iter()), thread::available_parallelism()?.get());
    let next = || programs.lock().expect("no thread panics").next();
    let work = || -> Result<()> {
        let mut worker = Worker::start()?;
        // A worker reports its own failure, and timing records it.
        while let Some(Program { name, source }) = next() {
            worker.ask::<usize>(&Request::Compile { arch: gpu.arch, nvrtc_major, name, source })?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

pub fn time(selection: &Selection) -> Result<()> {
    let (cuda, mut worker) = (Cuda::open(0)?, Worker::start()?);
    let (&Gpu { arch, sms, bandwidth, .. }, mut failures) = (cuda.gpu(), HashMap::new());
    Record::Card { description: cuda.description(), arch, sms, bandwidth }.print()?;
    for (row, kernel, plans) in trials(selection, cuda.gpu())? {
        for (index, plan) in plans {
            let tile = plan.split(", K in").next().map(str::to_owned);
            let failures = failures.entry((kernel.name(), tile)).or_insert(0);
            if *failures < MOST_FAILURES {
                let outcome = worker.ask(&Request::Time { row: row.clone(), plan: index })?;
                *failures += usize::from(outcome.is_none());
                Record::Plan { row: row.clone(), plan, outcome }.print()?;
            }
        }
    }
    Ok(())
}
