//! Products with packed weights: the engine with a loader that unpacks. See quantized/packed.wgsl.

use wootz_kernel::{Packed, Picks, Quantization, QuantizationMode, QuantizedMatmul, Result};

use super::Job;
use super::engine::{self, DENSE, Product, Runs, Strided};
use super::space::{Space, has_vectors};
use super::sparse::{Matrices, Picked, Plan, list};
use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

static PACKED: File = wgsl!("quantized/packed");
static AFFINE: File = wgsl!("quantized/affine");
static FLOATS: File = wgsl!("quantized/floats");

/// The fewest codes in a run. They start at a whole byte, whatever their width.
const SHORT_RUN: usize = 8;
/// Up to this many rows, a product is bound by reading the codes, so it reads up to 16 bytes at a time.
const ROWS_OF_LONG_RUNS: usize = 2;

struct Weights {
    packed: Packed,
    is_transposed: bool,
}

impl Weights {
    /// How many codes a thread fetches together. Along n, each would need sums of its own.
    fn run(&self, rows: usize) -> usize {
        let Quantization { bits, group_size, .. } = self.packed.format;
        let longest = if bits <= 4 { 32 } else { 16 };
        if self.is_transposed && rows <= ROWS_OF_LONG_RUNS { group_size.min(longest) } else { SHORT_RUN }
    }

    /// Defines `words_at(at)`.
    fn bind_words(&self, shader: &mut Shader, run_bits: usize) {
        let codes = &self.packed.codes;
        // Runs start at the multiples of their length's lowest bit.
        let latest_start = 32 - (1 << run_bits.trailing_zeros().min(5));
        let count = (latest_start + run_bits).div_ceil(32);
        let is_vector =
            matches!(run_bits, 64 | 128) && has_vectors(&codes.layout, codes.layout.rank() - 1, count);
        let width = if is_vector { count } else { 1 };
        let read = |word| if word < count { format!("codes_bits(at + {word})") } else { "0u".to_owned() };
        let words: Vec<_> = [0].into_iter().chain(width..4).map(read).collect();
        shader.read("codes", codes, width);
        shader.declare(format_args!(
            "fn words_at(at: i32) -> vec4<u32> {{ return vec4({}); }}",
            words.join(", ")
        ));
    }
}

impl Matrices for Weights {
    fn runs(&self, rows: usize) -> Runs {
        Runs { is_along_k: self.is_transposed, quads: self.run(rows) / 4, bits: self.packed.format.bits }
    }

    fn bind_loader(&self, shader: &mut Shader, name: &'static str, rows: usize) {
        let Packed { format: Quantization { mode, group_size, bits }, codes, scales, biases } = &self.packed;
        let (run, batch) = (self.run(rows), codes.layout.rank() - 2);
        shader.include_as(&PACKED, name).constant("BITS", *bits).constant("GROUP_SIZE", *group_size);
        shader.constant("RUN", run).constant("RUN_BITS", run * bits).read("scales", scales, 1);
        self.bind_words(shader, run * bits);
        shader.arg("codes_row_stride", codes.layout.strides[batch]);
        shader.arg("scales_row_stride", scales.layout.strides[batch]);
        Space::new([codes, scales].map(|view| view.layout.select(0..batch)))
            .bind(shader, ["codes", "scales"]);
        match biases {
            Some(biases) => shader.include(&AFFINE).read("biases", biases, 1),
            None => shader.include(&FLOATS).flag("SCALES_ARE_POWERS", *mode != QuantizationMode::Nvfp4),
        };
    }
}

fn picked<'a>(product: &'a QuantizedMatmul, picks: &'a Picks) -> Picked<'a, Weights> {
    let (Packed { format, codes, scales, biases }, indices) = (&product.weights, &picks.weight_indices);
    let of_groups = |view| list(view, indices, picks.scale_step);
    let packed = Packed {
        format: *format,
        codes: list(codes, indices, indices.step),
        scales: of_groups(scales),
        biases: biases.as_ref().map(of_groups),
    };
    Picked {
        a: &product.a,
        a_indices: picks.a_indices.as_ref(),
        b: Weights { packed, is_transposed: product.is_transposed },
        b_indices: indices,
        is_sorted: picks.is_sorted,
        output: &product.outputs[0],
    }
}

/// A product without picks, as the engine sees it, and its loaders.
fn posed(product: &QuantizedMatmul) -> (Product, Strided, Weights) {
    let (a, [m, n, _]) = (Strided::left(&product.a), product.sizes());
    let b = Weights { packed: product.weights.clone(), is_transposed: product.is_transposed };
    (Product::of(&product.a, n, a.runs, b.runs(m)), a, b)
}

impl Job for QuantizedMatmul {
    type Plan = Plan;

    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        match &self.picks {
            Some(picks) => picked(self, picks).plans(gpu),
            None => posed(self)
                .0
                .plans(gpu)
                .into_iter()
                .map(|engine| Plan { engine, is_in_runs: false })
                .collect(),
        }
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        if let Some(picks) = &self.picks {
            return picked(self, picks).enqueue(plan, gpu, queue);
        }
        let (product, a, b) = posed(self);
        let load = |shader: &mut Shader| {
            a.bind(shader, "a");
            b.bind_loader(shader, "b", product.m);
        };
        let finish = |shader: &mut Shader| engine::bind_row_major(shader, &self.epilogue, &self.outputs);
        product.enqueue(&plan.engine, gpu, queue, &DENSE, load, finish)
    }
}
