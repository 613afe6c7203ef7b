//! `wootz classify`: from images to their likeliest labels.

use std::io::{Write, stderr, stdout};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use wootz::io::{self, Format};
use wootz::{Array, Device, Shape, concatenate, stack};

use crate::compute::Compute;
use crate::hub::{self, Needs};
use crate::resnet::{Config, ResNet};

/// How many labels each image gets.
const TOP: usize = 5;
/// The most images in one forward pass, which bounds the memory however many are named.
const BATCH: usize = 16;

const NEEDS: Needs = Needs { check: |checkpoint| checkpoint.config(Config::parse).map(drop), files: &[] };

#[derive(clap::Args)]
pub struct Options {
    /// JPEG or PNG files
    #[arg(value_name = "IMAGE", required_unless_present = "tensor")]
    images: Vec<PathBuf>,
    /// A folder, or the name of one of timm's plain ResNets on the Hugging Face hub
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    #[command(flatten)]
    compute: Compute,
    /// Take one normalised batch in place of images: an npy file of shape (batch, height, width, 3)
    #[arg(long, value_name = "FILE", conflicts_with = "images", help_heading = "Checking")]
    tensor: Option<PathBuf>,
    /// Save the logits as npy: a float32 row for each image that was classified
    #[arg(long, value_name = "FILE", help_heading = "Checking")]
    save_logits: Option<PathBuf>,
    /// Run the model on the tensor N more times, and report how long a pass takes
    #[arg(long, value_name = "N", conflicts_with = "images", help_heading = "Checking")]
    time: Option<NonZeroUsize>,
}

pub fn run(options: &Options) -> Result<()> {
    options.compute.choose_device()?;
    let checkpoint = hub::find(&options.model, &NEEDS)?;
    let config = checkpoint.config(Config::parse)?;
    let resnet =
        ResNet::load(&config, checkpoint.weights()?, options.compute.dtype).context(options.model.clone())?;

    let mut saved = Vec::new();
    let mut classify = |names: &[String], batch: &Array| {
        let logits = resnet.forward(&batch.astype(resnet.dtype())?)?;
        saved.extend(options.save_logits.is_some().then(|| logits.clone()));
        print_labels(names, &logits, &config)
    };
    let mut unread = options.images.len();
    for paths in options.images.chunks(BATCH) {
        let (names, images) = read_images(paths, &config);
        unread -= images.len();
        if !images.is_empty() {
            classify(&names, &stack(&images, 0)?)?;
        }
    }
    if let Some(path) = &options.tensor {
        let batch = read_tensor(path)?;
        let names: Vec<_> = (0..batch.dim(0)?).map(|index| format!("{}[{index}]", path.display())).collect();
        classify(&names, &batch)?;
        options.time.map(|passes| time(&resnet, &batch, passes.get())).transpose()?;
    }

    if let Some(path) = options.save_logits.as_ref().filter(|_| !saved.is_empty()) {
        io::save_as(path, Format::Npy, concatenate(&saved, 0)?)?;
    }
    ensure!(unread == 0, "{unread} of {} images could not be read", options.images.len());
    Ok(())
}

/// The names and contents of the images that can be read. The others are reported.
fn read_images(paths: &[PathBuf], config: &Config) -> (Vec<String>, Vec<Array>) {
    let read = |path: &PathBuf| {
        let name = path.display().to_string();
        let image = config.pretrained_cfg.read(path).inspect_err(|error| eprintln!("error: {name}: {error}"));
        Some((name, image.ok()?))
    };
    paths.iter().filter_map(read).unzip()
}

fn read_tensor(path: &Path) -> Result<Array> {
    let batch = io::load_as(path, Format::Npy)?.into_array()?;
    let (name, dtype, shape) = (path.display(), batch.dtype(), Shape::from(batch.shape()));
    ensure!(
        dtype.is_float() && batch.size() > 0 && matches!(batch.shape(), [_, _, _, 3]),
        "{name} holds {dtype} of shape {shape}, not floats of shape (batch, height, width, 3)"
    );
    Ok(batch)
}

fn print_labels(names: &[String], logits: &Array, config: &Config) -> Result<()> {
    let probabilities = logits.softmax(-1)?.to_vec::<f32>()?;
    for (name, row) in names.iter().zip(probabilities.chunks(config.num_classes)) {
        ensure!(row.iter().all(|p| p.is_finite()), "{name}: the model's logits hold NaN or infinity");
        let mut ranked: Vec<_> = row.iter().enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(a.1));
        writeln!(stdout(), "{name}")?;
        for &(class, probability) in ranked.iter().take(TOP) {
            writeln!(stdout(), "{:7.2}%  {class:3}  {}", 100.0 * probability, config.label(class))?;
        }
    }
    Ok(())
}

/// Times whole passes, from building the graph to having the logits, with the input already on the device.
fn time(resnet: &ResNet, batch: &Array, passes: usize) -> Result<()> {
    let batch = batch.astype(resnet.dtype())?.contiguous()?;
    batch.eval()?;
    let mut times = Vec::new();
    for _ in 0..passes {
        let start = Instant::now();
        resnet.forward(&batch)?.eval()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    let (best, median, dtype, device) = (times[0], times[passes / 2], resnet.dtype(), Device::current());
    Ok(writeln!(stderr(), "a pass: median {median:.3} ms, best {best:.3} ms; {dtype} on {device}")?)
}
