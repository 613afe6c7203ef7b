//! The tolerances must admit the least accurate honest kernel: one that adds term after term.

use wootz_conformance::reference::{self, Weight};
use wootz_conformance::{Trial, checks};
use wootz_kernel::{
    DType, Input, Kernel, Layout, Map, MaskedMatmul, Matmul, Op, ReduceOp, Result, Rows, RowsOp, Scalar,
    Scatter, ScatterOp, View,
};

use crate::host::{Host, right};

/// Sums, scatters, products and row kernels of real floats, with each step rounded to `accumulator` of the dtype.
pub fn serial(kernel: &Kernel, memory: &mut [Vec<u8>], accumulator: fn(DType) -> DType) -> Result<()> {
    let output = &kernel.outputs()[0];
    let dtype = if let Kernel::Matmul(matmul) = kernel { matmul.a.dtype } else { output.dtype };
    let round = |x: f64| Scalar::Float(x).cast(accumulator(dtype)).real();
    let results = match kernel {
        _ if !dtype.is_float() => return right(kernel, memory),
        Kernel::Reduce(reduce) if reduce.op == ReduceOp::Sum => {
            let [outer, length, inner] = reduce.extents();
            let outputs = vec![output.with_layout(Layout::contiguous(&reduce.shape))];
            let terms =
                reference::run(&Kernel::Map(Map { formula: reduce.prologue.clone(), outputs }), memory)?;
            let term = |line: usize, i: usize| {
                terms[0][(line / inner * length + i) * inner + line % inner].value.cast(dtype).real()
            };
            (0..outer * inner).map(|line| sum((0..length).map(|i| term(line, i)), &round)).collect()
        }
        Kernel::Rows(rows) => normalise(rows, memory, &round),
        Kernel::Scatter(scatter) if matches!(scatter.op, ScatterOp::Sum | ScatterOp::Prod) => {
            return accumulate(scatter, memory, &round);
        }
        Kernel::MaskedMatmul(masked) => multiply_blocks(masked, memory, &round),
        Kernel::Matmul(matmul) => return finish(matmul, multiply(matmul, memory, &round), memory),
        _ => return right(kernel, memory),
    };
    reference::store(output, &mut memory[output.buffer], results.into_iter().map(Scalar::Float));
    Ok(())
}

type Round<'a> = &'a dyn Fn(f64) -> f64;

fn sum(terms: impl Iterator<Item = f64>, round: Round) -> f64 {
    terms.fold(0.0, |sum, term| round(sum + round(term)))
}

fn reals(view: &View, memory: &[Vec<u8>]) -> Vec<f64> {
    reference::elements(view, &memory[view.buffer]).into_iter().map(Scalar::real).collect()
}

fn normalise(rows: &Rows, memory: &[Vec<u8>], round: Round) -> Vec<f64> {
    let width = rows.input.layout.shape[rows.input.layout.rank() - 1];
    let vector =
        |view: &Option<View>, absent| view.as_ref().map_or(vec![absent; width], |v| reals(v, memory));
    let (weight, bias) = (vector(&rows.weight, 1.0), vector(&rows.bias, 0.0));
    let results = |row: &[f64]| -> Vec<f64> {
        if let RowsOp::RmsNorm { eps } | RowsOp::LayerNorm { eps } = rows.op {
            let is_centred = matches!(rows.op, RowsOp::LayerNorm { .. });
            let mean = if is_centred { round(sum(row.iter().copied(), round) / width as f64) } else { 0.0 };
            let squares = sum(row.iter().map(|x| round(x - mean).powi(2)), round);
            let scale = round(round(squares / width as f64 + eps).sqrt().recip());
            return (0..width)
                .map(|i| round(round(round(row[i] - mean) * scale) * weight[i]) + bias[i])
                .collect();
        }
        let max =
            row.iter().copied().fold(f64::NEG_INFINITY, |max, x| if x > max || x.is_nan() { x } else { max });
        let shares = row.iter().map(|x| round(round(x - max).exp()));
        let total = sum(shares.clone(), round);
        match rows.op {
            RowsOp::Softmax => shares.map(|share| share * round(total.recip())).collect(),
            _ => vec![if max.is_finite() { max + round(total.ln()) } else { max }],
        }
    };
    reals(&rows.input, memory).chunks(width).flat_map(results).collect()
}

fn multiply(matmul: &Matmul, memory: &[Vec<u8>], round: Round) -> Vec<f64> {
    let ([m, n, k], a, b) = (matmul.sizes(), reals(&matmul.a, memory), reals(&matmul.b, memory));
    let addend = matmul.addend.as_ref().map(|addend| (round(addend.beta), reals(&addend.c, memory)));
    let element = |position: usize| {
        let (row, column) = (position / n, position % n);
        let dot = sum((0..k).map(|i| a[row * k + i] * b[(row / m * k + i) * n + column]), round);
        round(round(matmul.alpha) * dot) + addend.as_ref().map_or(0.0, |(beta, c)| round(beta * c[position]))
    };
    (0..a.len() / k * n).map(element).collect()
}

fn accumulate(scatter: &Scatter, memory: &mut [Vec<u8>], round: Round) -> Result<()> {
    let (old, updates) = (reals(&scatter.source, memory), reals(&scatter.updates, memory));
    let (updaters, [_, width]) = (reference::updaters(scatter, memory)?, scatter.extents());
    right(&Kernel::Scatter(scatter.clone()), memory)?; // for the rows that no update reaches
    let (output, combine) =
        (&scatter.output, |x, y| if scatter.op == ScatterOp::Sum { x + y } else { x * y });
    for i in (0..old.len()).filter(|i| !updaters[i / width].is_empty()) {
        let updates = updaters[i / width].iter().map(|position| updates[position * width + i % width]);
        let total = updates.fold(old[i], |total, update| round(combine(total, update)));
        let element = Layout { offset: output.layout.offset + i, ..Layout::contiguous(&[]) };
        reference::store(&output.with_layout(element), &mut memory[output.buffer], [Scalar::Float(total)]);
    }
    Ok(())
}

/// Rounds to the dtype wherever the contract allows: each scaled operand, and the sum before it is scaled.
fn multiply_blocks(masked: &MaskedMatmul, memory: &[Vec<u8>], round: Round) -> Vec<f64> {
    let MaskedMatmul { factors, block, .. } = masked;
    let ([m, n, k], a, b) = (factors.dense().sizes(), reals(&factors.a, memory), reals(&factors.b, memory));
    let masks = masked.masks().map(|mask| mask.map(|mask| reals(mask, memory)));
    let narrow = |x: f64| Scalar::Float(x).cast(factors.a.dtype).real();
    let element = |position: usize| {
        let (p, i, j) = (position / (m * n), position / n % m, position % n);
        let entry = |mask: usize, row: usize, column: usize| {
            let [rows, columns] = [[m, k], [k, n], [m, n]][mask].map(|length| length.div_ceil(*block));
            masks[mask]
                .as_ref()
                .map_or(1.0, |entries| entries[(p * rows + row / block) * columns + column / block])
        };
        let terms = (0..k).filter_map(|depth| {
            let (x, y) = (entry(0, i, depth), entry(1, depth, j));
            (x * y != 0.0)
                .then(|| narrow(x * a[(p * m + i) * k + depth]) * narrow(y * b[(p * k + depth) * n + j]))
        });
        if entry(2, i, j) == 0.0 { 0.0 } else { entry(2, i, j) * narrow(sum(terms, round)) }
    };
    (0..factors.output.layout.size()).map(element).collect()
}

/// Stores `dot` of each row of `a` with each column of weights, which comes with how many neighbours share a scale.
fn multiply_packed(
    kernel: &Kernel,
    memory: &mut [Vec<u8>],
    dot: impl Fn(&[f64], &[Weight], usize) -> f64,
) -> Result<()> {
    let Kernel::QuantizedMatmul(product) = kernel else { unreachable!() };
    let ([m, n, k], a, weights) =
        (product.sizes(), reals(&product.a, memory), reference::unpack(&product.weights, memory));
    let (group, steps) =
        if product.is_transposed { (product.weights.format.group_size, [k, 1]) } else { (1, [1, n]) };
    let element = |position: usize| {
        let (row, start) = (position / n, position / (m * n) * n * k + position % n * steps[0]);
        let column: Vec<_> = (0..k).map(|i| weights[start + i * steps[1]]).collect();
        Scalar::Float(dot(&a[row * k..][..k], &column, group))
    };
    let output = &product.outputs[0];
    reference::store(output, &mut memory[output.buffer], (0..output.layout.size()).map(element));
    Ok(())
}

/// Applies each group's scale and bias to its sums, with each step rounded to `accumulator` of the dtype.
pub fn factored(kernel: &Kernel, memory: &mut [Vec<u8>], accumulator: fn(DType) -> DType) -> Result<()> {
    let dtype = accumulator(kernel.outputs()[0].dtype);
    let round = |x: f64| Scalar::Float(x).cast(dtype).real();
    multiply_packed(kernel, memory, |row, column, group| {
        let groups = row.chunks(group).zip(column.chunks(group));
        let scaled =
            groups.clone().map(|(a, w)| w[0].scale * sum(a.iter().zip(w).map(|(a, w)| a * w.code), &round));
        let biases = groups.map(|(a, w)| w[0].bias * sum(a.iter().copied(), &round));
        round(sum(scaled, &round) + sum(biases, &round))
    })
}

fn with_rounded_weights(kernel: &Kernel, memory: &mut [Vec<u8>]) -> Result<()> {
    let (dtype, round) = (kernel.outputs()[0].dtype, |x: f64| f64::from(x as f32));
    let narrow = |weight: &Weight| Scalar::Float(round(weight.value())).cast(dtype).real();
    multiply_packed(kernel, memory, |row, column, _| {
        sum(row.iter().zip(column).map(|(a, w)| a * narrow(w)), &round)
    })
}

/// Runs the epilogue as a map that reads `product` from one more buffer.
fn finish(matmul: &Matmul, product: Vec<f64>, memory: &mut [Vec<u8>]) -> Result<()> {
    let (dtype, layout) = (matmul.a.dtype, Layout::contiguous(&matmul.outputs[0].layout.shape));
    let view = View { buffer: memory.len(), dtype, layout };
    let mut extended = [&*memory, &[vec![0; view.bytes()]]].concat();
    reference::store(&view, &mut extended[view.buffer], product.into_iter().map(Scalar::Float));
    let mut formula = matmul.epilogue.clone();
    for step in formula.expr.instructions.iter_mut().filter(|step| step.op == Op::Product) {
        step.op = Op::Input(formula.inputs.len());
    }
    formula.inputs.push(Input::Array(view));
    right(&Kernel::Map(Map { formula, outputs: matmul.outputs.clone() }), &mut extended)?;
    extended.pop();
    memory.swap_with_slice(&mut extended);
    Ok(())
}

#[test]
fn serial_sums_in_float32_pass() {
    let backend = Host(vec![|kernel, memory| serial(kernel, memory, DType::widened)]);
    Trial::test("serial", vec![&backend], |trial| {
        checks::reductions(trial, &[checks::Sum]);
        checks::fused_reductions(trial);
        checks::softmaxes(trial);
        checks::norms(trial);
        checks::thin_products(trial, &[DType::F32, DType::BF16, DType::F16, DType::F64]);
        checks::scatters(trial, &[ScatterOp::Sum, ScatterOp::Prod]);
        checks::row_scatters(trial, &[(ScatterOp::Sum, DType::F16), (ScatterOp::Prod, DType::F32)]);
        checks::scatter_orders(trial);
        checks::thin_masked_products(trial, &[DType::F32, DType::BF16, DType::F16]);
        checks::epilogues(trial, &[DType::F32, DType::BF16]);
    });
}

#[test]
fn quantized_products_pass_with_rounded_weights_or_factored_groups() {
    let backend = Host(vec![with_rounded_weights, |kernel, memory| factored(kernel, memory, DType::widened)]);
    Trial::test("quantized", vec![&backend], |trial| {
        for packings in [checks::EIGHT_BITS, checks::FLOAT_SCALES, checks::FLOAT_CODES, checks::UNTRANSPOSED]
        {
            checks::thin_quantized_products(trial, packings);
        }
    });
}
