//! Times every plan of some products and convolutions, to calibrate the cost models.
//!
//! ```sh
//! cargo run --release -p wootz-cpu --example cpu_sweep -- 1024x1024x1024,nt,float32 64x128x128x64,nn,bfloat16
//! ```
//!
//! A product is `[batch x] m x n x k`, a layout and a dtype. A width after the layout, as in `nt4`, packs `b` in
//! affine groups of 64. A convolution is `batch x side x groups x channels x filters x taps x stride`, one of
//! `forward`, `transposed` and `weight`, and a dtype. Without arguments it tries a broad set, and prints only the
//! chosen plan and any that is quicker. The last line is what the choices cost.

use std::error::Error;
use std::time::{Duration, Instant};

use wootz_cpu::Cpu;
use wootz_kernel::{
    Backend, Buffer, Conv, ConvAxis, ConvShape, DType, Formula, Kernel, Layout, Matmul, Packed, Quantization,
    QuantizationMode, QuantizedMatmul, Scalar, View, WeightGradient,
};

const BROAD_SET: &str =
    "8x8x8 32x32x32 64x64x64 100x100x100 128x128x128 256x256x256 512x512x512 1001x1003x997
    1x576x576 1x192x576 3x3x64x300 3x3x300x64 2x4096x1024 4x2048x2048 6x2048x2048 8x1536x576 16x2048x4096
    32x576x1536 64x2048x1024 2048x1x2048 2048x10x512 1024x1024x16 32x32x65536 64x128x128x64 1000x4x4x4";

const LAYERS: &str =
    "8x56x1x64x64x3x1 8x14x1x256x256x3x1 1x28x1x128x128x3x1 1x7x1x512x512x3x1 2x56x1x64x128x3x2
    2x224x1x3x64x7x2 4x256x1x1x32x5x1 4x56x96x1x1x7x1 4x56x32x4x4x3x1 4x100x1x13x27x3x1 2x128x1x64x3x3x1";

type Outcome<T> = Result<T, Box<dyn Error>>;

/// The buffers of one kernel.
struct Operands<'a> {
    cpu: &'a Cpu,
    dtype: DType,
    buffers: Vec<Buffer>,
}

impl Operands<'_> {
    fn add(&mut self, layout: Layout) -> Outcome<View> {
        let dtype = self.dtype;
        let element =
            |index| Scalar::Float((index as f64).sin()).to_bytes(dtype).into_iter().take(dtype.size());
        let pattern: Vec<u8> = (0..1009).flat_map(element).collect();
        self.buffers.push(self.cpu.upload(&pattern.repeat(layout.size().div_ceil(1009)))?);
        Ok(View { buffer: self.buffers.len() - 1, dtype, layout })
    }

    /// A kernel, and its multiplications.
    fn product(&mut self, [batch, m, n, k]: [usize; 4], layout: &str) -> Outcome<(Kernel, usize)> {
        let epilogue = Formula::product(self.dtype);
        let mut matrix = |rows, columns, transposed| match transposed {
            true => self.add(Layout::contiguous(&[batch, columns, rows]).select([0, 2, 1])),
            false => self.add(Layout::contiguous(&[batch, rows, columns])),
        };
        let (a, b) = (matrix(m, k, layout.starts_with('t'))?, matrix(k, n, layout.ends_with('t'))?);
        let outputs = vec![matrix(m, n, false)?];
        let matmul = Matmul { a, b, alpha: 1.0, addend: None, allow_tf32: false, epilogue, outputs };
        Ok((Kernel::Matmul(matmul), batch * m * n * k))
    }

    /// The same for packed weights.
    fn quantized(
        &mut self,
        [m, n, k]: [usize; 3],
        is_transposed: bool,
        bits: usize,
    ) -> Outcome<(Kernel, usize)> {
        let format = Quantization { mode: QuantizationMode::Affine, group_size: 64, bits };
        let [rows, columns] = if is_transposed { [n, k] } else { [k, n] };
        if !columns.is_multiple_of(format.group_size) {
            return Err(format!("rows of {columns} weights are not whole groups").into());
        }
        let words = Layout::contiguous(&[rows, columns * bits / 32]);
        let bytes: Vec<_> = (0..251).cycle().take(4 * words.size()).collect();
        self.buffers.push(self.cpu.upload(&bytes)?);
        let codes = View { buffer: self.buffers.len() - 1, dtype: DType::U32, layout: words };
        let epilogue = Formula::product(self.dtype);
        let mut matrix = |shape: [usize; 2]| self.add(Layout::contiguous(&shape));
        let groups = [rows, columns / format.group_size];
        let weights = Packed { format, codes, scales: matrix(groups)?, biases: Some(matrix(groups)?) };
        let (a, outputs) = (matrix([m, k])?, vec![matrix([m, n])?]);
        let product = QuantizedMatmul { a, weights, is_transposed, picks: None, epilogue, outputs };
        Ok((Kernel::QuantizedMatmul(product), m * n * k))
    }

    /// The same for square images, padded so that only the stride changes their size.
    fn convolution(&mut self, sizes: [usize; 7], kind: &str) -> Outcome<(Kernel, usize)> {
        let [batch, side, groups, channels, filters, taps, stride] = sizes;
        let (padding, small) = (taps as isize / 2, side.div_ceil(stride));
        let axis = match kind {
            "transposed" => ConvAxis {
                input_dilation: stride,
                padding,
                inputs: small,
                taps,
                outputs: side,
                ..ConvAxis::ABSENT
            },
            _ => ConvAxis { stride, padding, inputs: side, taps, outputs: small, ..ConvAxis::ABSENT },
        };
        let shape = ConvShape { batch, axes: [ConvAxis::ABSENT, axis, axis], groups, channels, filters };
        let input = self.add(Layout::contiguous(&[batch, 1, axis.inputs, axis.inputs, groups * channels]))?;
        let pixels = self.add(Layout::contiguous(&[shape.pixels(), groups * filters]))?;
        let (allow_tf32, epilogue) = (false, Formula::product(self.dtype));
        let kernel = if kind == "weight" {
            let outputs = vec![self.add(Layout::contiguous(&[groups * filters, shape.depth()]))?];
            Kernel::WeightGradient(WeightGradient {
                shape,
                input,
                cotangent: pixels,
                allow_tf32,
                epilogue,
                outputs,
            })
        } else {
            let weight = self.add(Layout::contiguous(&[groups, filters, 1, taps, taps, channels]))?;
            Kernel::Conv(Conv { shape, input, weight, allow_tf32, epilogue, outputs: vec![pixels] })
        };
        Ok((kernel, batch * small * small * groups * filters * shape.depth()))
    }
}

fn parse(cpu: &Cpu, description: &str) -> Outcome<(Kernel, Vec<Buffer>, f64)> {
    let usage =
        || format!("{description:?} is not like 64x64x64,nt,float32 or 8x56x1x64x64x3x1,forward,float32");
    let [sizes, kind, dtype] = description.split(',').collect::<Vec<_>>()[..] else {
        return Err(usage().into());
    };
    let sizes = sizes
        .split('x')
        .map(|size| size.parse().ok().filter(|&size| size > 0))
        .collect::<Option<Vec<usize>>>()
        .ok_or_else(usage)?;
    let mut operands = Operands { cpu, dtype: dtype.parse()?, buffers: Vec::new() };
    let (kernel, multiplications) = match (kind, &sizes[..]) {
        ("nn" | "nt" | "tn" | "tt", &[m, n, k]) => operands.product([1, m, n, k], kind)?,
        ("nn" | "nt" | "tn" | "tt", &[batch, m, n, k]) => operands.product([batch, m, n, k], kind)?,
        ("nn4" | "nt4" | "nn6" | "nt6" | "nn8" | "nt8", &[m, n, k]) => {
            operands.quantized([m, n, k], kind.starts_with("nt"), kind[2..].parse()?)?
        }
        ("forward" | "transposed" | "weight", _) => {
            operands.convolution(sizes.try_into().map_err(|_| usage())?, kind)?
        }
        _ => return Err(usage().into()),
    };
    Ok((kernel, operands.buffers, 2.0 * multiplications as f64))
}

/// The median seconds of a launch.
fn time(cpu: &Cpu, kernel: &Kernel, buffers: &[Buffer], plan: usize) -> Outcome<f64> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || start.elapsed() < Duration::from_millis(8) {
        let before = Instant::now();
        // SAFETY: `parse` made the views and their buffers together.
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
        let product_kinds = &["nn,float32", "nt,float32", "tn,float32", "nt,bfloat16"][..];
        let layer_kinds = &["forward,float32", "weight,float32", "forward,bfloat16"][..];
        for (set, kinds) in [(BROAD_SET, product_kinds), (LAYERS, layer_kinds)] {
            for sizes in set.split_whitespace() {
                products.extend(kinds.iter().map(|kind| format!("{sizes},{kind}")));
            }
        }
    }
    let (cpu, mut regret) = (Cpu::new(), 0.0);
    println!("{}", cpu.description());
    for description in &products {
        let (kernel, buffers, operations) = parse(&cpu, description)?;
        let plans = cpu.plans(&kernel);
        let times =
            (0..plans.len()).map(|plan| time(&cpu, &kernel, &buffers, plan)).collect::<Outcome<Vec<_>>>()?;
        let best = times.iter().copied().fold(f64::INFINITY, f64::min);
        regret += (times[0] / best).ln();
        for (index, (plan, seconds)) in plans.iter().zip(times).enumerate() {
            if show_all || index == 0 || seconds == best {
                let name = if index == 0 { description } else { "" };
                println!(
                    "{name:36} {:9.1} us {:6.1} GFLOP/s  {plan}",
                    seconds * 1e6,
                    operations / seconds / 1e9
                );
            }
        }
    }
    println!("the chosen plans take {:.3} times as long as the best", (regret / products.len() as f64).exp());
    Ok(())
}
