//! The kernel that a row of a workload file stands for, on the four buffers of the tests' problems.

use serde_json::Value;
use wootz_kernel::{DType, Kernel};

use crate::common::attention::Attending;
use crate::common::conv::{Convolution, axis};
use crate::common::quantized::Quantized;
use crate::common::sparse::{Pattern, Sparse};
use crate::common::{Ending, Problem};

pub struct Workload {
    pub kernel: Kernel,
    pub dtype: DType,
    /// The elements in each buffer. The third is the output.
    pub counts: [usize; 4],
    /// What the last buffer holds, if not random numbers: masks, indices or segments.
    pub entries: Option<Vec<u8>>,
}

impl Workload {
    /// The workload of a row, if it is a product, a convolution or attention.
    pub fn parse(row: &Value) -> Option<Workload> {
        let dtype = row["dtype"].as_str()?.parse().ok()?;
        match row["op"].as_str()? {
            "matmul" | "addmm" => product(row, dtype),
            "block_masked_mm" | "gather_mm" | "segmented_mm" => sparse(row, dtype),
            "quantized_matmul" => quantized(row, dtype),
            "conv" | "conv_transpose" | "conv_gradient" => convolution(row, dtype),
            _ => attention(row, dtype),
        }
    }

    fn dense(problem: Problem) -> Workload {
        Workload { kernel: problem.kernel(), dtype: problem.dtype, counts: problem.counts(), entries: None }
    }
}

fn number(value: &Value) -> Option<usize> {
    value.as_u64().map(|number| number as usize)
}

fn matrices(row: &Value, dtype: DType) -> Option<Problem> {
    let sizes = [number(&row["m"]).unwrap_or(1), number(&row["n"])?, number(&row["k"])?];
    Some(Problem::new(dtype, sizes, row["layout"].as_str().unwrap_or("nt")))
}

fn product(row: &Value, dtype: DType) -> Option<Workload> {
    let ending = match (row["c"].as_str(), row["activation"].as_str()) {
        (None, None) if row["residual"] == true => Ending::Residual,
        (None, None) => Ending::Plain,
        (Some("full"), None) => Ending::Scaled,
        (Some("row"), None) => Ending::Bias,
        (Some("row"), Some("gelu")) => Ending::BiasGelu,
        (Some("row"), Some("relu")) => Ending::BiasRelu,
        _ => return None,
    };
    let (batch, allow_tf32) = (number(&row["batch"]).unwrap_or(1), row["tf32"] == true);
    Some(Workload::dense(Problem { batch, ending, allow_tf32, ..matrices(row, dtype)? }))
}

fn sparse(row: &Value, dtype: DType) -> Option<Workload> {
    let (number, problem) = (|name: &str| number(&row[name]), matrices(row, dtype)?);
    let sparse = match row["op"].as_str()? {
        "gather_mm" => {
            Sparse::gathered(problem, number("tokens")?, number("experts")?, row["sorted"] != false)
        }
        "segmented_mm" => Sparse::segmented(problem, number("segments")?),
        _ => {
            let pattern = match row["density"].as_f64() {
                None => Pattern::Causal,
                Some(share) if row["family"] == "masked_band" => Pattern::Banded(share),
                Some(chance) => Pattern::Random(chance),
            };
            let masks = row["mask"].as_str()?.replace("lhs", "a").replace("rhs", "b");
            Sparse::masked(problem, &masks, number("block")?, pattern)
        }
    };
    let [a, b, output] = sparse.counts();
    Some(Workload {
        kernel: sparse.kernel(),
        dtype,
        counts: [a, b, output, 1],
        entries: Some(sparse.entry_bytes()),
    })
}

fn quantized(row: &Value, dtype: DType) -> Option<Workload> {
    let mut problem = Quantized::new(matrices(row, dtype)?, number(&row["bits"])?);
    if let Some((tokens, experts)) = number(&row["tokens"]).zip(number(&row["experts"])) {
        problem = problem.gathered(tokens, experts, row["sorted"] != false);
    }
    let entries = problem.sparse().map(|sparse| sparse.entry_bytes());
    Some(Workload { kernel: problem.kernel(), dtype, counts: problem.counts(), entries })
}

/// A convolution, a transposed one, or either gradient, in the form in which `wootz` hands it to a back end.
fn convolution(row: &Value, dtype: DType) -> Option<Workload> {
    let or = |name: &str, default| number(&row[name]).unwrap_or(default);
    let (is_transposed, wrt) = (row["op"] == "conv_transpose", row["wrt"].as_str());
    let (stride, padding, dilation, groups) =
        (or("stride", 1), or("padding", 0), or("dilation", 1), or("groups", 1));
    let axes = row["size"].as_array()?.iter().zip(row["kernel"].as_array()?).map(|(size, taps)| {
        let (size, taps) = (number(size)?, number(taps)?);
        // A transposed convolution is the input gradient of one that goes the other way.
        let inputs =
            if is_transposed { (size - 1) * stride + (taps - 1) * dilation + 1 - 2 * padding } else { size };
        Some(axis(inputs, taps, stride, padding, dilation))
    });
    let (mut axes, mut batch) = (axes.collect::<Option<Vec<_>>>()?, or("batch", 1));
    let [mut channels, filters] =
        if is_transposed { ["c_out", "c_in"] } else { ["c_in", "c_out"] }.map(|name| or(name, 1) / groups);

    let is_tiled = axes.iter().all(|axis| axis.taps == stride) && (padding, dilation, groups) == (0, 1, 1);
    if is_tiled && stride == 1 && !is_transposed {
        let pixels = batch * axes.iter().map(|axis| axis.inputs).product::<usize>();
        return Some(Workload::dense(match wrt {
            None => Problem::new(dtype, [pixels, filters, channels], "nt"),
            Some("input") => Problem::new(dtype, [pixels, channels, filters], "nn"),
            Some(_) => Problem::new(dtype, [filters, channels, pixels], "tn"),
        }));
    }
    if let [height, width] = axes[..]
        && is_tiled
        && !is_transposed
        && wrt != Some("input")
    {
        // A row of a patch is one pixel, and a row of patches is one image.
        (batch, channels) = (batch * height.outputs, channels * stride);
        axes = vec![axis(stride, stride, 1, 0, 1), axis(width.outputs, 1, 1, 0, 1)];
    }

    let mut conv = Convolution::new(dtype, batch, &axes, [channels, filters]);
    (conv.shape.groups, conv.allow_tf32, conv.is_normalised) =
        (groups, row["tf32"] == true, row["activation"] == "relu");
    let conv = match wrt {
        None if is_transposed => Convolution { is_gradient: false, ..conv.input_gradient() },
        Some("input") => conv.input_gradient(),
        _ => conv,
    };
    let counts @ [input, weight, output, _] = conv.counts();
    let (kernel, counts) = match wrt {
        Some("weight") => (conv.weight_gradient(), [input, output, weight, 1]),
        _ => (conv.kernel(), counts),
    };
    Some(Workload { kernel, dtype, counts, entries: None })
}

/// Attention or its gradient, which is causal unless it has a mask.
fn attention(row: &Value, dtype: DType) -> Option<Workload> {
    let number = |name: &str| number(&row[name]);
    let heads = [number("batch")?, number("key_heads")?, number("group")?];
    let sizes @ [queries, ..] = [number("queries")?, number("keys")?, number("depth")?];
    let mut problem = Attending::causal(dtype, heads, sizes);
    if let Some(mask) = row["mask"].as_str() {
        (problem.mask, problem.shape.band.ahead) = (Some(mask.parse().ok()?), queries - 1);
    }
    let kernel = problem.kernels().into_iter().find(|kernel| row["op"] == kernel.name())?;
    Some(Workload { counts: problem.counts(std::slice::from_ref(&kernel)), kernel, dtype, entries: None })
}
