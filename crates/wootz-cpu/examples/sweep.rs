//! Times every plan of some products, to calibrate the cost model.
//!
//! ```sh
//! cargo run --release -p wootz-cpu --example sweep -- 1024x1024x1024,nt,float32 64x128x128x64,nn,bfloat16
//! ```
//!
//! A product is `[batch x] m x n x k`, a layout and a dtype. Without arguments it tries a broad set, and
//! prints only the chosen plan and any that is quicker. The last line is what the choices cost.

use std::error::Error;
use std::time::{Duration, Instant};

use wootz_cpu::Cpu;
use wootz_kernel::{Backend, Buffer, DType, Formula, Kernel, Layout, Matmul, Scalar, View};

const BROAD_SET: &str =
    "8x8x8 32x32x32 64x64x64 100x100x100 128x128x128 256x256x256 512x512x512 1001x1003x997
    1x576x576 1x192x576 3x3x64x300 3x3x300x64 2x4096x1024 4x2048x2048 6x2048x2048 8x1536x576 16x2048x4096
    32x576x1536 64x2048x1024 2048x1x2048 2048x10x512 1024x1024x16 32x32x65536 64x128x128x64 1000x4x4x4";

type Outcome<T> = Result<T, Box<dyn Error>>;

fn product(cpu: &Cpu, description: &str) -> Outcome<(Kernel, Vec<Buffer>, f64)> {
    let usage = || format!("{description:?} is not like 64x64x64,nt,float32");
    let [sizes, layout @ ("nn" | "nt" | "tn" | "tt"), dtype] = description.split(',').collect::<Vec<_>>()[..]
    else {
        return Err(usage().into());
    };
    let sizes = sizes
        .split('x')
        .map(|size| size.parse().ok().filter(|&size| size > 0))
        .collect::<Option<Vec<usize>>>();
    let (batch, m, n, k) = match sizes.ok_or_else(usage)?[..] {
        [m, n, k] => (1, m, n, k),
        [batch, m, n, k] => (batch, m, n, k),
        _ => return Err(usage().into()),
    };
    let (dtype, mut buffers): (DType, _) = (dtype.parse()?, Vec::new());
    let mut matrix = |rows, columns, transposed| -> Outcome<View> {
        let layout = match transposed {
            true => Layout::contiguous(&[batch, columns, rows]).select([0, 2, 1]),
            false => Layout::contiguous(&[batch, rows, columns]),
        };
        let element =
            |index| Scalar::Float((index as f64).sin()).to_bytes(dtype).into_iter().take(dtype.size());
        let pattern: Vec<u8> = (0..1009).flat_map(element).collect();
        buffers.push(cpu.upload(&pattern.repeat(layout.size().div_ceil(1009)))?);
        Ok(View { buffer: buffers.len() - 1, dtype, layout })
    };
    let (a, b) = (matrix(m, k, layout.starts_with('t'))?, matrix(k, n, layout.ends_with('t'))?);
    let (epilogue, outputs) = (Formula::product(dtype), vec![matrix(m, n, false)?]);
    let kernel =
        Kernel::Matmul(Matmul { a, b, alpha: 1.0, addend: None, allow_tf32: false, epilogue, outputs });
    Ok((kernel, buffers, 2.0 * (batch * m * n * k) as f64))
}

/// The median seconds of a launch.
fn time(cpu: &Cpu, kernel: &Kernel, buffers: &[Buffer], plan: usize) -> Outcome<f64> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || start.elapsed() < Duration::from_millis(8) {
        let before = Instant::now();
        // SAFETY: `product` made the views and their buffers together.
        unsafe { cpu.launch(kernel, buffers, plan) }?;
        samples.push(before.elapsed());
    }
    samples.sort();
    Ok(samples[samples.len() / 2].as_secs_f64())
}

fn main() -> Outcome<()> {
    let mut products: Vec<_> = std::env::args().skip(1).collect();
    let show_all = !products.is_empty();
    if !show_all {
        let kinds = ["nn,float32", "nt,float32", "tn,float32", "nt,bfloat16"];
        products.extend(
            BROAD_SET.split_whitespace().flat_map(|sizes| kinds.map(|kind| format!("{sizes},{kind}"))),
        );
    }
    let (cpu, mut regret) = (Cpu::new(), 0.0);
    println!("{}", cpu.description());
    for description in &products {
        let (kernel, buffers, operations) = product(&cpu, description)?;
        let plans = cpu.plans(&kernel);
        let times =
            (0..plans.len()).map(|plan| time(&cpu, &kernel, &buffers, plan)).collect::<Outcome<Vec<_>>>()?;
        let best = times.iter().copied().fold(f64::INFINITY, f64::min);
        regret += (times[0] / best).ln();
        for (index, (plan, seconds)) in plans.iter().zip(times).enumerate() {
            if show_all || index == 0 || seconds == best {
                let name = if index == 0 { description } else { "" };
                println!(
                    "{name:28} {:9.1} us {:6.1} GFLOP/s  {plan}",
                    seconds * 1e6,
                    operations / seconds / 1e9
                );
            }
        }
    }
    println!("the chosen plans take {:.3} times as long as the best", (regret / products.len() as f64).exp());
    Ok(())
}
