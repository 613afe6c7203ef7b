//! Times every plan of some large kernels on the first adapter, to calibrate the planners.
//!
//! ```sh
//! cargo run --release -p wootz-wgpu --example wgpu_sweep -- gemv conv
//! ```
//!
//! Arguments pick the problems whose labels start with them. A time is the wall clock's over a batch of launches, and the
//! planner's choice comes first.

use std::sync::LazyLock;
use std::time::Instant;

use wootz_cpu::Cpu;
use wootz_kernel::DType::{self, BF16, Bool, F16, F32, I32};
use wootz_kernel::{
    Backend, Bounds, Buffer, Conv, ConvAxis, ConvShape, Factors, Formula, Gather, Indices, Kernel, Layout,
    MaskedMatmul, Result, Scalar, View,
};
use wootz_wgpu::{Wgpu, adapters};

/// Inputs take turns until they add up to this, so that none is found in L2.
const ROTATION_BYTES: usize = 300 << 20;
const WARMING_SECONDS: f64 = 0.25;
const BATCH_SECONDS: f64 = 0.015;

/// A label, and a kernel that reads buffers 0, 1 and perhaps 3, and writes buffer 2.
type Problem = (String, Kernel);

fn dense(buffer: usize, dtype: DType, shape: &[usize]) -> View {
    View { buffer, dtype, layout: Layout::contiguous(shape) }
}

/// `layout` is `nn`, or `nt` if `b` is transposed.
fn factors(dtype: DType, [m, n, k]: [usize; 3], layout: &str) -> Factors {
    let mut b = dense(1, dtype, &[k, n]);
    if layout == "nt" {
        b.layout = Layout::contiguous(&[n, k]).select([1, 0]);
    }
    Factors { a: dense(0, dtype, &[m, k]), b, allow_tf32: false, output: dense(2, dtype, &[m, n]) }
}

fn product(dtype: DType, sizes: [usize; 3], layout: &str) -> Problem {
    let family = if sizes[0] <= 4 { "gemv" } else { "gemm" };
    (format!("{family} {dtype} {sizes:?} {layout}"), Kernel::Matmul(factors(dtype, sizes, layout).dense()))
}

fn masked(dtype: DType, layout: &str, mask: &str, block: usize) -> Problem {
    const SIDE: usize = 16384;
    let factors = factors(dtype, [1, SIDE, SIDE], layout);
    let [a_mask, b_mask, output_mask] = [("lhs", 1), ("rhs", SIDE / block), ("out", 1)]
        .map(|(name, rows)| (name == mask).then(|| dense(3, Bool, &[rows, SIDE / block])));
    let kernel = Kernel::MaskedMatmul(MaskedMatmul { factors, block, a_mask, b_mask, output_mask });
    (format!("masked {dtype} {layout} {mask} {block}"), kernel)
}

fn conv(dtype: DType, [batch, inputs, channels, filters, taps, stride]: [usize; 6]) -> Problem {
    let (outputs, padding) = (inputs.div_ceil(stride), taps as isize / 2);
    let axis = ConvAxis { stride, padding, inputs, taps, outputs, ..ConvAxis::ABSENT };
    let shape = ConvShape { batch, axes: [ConvAxis::ABSENT, axis, axis], groups: 1, channels, filters };
    let conv = Conv {
        shape,
        input: dense(0, dtype, &[batch, 1, inputs, inputs, channels]),
        weight: dense(1, dtype, &[1, filters, 1, taps, taps, channels]),
        allow_tf32: false,
        epilogue: Formula::product(dtype),
        outputs: vec![dense(2, dtype, &[shape.pixels(), filters])],
    };
    (format!("conv {dtype} {shape}"), Kernel::Conv(conv))
}

fn rows(dtype: DType, [rows, width, count]: [usize; 3]) -> Problem {
    let source = View { buffer: 0, dtype, layout: Layout::contiguous(&[width]).broadcast(&[count, width]) };
    let indices =
        vec![Indices { values: dense(1, I32, &[count]), bounds: Bounds::of(0, rows), step: width as isize }];
    let gather = Gather { source, indices, output: dense(2, dtype, &[count, width]) };
    (format!("gather {dtype} {count} of {rows}x{width}"), Kernel::Gather(gather))
}

fn problems() -> Vec<Problem> {
    let mut all = vec![rows(BF16, [128_256, 4096, 16384]), rows(F32, [4_000_000, 32, 2_000_000])];
    for layout in ["nn", "nt"] {
        all.extend([F32, F16].map(|dtype| product(dtype, [4096; 3], layout)));
        all.extend([F32, BF16].map(|dtype| product(dtype, [1, 14336, 4096], layout)));
        all.push(masked(BF16, layout, "rhs", 64));
    }
    all.extend([[1024; 3], [1, 4096, 14336], [4, 14336, 4096]].map(|sizes| product(BF16, sizes, "nt")));
    all.extend([
        product(BF16, [1, 4096, 4096], "nn"),
        masked(BF16, "nt", "out", 32),
        masked(BF16, "nn", "lhs", 64),
    ]);
    all.extend(
        [(56, 64), (28, 128), (14, 256), (7, 512)]
            .map(|(size, width)| conv(F32, [64, size, width, width, 3, 1])),
    );
    for layer in
        [[64, 224, 3, 64, 7, 2], [64, 224, 3, 64, 3, 1], [16, 512, 1, 32, 5, 1], [8, 128, 4, 320, 3, 1]]
    {
        all.extend([F32, BF16].map(|dtype| conv(dtype, layer)));
    }
    all
}

/// Random numbers, a mask with a quarter of its entries on, or indices below `rows`.
fn contents(dtype: DType, count: usize, rows: usize) -> Vec<u8> {
    let mut state = 1u64;
    let mut draw = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let share = (state >> 11) as f64 / (1u64 << 53) as f64;
        Scalar::Float(match dtype {
            Bool => (share + 0.25).floor(),
            I32 => (share * rows as f64).floor(),
            _ => share - 0.5,
        })
    };
    let period = if dtype == I32 { count } else { count.min(1 << 16) };
    let bytes: Vec<_> =
        (0..period).flat_map(|_| draw().to_bytes(dtype).into_iter().take(dtype.size())).collect();
    bytes.repeat(count.div_ceil(period))
}

/// The kernel's buffers, several times over.
fn buffers(gpu: &Wgpu, kernel: &Kernel) -> Result<Vec<Vec<Buffer>>> {
    let (mut inputs, rows) = (
        kernel.inputs(),
        if let Kernel::Gather(gather) = kernel { gather.indices[0].bounds.last() + 1 } else { 0 },
    );
    inputs.sort_by_key(|view| view.buffer);
    let count = |view: &View| view.layout.span().end * if view.buffer == 0 { rows.max(1) } else { 1 };
    let bytes: Vec<_> = inputs.iter().map(|view| contents(view.dtype, count(view), rows)).collect();
    // One output, so that no launch overlaps the one before.
    let output = gpu.allocate(kernel.outputs()[0].bytes())?;
    let set = |_| {
        let mut set = bytes.iter().map(|bytes| gpu.upload(bytes)).collect::<Result<Vec<_>>>()?;
        set.insert(2, output.clone());
        Ok(set)
    };
    (0..ROTATION_BYTES.div_ceil(bytes.iter().map(Vec::len).sum()).min(12)).map(set).collect()
}

/// The seconds that each plan takes.
fn times(gpu: &Wgpu, kernel: &Kernel, plans: usize, sets: &[Vec<Buffer>]) -> Result<Vec<f64>> {
    let batch = |plan: usize, launches: usize| {
        let start = Instant::now();
        for buffers in sets.iter().cycle().take(launches) {
            // SAFETY: the buffers were made for this kernel, and only this thread has them.
            unsafe { gpu.launch(kernel, buffers, plan) }?;
        }
        gpu.synchronize().map(|()| start.elapsed().as_secs_f64() / launches as f64)
    };
    let for_about = |plan, seconds: f64| batch(plan, (seconds / batch(plan, 2)?).ceil() as usize);
    // All is compiled first, as a GPU that idles meanwhile drops to a fraction of its clock.
    (0..plans).try_for_each(|plan| batch(plan, 1).map(drop))?;
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < WARMING_SECONDS {
        for_about(0, WARMING_SECONDS / 4.0)?;
    }
    let mut best = vec![f64::INFINITY; plans];
    for plan in (0..plans).chain((0..plans).rev()) {
        best[plan] = best[plan].min(for_about(plan, BATCH_SECONDS)?);
    }
    Ok(best)
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    static HOST: LazyLock<Cpu> = LazyLock::new(Cpu::new);
    let gpu = Wgpu::open(adapters().first().ok_or("there is no adapter")?, &*HOST)?;
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    println!("{}", gpu.description());
    for (label, kernel) in problems() {
        if wanted.is_empty() || wanted.iter().any(|start| label.starts_with(start)) {
            println!("{label}");
            let plans = gpu.plans(&kernel);
            match times(&gpu, &kernel, plans.len(), &buffers(&gpu, &kernel)?) {
                Ok(times) => plans
                    .iter()
                    .zip(times)
                    .for_each(|(plan, time)| println!("{:10.1} us  {plan}", time * 1e6)),
                Err(error) => println!("    failed: {error}"),
            }
            gpu.clear_cache();
        }
    }
    Ok(())
}
