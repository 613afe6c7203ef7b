//! `wootz bench`: each kernel family's rate on this machine, beside the ceilings that were measured there.

mod case;
mod ceilings;
mod convolutions;
mod indexing;
mod pattern;
mod products;
mod report;

use std::io::{Write, stdout};
use std::num::NonZero;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use wootz::{DType, Device};

use self::case::Case;
use self::ceilings::Ceiling;
use self::report::{Report, Row};

const SIZES: [&str; 7] = ["128", "256", "512", "1024", "2048", "4096", "8192"];

#[derive(clap::Args)]
pub struct Options {
    /// The families to run [default: all]
    #[arg(value_name = "FAMILY")]
    families: Vec<Family>,
    /// cpu, cuda or wgpu, with an optional :N [default: WOOTZ_DEVICE, else a GPU, else the CPU]
    #[arg(long)]
    device: Option<Device>,
    /// The side of the square product, which scales every other problem [default: by the device's speed and memory]
    #[arg(long, value_parser = PossibleValuesParser::new(SIZES).try_map(|size| size.parse::<usize>()))]
    size: Option<usize>,
    /// The memory that copies of a problem may fill, to outrun the caches [default: 1 to 8 GiB, by the device]
    #[arg(long, value_name = "MiB")]
    memory: Option<NonZero<u32>>,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
enum Family {
    Gemm,
    GemmHalf,
    GemmUnaligned,
    SplitK,
    Addmm,
    Gemv,
    MaskedGemv,
    MaskedGemm,
    MaskedBand,
    GatherMm,
    Conv,
    ConvSmallChannel,
    ConvGeneral,
    ConvGradient,
    Gather,
    Scatter,
    Histogram,
}

impl Family {
    fn name(self) -> String {
        self.to_possible_value().expect("no family is hidden").get_name().into()
    }

    /// Its problems. None takes more than [`BYTES_PER_SQUARE`] times `size²`, or much longer than `size³` multiply-adds.
    fn cases(self, size: usize, device: Device) -> Vec<Case> {
        use convolutions::Layer;
        use products::Product;
        // The types that models use there. Few adapters have matrix units for bfloat16.
        let (usual, half) = match device {
            Device::Cuda(_) => (DType::BF16, DType::BF16),
            Device::Wgpu(_) => (DType::F32, DType::F16),
            _ => (DType::F32, DType::BF16),
        };
        let product = |m, n, k| Product { m, n, k, dtype: usual, is_turned: true };
        let square = |dtype| Product { dtype, is_turned: false, ..product(size, size, size) };
        let images = |most: usize| (most * size * size / (4096 * 4096)).max(1);
        let layer = Layer::resnet(images(128), usual);
        match self {
            Family::Gemm => vec![square(DType::F32).dense()],
            Family::GemmHalf => vec![square(half).dense()],
            Family::GemmUnaligned => vec![product(size - 1, size / 2 + 1, size / 2 + 3).dense()],
            Family::SplitK => vec![product(64, 64, size * size / 32).dense()],
            Family::Addmm => vec![product(size, size, size / 4).with_bias_and_relu()],
            Family::Gemv => vec![product(1, 2 * size, 2 * size).dense()],
            Family::MaskedGemv => vec![product(1, 4 * size, 2 * size).with_masked_weights()],
            Family::MaskedGemm => vec![product(size, size, size).with_masked_weights()],
            Family::MaskedBand => vec![product(2 * size, size, size).with_banded_output()],
            Family::GatherMm => vec![product(2 * size, size / 2, size / 2).among_experts(16)],
            Family::Conv => vec![layer.forward()],
            Family::ConvSmallChannel => vec![Layer::stem(images(64), usual).forward()],
            Family::ConvGeneral => {
                vec![Layer { dilation: 4, ..layer }.forward(), Layer::depthwise(images(64), usual).forward()]
            }
            Family::ConvGradient => vec![layer.input_gradient(), layer.weight_gradient()],
            Family::Gather => vec![indexing::gather(size * size / 64, 256)],
            Family::Scatter => vec![indexing::scatter(size * size / 32, size * size / 256, 64)],
            Family::Histogram => vec![indexing::scatter(size * size, 256, 1)],
        }
    }
}

/// A bound on the memory of a problem and its temporaries, for each element of the square product.
const BYTES_PER_SQUARE: usize = 64;

/// Many times the device's caches, which on a CPU grow with its cores, but no more than a quarter of its memory.
fn memory_for(device: Device) -> Result<usize> {
    let wanted = match device {
        Device::Cpu => std::thread::available_parallelism()?.get().clamp(8, 64) << 27,
        Device::Cuda(_) => 4 << 30,
        _ => 1 << 30,
    };
    Ok(wanted.min(device.memory_limits()?.total / 4))
}

/// The largest size, up to 4096, whose problems fit `memory` and whose square product takes a tenth of a second at most.
fn size_for(device: Device, memory: usize) -> Result<usize> {
    const PROBE: usize = 512;
    let probe = Family::Gemm.cases(PROBE, device).remove(0).measure(memory.min(32 << 20))?;
    let suits = |&size: &usize| {
        probe.seconds * (size as f64 / PROBE as f64).powi(3) <= 0.1
            && BYTES_PER_SQUARE * size * size <= memory
    };
    Ok([4096, 2048, 1024, 512, 256].into_iter().find(suits).unwrap_or(128))
}

pub fn run(options: &Options) -> Result<()> {
    options.device.map_or(Ok(()), Device::make_default)?;
    let device = Device::current();
    let description = device.description()?;
    let style = ProgressStyle::with_template("{msg:20} {wide_bar} {pos}/{len}").expect("a valid template");
    let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);

    bar.set_message("choosing sizes");
    let memory = options.memory.map_or_else(|| memory_for(device), |mib| Ok((mib.get() as usize) << 20))?;
    let size = options.size.map_or_else(|| size_for(device, memory), Ok)?;
    let is_picked = |family: &&Family| options.families.is_empty() || options.families.contains(family);
    let cases: Vec<_> = (Family::value_variants().iter().filter(is_picked))
        .flat_map(|&family| family.cases(size, device).into_iter().map(move |case| (family, case)))
        .collect();
    let ceilings = Ceiling::all_for(cases.iter().map(|(_, case)| case));

    bar.set_length(
        (cases.len() + ceilings.iter().map(|ceiling| ceiling.probes(size).len()).sum::<usize>()) as u64,
    );
    let measure = |name: String, case: &Case| {
        bar.set_message(name.clone());
        let timing = case.measure(memory).with_context(|| format!("{name}, {}", case.problem));
        bar.inc(1);
        timing
    };
    let ceilings =
        ceilings.iter().map(|ceiling| ceiling.measure(size, |probe| measure("ceilings".into(), probe)));
    let mut ceilings = ceilings.collect::<Result<Vec<_>>>()?;
    let mut timings = Vec::new();
    for (family, case) in &cases {
        let timing = measure(family.name(), case)?;
        // On some devices a convolution beats the product. Memory's ceiling stays, so that a cache's help would show.
        let arithmetic = ceilings.iter_mut().filter(|measured| measured.ceiling != Ceiling::Memory);
        arithmetic.for_each(|measured| measured.raise(case, timing));
        timings.push(timing);
    }
    let row = |((family, case), timing): (&(Family, Case), _)| Row::new(*family, case, timing, &ceilings);
    let families = cases.iter().zip(timings).map(row).collect();
    bar.finish_and_clear();

    let report = Report { device: device.to_string(), description, size, memory, ceilings, families };
    let text = if options.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    Ok(writeln!(stdout(), "{text}")?)
}
