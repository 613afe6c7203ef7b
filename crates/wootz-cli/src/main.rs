//! The `wootz` command.

mod answer;
mod bench;
mod chat;
mod checkpoint;
mod classify;
mod compute;
mod generate;
mod hub;
mod llama;
mod picture;
mod resnet;
mod sample;
mod spell;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use wootz::Device;

/// Runs models on wootz's kernels.
#[derive(Parser)]
#[command(name = "wootz", version)]
enum Command {
    /// Time each kernel family on a device, beside the ceilings measured there
    Bench(bench::Options),
    /// Print the five likeliest labels of each image
    Classify(classify::Options),
    /// List the devices that were found
    Devices,
    /// Stream a language model's answer to a prompt
    Generate(Box<generate::Options>),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(options) => bench::run(&options),
        Command::Classify(options) => classify::run(&options),
        Command::Devices => list_devices(),
        Command::Generate(options) => generate::run(&options),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A reader such as `head` has all that it wants.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

fn list_devices() -> Result<()> {
    let default = Device::current();
    for device in Device::all() {
        let description = device.description().unwrap_or_else(|error| format!("cannot be used: {error}"));
        let mark = if device == default { " (default)" } else { "" };
        writeln!(io::stdout(), "{device:8}{description}{mark}")?;
    }
    default.description()?; // WOOTZ_DEVICE may name one that is not there
    Ok(())
}
