//! Child processes that compile or time on request.
//!
//! Threads would mostly wait for each other inside NVRTC, and a kernel that faults or hangs takes its process along.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wootz_cuda::{Compiler, Program};

use crate::timing::Bench;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Compile { arch: u32, nvrtc_major: u32, name: String, source: String },
    Time { row: Value, plan: usize },
}

impl Request {
    /// One that takes longer has hung.
    fn patience(&self) -> Duration {
        Duration::from_secs(if let Request::Time { .. } = self { 8 } else { 120 })
    }
}

pub struct Worker {
    child: Child,
    requests: ChildStdin,
    answers: Receiver<String>,
}

impl Worker {
    pub fn start() -> Result<Worker> {
        let mut child = Command::new(env::current_exe()?)
            .arg("worker")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (requests, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Worker { child, requests, answers })
    }

    /// Gives no answer if the worker fails or hangs, and then replaces it.
    pub fn ask<Answer: DeserializeOwned>(&mut self, request: &Request) -> Result<Option<Answer>> {
        let line = serde_json::to_string(request)? + "\n";
        let sent = self.requests.write_all(line.as_bytes()).ok();
        let Some(answer) = sent.and_then(|()| self.answers.recv_timeout(request.patience()).ok()) else {
            *self = Worker::start()?;
            return Ok(None);
        };
        Ok(Some(serde_json::from_str(&answer)?))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The child's side: answers each line of standard input with one of standard output.
pub fn serve() -> Result<()> {
    let (mut compiler, mut bench) = (None, None);
    for line in io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Compile { arch, nvrtc_major, name, source } => {
                let found = compiler.take().map_or_else(|| Compiler::find(arch, nvrtc_major), Ok)?;
                json!(compiler.insert(found).cubin(&Program { name, source })?.len())
            }
            Request::Time { row, plan } => {
                let opened = bench.take().map_or_else(Bench::open, Ok)?;
                json!(
                    bench
                        .insert(opened)
                        .measure(&row, plan)
                        .with_context(|| format!("plan {plan} of {row}"))?
                )
            }
        };
        println!("{answer}");
    }
    Ok(())
}
