//! Trains a small GPT to predict the next character of a text, and prints what it writes.
//!
//! ```sh
//! cargo run --release -p wootz --example gpt -- book.txt
//! ```

mod model;
#[cfg(test)]
mod tests;
mod text;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::RangedU64ValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use wootz::optim::{AdamW, Checkpoint, Optimizer, Schedule};
use wootz::{Array, Device, random};

use model::{Gpt, Size};
use text::{Alphabet, passages};

/// Trains a small GPT on the characters of a text. Run it again, and it goes on from its checkpoint.
#[derive(Parser)]
struct Options {
    /// A UTF-8 text. Its last tenth is held out
    file: PathBuf,
    /// cpu, cuda or wgpu, with an optional :N [default: WOOTZ_DEVICE, else a GPU, else the CPU]
    #[arg(long)]
    device: Option<Device>,
    /// The file to resume from and save to
    #[arg(long, default_value = "gpt.safetensors")]
    checkpoint: PathBuf,
    /// The steps of the whole run, over which the learning rate falls
    #[arg(long, default_value_t = 2000)]
    steps: u32,
    /// Stop after this step, to go on later
    #[arg(long, value_name = "STEP")]
    pause_at: Option<u32>,
    /// The steps between checkpoints, each of which prints a sample
    #[arg(long, default_value_t = 250, value_parser = clap::value_parser!(u64).range(1..))]
    save_every: u64,
    /// The passages of a step
    #[arg(long, default_value_t = 16, value_parser = count(65_536))]
    batch: usize,
    /// The greatest learning rate
    #[arg(long, default_value_t = 3e-3)]
    learning_rate: f64,
    /// The characters of a sample
    #[arg(long, default_value_t = 200, value_parser = count(100_000))]
    sample: usize,
    /// It decides the first weights, the passages and the samples
    #[arg(long, default_value_t = 0)]
    seed: u32,
    #[command(flatten)]
    size: Size,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn main() -> ExitCode {
    let Err(error) = train(&Options::parse(), &mut io::stdout()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn train(options: &Options, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let (name, size, steps) = (options.file.display(), options.size, u64::from(options.steps));
    options.device.map_or(Ok(()), Device::make_default)?;
    let text = std::fs::read_to_string(&options.file).map_err(|error| format!("{name}: {error}"))?;
    let alphabet = Alphabet::of(&text);
    let (characters, length) = (alphabet.encode(&text), size.context + 1);
    if characters.len() < 10 * length {
        let (found, needed) = (characters.len(), 10 * length);
        return Err(format!("{name} has {found} characters, but this --context needs {needed}").into());
    }
    let (seen, held_out) = characters.split_at(characters.len() - characters.len() / 10);
    let [seen, held_out] = [seen, held_out].map(|part| Array::from_slice(part, &[part.len()]));
    let (seen, held_out) = (seen?, passages(&held_out?, 4 * options.batch, length, &random::key(0)?)?);

    random::seed(options.seed.into())?;
    let mut model = Gpt::new(alphabet.size(), size)?;
    let rule = AdamW { betas: [0.9, 0.99], weight_decay: 0.1, decay_vectors: false, ..AdamW::default() };
    let schedule = Schedule::cosine(options.learning_rate, steps / 20, steps, options.learning_rate / 10.0)?;
    let mut optimizer = Optimizer::new(&model, rule, schedule)?;
    optimizer.max_gradient_norm = Some(1.0);

    let checkpoint = Checkpoint::new(&options.checkpoint)
        .about("text", format!("CRC-32 {:08x}", crc32fast::hash(text.as_bytes())))
        .about("layers", size.layers)
        .about("width", size.width)
        .about("heads", size.heads)
        .about("context", size.context);
    match checkpoint.resume(&mut model, &mut optimizer) {
        Ok(true) => writeln!(out, "resuming after step {}", optimizer.steps()?)?,
        Ok(false) => checkpoint.save(&model, &optimizer)?, // a place that cannot be written shows before any work
        Err(error) => return Err(format!("{error}; to start afresh, name another --checkpoint").into()),
    }

    // A step's random numbers depend on its number alone, so a resumed run draws what an unbroken one would.
    let key = |step: u64| random::key(u64::from(options.seed) << 32 | step);
    let report = |model: &Gpt, step: u64| -> wootz::Result<String> {
        let loss = model.loss(&held_out)?.item::<f32>()?;
        let sample = alphabet.decode(&model.sample(characters[0], options.sample, &key(step)?)?);
        Ok(format!("step {step}: held-out loss {loss:.3}\n{sample}\n"))
    };
    let (done, last) = (optimizer.steps()?, options.pause_at.map_or(steps, u64::from).min(steps));
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left, loss {msg}")?;
    let bar = ProgressBar::new(steps).with_style(style).with_position(done);
    bar.reset_eta();
    for step in done + 1..=last {
        let batch = passages(&seen, options.batch, length, &key(step)?)?;
        let loss = optimizer.minimize(&mut model, |model| model.loss(&batch))?.item::<f32>()?;
        if !loss.is_finite() {
            return Err(format!("the loss is {loss} at step {step}; try a lower --learning-rate").into());
        }
        bar.set_message(format!("{loss:.3}"));
        bar.inc(1);
        if step % options.save_every == 0 && step < last {
            checkpoint.save(&model, &optimizer)?;
            let report = report(&model, step)?;
            bar.suspend(|| writeln!(out, "{report}"))?;
        }
    }
    bar.finish_and_clear();
    checkpoint.save(&model, &optimizer)?;
    Ok(write!(out, "{}", report(&model, optimizer.steps()?)?)?)
}
