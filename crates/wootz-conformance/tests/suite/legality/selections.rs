//! Legality of the kernels that take indices or masks, and of sorts.

use wootz_kernel::{
    DType, Factors, Formula, Indices, Kernel, Layout, Packed, Picks, QuantizationMode, QuantizedMatmul,
    Scatter, ScatterOp, View,
};

/// Asserts that indices of `shape` that are in range move `layout` nowhere outside of `0..end`.
fn assert_stays_inside<'a>(
    layout: &Layout,
    indices: impl IntoIterator<Item = &'a Indices>,
    shape: &[usize],
    end: usize,
) {
    let mut reach = layout.clone();
    for Indices { values, bounds, step } in indices {
        assert!(values.dtype.is_integer() && values.layout.shape[..] == *shape);
        assert!((1..=bounds.length).contains(&bounds.window));
        reach.shape.push(bounds.last() + 1);
        reach.strides.push(*step);
    }
    assert!(reach.span().start < reach.span().end && reach.span().end <= end);
}

fn capacity(view: &View, memory: &[Vec<u8>]) -> usize {
    memory[view.buffer].len() / view.dtype.size()
}

fn assert_legal_scatter(scatter: &Scatter) {
    let Scatter { op, source, rows, indices, updates, output } = scatter;
    let ([count, width], dtype) = (scatter.extents(), output.dtype);
    assert!(!indices.is_empty() && rows.size() > 0 && output.layout.rank() == 2);
    assert_stays_inside(rows, indices, &rows.shape, count);
    assert_eq!((source.dtype, source.layout.size()), (dtype, count * width));
    assert_eq!((updates.dtype, updates.layout.size()), (dtype, rows.size() * width));
    assert!(updates.layout.shape.starts_with(&rows.shape));
    match op {
        ScatterOp::Set => {}
        ScatterOp::Sum | ScatterOp::Prod => assert_ne!(dtype, DType::Bool),
        ScatterOp::Max | ScatterOp::Min => assert_ne!(dtype, DType::C64),
    }
}

/// Returns the batch axes, and `[m, n, k]`.
fn assert_legal_factors(factors: &Factors) -> (Vec<usize>, [usize; 3]) {
    let (Factors { a, b, output, .. }, dense) = (factors, factors.dense());
    let (batch, [m, n, k]) = (dense.batch(), dense.sizes());
    assert!(a.dtype.is_float() && [b.dtype, output.dtype] == [a.dtype; 2]);
    assert_eq!(b.layout.shape[..], [batch, &[k, n]].concat());
    assert_eq!(output.layout.shape[..], [batch, &[m, n]].concat());
    (batch.to_vec(), [m, n, k])
}

pub fn assert_legal_packed(product: &QuantizedMatmul, memory: &[Vec<u8>]) {
    let QuantizedMatmul { a, weights, is_transposed, picks, epilogue, outputs } = product;
    let (Packed { format, codes, scales, biases }, batch, [m, n, k]) =
        (weights, product.batch(), product.sizes());
    let [rows, columns] = if *is_transposed { [n, k] } else { [k, n] };
    assert_eq!(weights.sizes(), [rows, columns]);
    assert_eq!(codes.layout.shape[..], [batch, &[rows, columns * format.bits / 32]].concat());
    assert_eq!(outputs[0].layout.shape[..], [batch, &[m, n]].concat());
    for View { layout, .. } in weights.views() {
        assert!(layout.shape.starts_with(batch) && layout.select([batch.len() + 1]).is_contiguous());
    }
    let is_affine = format.mode == QuantizationMode::Affine;
    assert_eq!([codes.dtype, scales.dtype], [DType::U32, if is_affine { a.dtype } else { DType::U8 }]);
    let form = |view: &View| (view.dtype, view.layout.shape.clone(), view.layout.strides.clone());
    assert_eq!(biases.as_ref().map(form), is_affine.then(|| form(scales)));

    let Some(Picks { a_indices, weight_indices, scale_step, .. }) = picks else { return };
    assert!(batch.len() == 1 && *epilogue == Formula::product(a.dtype) && outputs[0].layout.is_contiguous());
    assert_stays_inside(&a.layout, a_indices, batch, capacity(a, memory));
    for (view, step) in weights.views().zip([weight_indices.step, *scale_step, *scale_step]) {
        assert_eq!(view.layout.strides[0], 0);
        assert_stays_inside(
            &view.layout,
            [&Indices { step, ..weight_indices.clone() }],
            batch,
            capacity(view, memory),
        );
    }
}

pub fn assert_legal_selection(kernel: &Kernel, memory: &[Vec<u8>]) {
    match kernel {
        Kernel::Gather(gather) => {
            let (source, positions) = (&gather.source, &gather.indices[0].values.layout.shape);
            assert!(source.layout.shape.starts_with(positions));
            assert_eq!(
                (source.dtype, &source.layout.shape),
                (gather.output.dtype, &gather.output.layout.shape)
            );
            assert_stays_inside(&source.layout, &gather.indices, positions, capacity(source, memory));
        }
        Kernel::Scatter(scatter) => assert_legal_scatter(scatter),
        Kernel::Sort(sort) => {
            let (dtype, shape) = (sort.input.dtype, &sort.input.layout.shape);
            assert!(dtype != DType::C64 && sort.output.layout.shape == *shape);
            assert!(sort.pivot.unwrap_or(0) < shape[shape.len() - 1]);
            assert_eq!(sort.output.dtype, if sort.gives_places { DType::U32 } else { dtype });
        }
        Kernel::MaskedMatmul(masked) => {
            let (batch, [m, n, k]) = assert_legal_factors(&masked.factors);
            assert!([32, 64].contains(&masked.block) && masked.masks().iter().any(Option::is_some));
            for (mask, matrix) in masked.masks().into_iter().zip([[m, k], [k, n], [m, n]]) {
                let Some(mask) = mask else { continue };
                let blocks = matrix.map(|length| length.div_ceil(masked.block));
                assert_eq!(mask.layout.shape[..], [&batch[..], &blocks].concat());
                assert!([DType::Bool, masked.factors.a.dtype].contains(&mask.dtype));
            }
        }
        Kernel::GatheredMatmul(gathered) => {
            let (Factors { a, b, .. }, (batch, _)) =
                (&gathered.factors, assert_legal_factors(&gathered.factors));
            assert_eq!(batch.len(), 1);
            for (operand, indices) in [(a, gathered.a_indices.as_ref()), (b, Some(&gathered.b_indices))] {
                assert!(indices.is_none() || operand.layout.strides[0] == 0);
                assert_stays_inside(&operand.layout, indices, &batch, capacity(operand, memory));
            }
        }
        Kernel::SegmentedMatmul(segmented) => {
            let (batch, _) = assert_legal_factors(&segmented.factors);
            assert!(
                segmented
                    .segments
                    .iter()
                    .all(|ends| ends.dtype.is_integer() && ends.layout.shape[..] == batch)
            );
        }
        _ => {}
    }
}
