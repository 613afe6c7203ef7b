//! Products with packed weights. They take the plans and the main loops of the dense product, which [`unpack`]
//! feeds a piece at a time. Only [`dots`] has a loop of its own, where codes never leave the registers.

mod dots;
mod formats;
mod loader;
mod streamed;
mod unpack;
mod weights;

pub use loader::Unpacking;
pub use streamed::{stream, streaming_scratch};
pub use weights::{PackedMatrix, Weights};
use wootz_kernel::{
    Factors, GatheredMatmul, Indices, Layout, Matmul, Picks, Quantization, QuantizationMode, QuantizedMatmul,
    Result, View,
};

use super::product::Product;
use super::sparse::{gathered_matmul, gathered_plan};
use super::{Machine, Plan, Problem, ranked_plan};
use crate::Cpu;
use crate::runtime::Launch;

/// Whether a format has loops of its own. The others share the slower one in [`formats`].
pub fn has_own_loops(format: Quantization) -> bool {
    format.mode == QuantizationMode::Affine && matches!(format.bits, 4 | 8)
}

/// The plan of this rank, and the problem that it is for.
pub fn quantized_plan(cpu: &Cpu, product: &QuantizedMatmul, rank: usize) -> Option<(Problem, Plan)> {
    if let Some(picks) = &product.picks {
        return gathered_plan(cpu, &as_gathered(product, picks), Some(product), rank);
    }
    let problem = Problem::folding(&product.a, &outline(product), |_| true).with_weights(product);
    Some((problem, ranked_plan(&problem, &Machine::new(cpu, &problem), rank)?))
}

/// Runs a [`QuantizedMatmul`].
pub fn quantized_matmul(
    launch: &Launch,
    product: &QuantizedMatmul,
    problem: &Problem,
    plan: &Plan,
) -> Result<()> {
    if let Some(picks) = &product.picks {
        return gathered_matmul(launch, &as_gathered(product, picks), Some(product), problem, plan);
    }
    let matmul = Matmul {
        a: product.a.clone(),
        b: outline(product),
        alpha: 1.0,
        addend: None,
        allow_tf32: false,
        epilogue: product.epilogue.clone(),
        outputs: product.outputs.clone(),
    };
    Product::new(launch, &matmul, Some(product), problem, plan).run_all()
}

/// Stands for the weights as a dense `b`. It has their shape and repeats where they do, and is never read.
fn outline(product: &QuantizedMatmul) -> View {
    let ([_, n, k], batch, weights) = (product.sizes(), product.batch(), &product.weights);
    let moves = |axis: usize| isize::from(weights.views().any(|view| view.layout.strides[axis] != 0));
    let layout = Layout {
        shape: batch.iter().copied().chain([k, n]).collect(),
        strides: (0..batch.len()).map(moves).chain([0, 0]).collect(),
        offset: 0,
    };
    View { buffer: weights.codes.buffer, dtype: product.dtype(), layout }
}

/// The indices of the weights count whole matrices, as codes and scales have different steps.
fn as_gathered(product: &QuantizedMatmul, picks: &Picks) -> GatheredMatmul {
    let (a, output) = (product.a.clone(), product.outputs[0].clone());
    GatheredMatmul {
        factors: Factors { a, b: outline(product), allow_tf32: false, output },
        a_indices: picks.a_indices.clone(),
        b_indices: Indices { step: 1, ..picks.weight_indices.clone() },
        is_sorted: picks.is_sorted,
    }
}
