//! Functions that between them use every primitive. Each returns `float64`.

use super::Case;
use super::Draw::{self, Indices, Places, Reals};
use super::echo::pair;
use crate::*;

const fn any(shape: &'static [usize]) -> Draw {
    Reals(shape, -2.0, 2.0)
}

const ANY: Draw = any(&[2, 3]);
const POSITIVE: Draw = Reals(&[2, 3], 0.5, 2.0);
const INSIDE_ONE: Draw = Reals(&[2, 3], -0.7, 0.7);
const ABOVE_ONE: Draw = Reals(&[2, 3], 1.5, 3.0);
const CUBE: Draw = any(&[2, 3, 4]);
/// Parts of a complex number that keep clear of every branch cut and pole.
const PART: Draw = Reals(&[2, 3], 0.3, 0.7);

macro_rules! cases {
    ($epsilon:expr; $([$($draw:expr),*] |$x:ident| $body:expr;)*) => {
        vec![$(Case {
            name: stringify!($body),
            arguments: vec![$($draw),*],
            function: |$x| $body,
            epsilon: $epsilon,
        }),*]
    };
}

pub(super) fn all() -> impl Iterator<Item = Case> {
    [
        elementwise(),
        arrangements(),
        reductions(),
        transformers(),
        products(),
        sparse_products(),
        quantized_products(),
        convolutions(),
        exchanges(),
        indexing(),
        complex_numbers(),
        functions(),
    ]
    .into_iter()
    .flatten()
}

fn elementwise() -> Vec<Case> {
    cases! { f64::EPSILON;
        [ANY] |x| x[0].negative();
        [ANY] |x| x[0].abs();
        [ANY] |x| Ok(x[0].sign()? * x[0].floor()? + x[0].ceil()? * x[0].round()? + x[0].trunc()? * &x[0]);
        [POSITIVE] |x| x[0].sqrt();
        [POSITIVE] |x| x[0].rsqrt();
        [ANY] |x| x[0].exp();
        [ANY] |x| x[0].expm1();
        [POSITIVE] |x| x[0].log();
        [POSITIVE] |x| x[0].log2();
        [POSITIVE] |x| x[0].log10();
        [POSITIVE] |x| x[0].log1p();
        [ANY] |x| x[0].sin();
        [ANY] |x| x[0].cos();
        [INSIDE_ONE] |x| x[0].tan();
        [INSIDE_ONE] |x| x[0].asin();
        [INSIDE_ONE] |x| x[0].acos();
        [ANY] |x| x[0].atan();
        [ANY] |x| x[0].sinh();
        [ANY] |x| x[0].cosh();
        [ANY] |x| x[0].tanh();
        [ANY] |x| x[0].asinh();
        [ABOVE_ONE] |x| x[0].acosh();
        [INSIDE_ONE] |x| x[0].atanh();
        [ANY] |x| x[0].erf();
        [INSIDE_ONE] |x| x[0].erfinv();
        [ANY] |x| x[0].sigmoid();
        [ANY, any(&[3])] |x| x[0].add(&x[1]);
        [any(&[2, 1]), any(&[3])] |x| x[0].sub(&x[1]);
        [ANY, any(&[])] |x| x[0].mul(&x[1]);
        [ANY, POSITIVE] |x| x[0].div(&x[1]);
        [ANY, POSITIVE] |x| Ok(x[0].floor_divide(&x[1])? * &x[0]);
        [ANY, POSITIVE] |x| x[0].remainder(&x[1]);
        [POSITIVE, ANY] |x| x[0].pow(&x[1]);
        [ANY] |x| Ok(with_zeros(&x[0])?.pow(2)? + with_zeros(&x[0])?.pow(1)? + with_zeros(&x[0])?.pow(0)?);
        [ANY, ANY] |x| x[0].maximum(&x[1])?.square();
        [ANY, ANY] |x| x[0].minimum(&x[1])?.square();
        [ANY, POSITIVE] |x| x[0].atan2(&x[1]);
        [ANY, ANY] |x| x[0].logaddexp(&x[1]);
        [any(&[3]), ANY, any(&[2, 1])] |x| select(x[0].greater(0)?, x[1].sin()?, x[2].exp()?);
        [ANY] |x| Ok(x[0].astype(DType::I32)?.astype(DType::F64)? * &x[0]);
        [ANY] |x| Ok((x[0].view(DType::U8)?.view(DType::U64)? >> 63) * x[0].sin()?);
        [ANY] |x| Ok(x[0].round()?.stop_gradient()? * x[0].t()?.contiguous()?.t()?.sin()?);
    }
}

/// A linear op needs a curved one after it, or its second derivatives would all be zero.
fn arrangements() -> Vec<Case> {
    cases! { f64::EPSILON;
        [CUBE] |x| x[0].reshape(&[4, AUTO])?.sin();
        [CUBE] |x| x[0].transpose([1, 2, 0])?.reshape(&[24])?.sin();
        [any(&[3, 1])] |x| x[0].broadcast_to(&[2, 3, 4])?.sin();
        [CUBE] |x| x[0].slice(&[(1..).into(), Span::ALL.step_by(-2), (1..3).into()])?.sin();
        [CUBE, any(&[2])] |x| x[0].narrow_update(2, Span::ALL.step_by(-2), &x[1])?.sin();
        [ANY, any(&[2, 1]), any(&[2, 0])] |x| concatenate(&[x[1].clone(), x[2].clone(), x[0].exp()?], 1)?.sin();
        [ANY, any(&[])] |x| x[0].pad(&[(1, 0), (2, 1)], &x[1])?.sin();
        [ANY] |x| x[0].tile(&[2, 1, 2])?.repeat(2, 1)?.roll(1, -1)?.triu(1)?.sin();
    }
}

fn reductions() -> Vec<Case> {
    cases! { f64::EPSILON;
        [CUBE] |x| x[0].sum([0, 2])?.sin();
        [CUBE] |x| x[0].prod([0, 2]);
        [CUBE] |x| with_zeros(&x[0])?.prod(-1);
        [CUBE] |x| x[0].max(keep(1))?.sin();
        [CUBE] |x| x[0].min(..)?.sin();
        [CUBE] |x| x[0].argmax(keep(1))?.mul(x[0].argmin(-1)?.expand_dims(-1)?)?.mul(x[0].sin()?);
        [CUBE] |x| x[0].var([1, 2], 1.0);
        [CUBE] |x| x[0].standardize([0, 2], None, 0.1)?.output.sin();
        [CUBE, any(&[4]), any(&[4])] |x| x[0].standardize([0, 1], Some([&x[1], &x[2]]), 0.1)?.output.sin();
        [ANY] |x| Ok(nn::relu(&x[0])?.sin()? + nn::silu(&x[0])? * nn::gelu(&x[0])?);
        [ANY] |x| Ok(nn::gelu_approx(&x[0])? * nn::gelu_fast_approx(&x[0])?);
        [any(&[3, 2])] |x| linalg::qr(&x[0]).and_then(|(q, r)| concatenate(&[q, r], 0));
        [CUBE] |x| x[0].cumsum(1)?.sin();
        [CUBE] |x| x[0].cumsum(Run::along(2).reversed().exclusive())?.sin();
        [any(&[2, 5])] |x| x[0].cumprod(1);
        [any(&[2, 5])] |x| with_zeros(&x[0])?.cumprod(Run::along(1).reversed().exclusive());
        [any(&[5, 2])] |x| x[0].cummax(0)?.sin();
        [any(&[5, 2])] |x| x[0].cummin(Run::along(0).reversed().exclusive())?.narrow(0, ..-1)?.sin();
        [any(&[2, 5])] |x| x[0].logcumsumexp(1);
        [any(&[2, 5])] |x| x[0].logcumsumexp(Run::along(1).reversed().exclusive())?.narrow(1, ..-1);
        [CUBE] |x| x[0].softmax(-1);
        [CUBE] |x| x[0].softmax([0, 2]);
        [CUBE] |x| x[0].logsumexp(1);
        [CUBE] |x| x[0].rms_norm(None, 0.1);
        [CUBE, any(&[4])] |x| x[0].rms_norm(Some(&x[1]), 0.1);
        [any(&[4]), any(&[4])] |x| x[0].layer_norm(None, Some(&x[1]), 0.1);
        [CUBE, any(&[4]), any(&[4])] |x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 0.1);
    }
}

/// Two heads of three queries share one head of two or four keys.
fn transformers() -> Vec<Case> {
    const Q: Draw = any(&[1, 2, 3, 2]);
    const KV: Draw = any(&[1, 1, 4, 2]);
    fn attend(x: &[Array], options: AttentionOptions) -> Result<Array> {
        scaled_dot_product_attention(&x[0], &x[1], &(&x[1] * &x[1]), &options)
    }
    fn masked(mask: Array, window: Option<usize>) -> AttentionOptions {
        AttentionOptions { mask: Some(mask), window, ..Default::default() }
    }
    cases! { f64::EPSILON;
        [Q, KV, any(&[1, 1, 4, 3])] |x| scaled_dot_product_attention(&x[0], &x[1], &x[2], &Default::default());
        [Q, any(&[1, 1, 2, 2])] |x| attend(x, AttentionOptions::causal());
        [Q, KV, any(&[3, 4])] |x| attend(x, masked(x[2].clone(), None));
        // The first query is masked whole, and under a window the second is too.
        [Q, KV] |x| attend(x, masked(tri(3, 4, -1, DType::Bool)?, None));
        [Q, KV] |x| attend(x, masked(tri(3, 4, -1, DType::Bool)?, Some(2)));
        [Q, KV, any(&[2])] |x| attend(x, AttentionOptions { sinks: Some(x[2].clone()), ..AttentionOptions::causal() });
        [Q, KV] |x| grad(|q: &Array| attend(&[q.clone(), x[1].clone()], Default::default())?.sum(..))(&x[0]);
        [CUBE, Places(&[2, 3], 4)] |x| x[0].cross_entropy(&x[1]);
        [CUBE, Places(&[2], 9)] |x| nn::Rotary::new(2, 10.0)?.forward(&x[0], &x[1]);
    }
}

fn products() -> Vec<Case> {
    cases! { f64::EPSILON;
        [ANY, any(&[3, 4])] |x| x[0].matmul(&x[1])?.sin();
        [any(&[3]), CUBE] |x| x[0].matmul(&x[1]);
        [CUBE, any(&[4])] |x| x[0].matmul(&x[1]);
        [any(&[3]), any(&[3])] |x| x[0].matmul(&x[1]);
        [any(&[2, 1, 2, 3]), any(&[3, 3, 2])] |x| x[0].matmul(&x[1]);
        [any(&[2, 0]), any(&[0, 3]), ANY] |x| addmm(&x[2], &x[0], &x[1], 2.0, 0.5)?.sin();
        [CUBE, any(&[2, 4]), any(&[2])] |x| addmm(&x[2], &x[0], &x[1].t()?, 0.5, -2.0)?.sin();
        [ANY, any(&[3]), any(&[2])] |x| addmm(&x[2], &x[0], &x[1], 3.0, 0.0);
    }
}

fn sparse_products() -> Vec<Case> {
    cases! { f64::EPSILON;
        [any(&[33, 34]), any(&[34, 2]), any(&[2, 2])] |x| masked(&x[0], &x[1], [Some(x[2].clone()), None, None]);
        [any(&[2, 2, 33]), any(&[33, 34]), any(&[2, 2])] |x| masked(&x[0], &x[1], [None, Some(x[2].clone()), None]);
        [any(&[2, 33, 3]), any(&[3]), any(&[2])] |x| masked(&x[0], &x[1], [None, None, Some(x[2].clone())]);
        [any(&[33, 33]), any(&[33, 33]), any(&[2, 2])] |x| masked(&x[0], &x[1],
            [Some(x[2].greater(-1)?), Some(x[2].clone()), Some(x[2].t()?.less(1)?)]);
        [any(&[9, 1, 1, 3]), any(&[4, 3, 2]), Places(&[9, 2], 4)] |x| gathered(x, None, Some(&x[2]), false);
        [any(&[16, 2, 3]), any(&[3, 3, 2]), Places(&[16], 3)] |x| gathered(x, None, Some(&x[2].sort(0)?), true);
        [CUBE, any(&[3, 4, 1]), Places(&[3], 2)] |x| gathered(x, Some(&x[2]), None, false);
        [CUBE, any(&[3, 4, 3]), Places(&[2, 1], 2), Places(&[3], 3)] |x| gathered(x, Some(&x[2]), Some(&x[3]), false);
        [any(&[2, 70]), any(&[70, 3]), Places(&[4, 2], 71)] |x| segmented_mm(&x[0], &x[1], &x[2]);
    }
}

fn masked(a: &Array, b: &Array, [lhs, rhs, out]: [Option<Array>; 3]) -> Result<Array> {
    block_masked_mm(a, b, 32, &BlockMasks { lhs, rhs, out })
}

fn gathered(x: &[Array], lhs: Option<&Array>, rhs: Option<&Array>, sorted: bool) -> Result<Array> {
    gather_mm(&x[0], &x[1], &MatrixIndices { lhs: lhs.cloned(), rhs: rhs.cloned(), sorted })
}

/// Their kernels go no wider than `float32`.
fn quantized_products() -> Vec<Case> {
    cases! { f32::EPSILON.into();
        [any(&[2, 1, 64]), any(&[2, 3, 2])] |x| packed(x, |x, w| quantized_matmul(x, w, true));
        [any(&[2, 2, 3]), any(&[2, 3, 1])] |x| packed(x, |x, w| quantized_matmul(x, w, false));
        [any(&[3]), any(&[2, 2, 3, 1])] |x| packed(x, |x, w| quantized_matmul(x, w, false));
        [any(&[8, 1, 1, 32]), any(&[2, 3, 2, 1]), Places(&[8, 2], 3)] |x| packed(x, |rows, w|
            gather_qmm(rows, w, true, &MatrixIndices { lhs: None, rhs: Some(x[2].clone()), sorted: false }));
        [any(&[3, 2, 2]), any(&[2, 2, 2, 1]), Places(&[2], 3)] |x| packed(x, |rows, w|
            gather_qmm(rows, w, false, &MatrixIndices { lhs: Some(x[2].clone()), rhs: None, sorted: false }));
    }
}

/// The `product` of `x[0]` with fixed codes, whose scales and biases are stacked in `x[1]`.
fn packed(x: &[Array], product: impl Fn(&Array, &Quantized) -> Result<Array>) -> Result<Array> {
    let [scales, biases] = [0, 1].map(|part| x[1].index(part)?.astype(DType::F32)?.mul(0.1));
    let (scales, format) = (scales?, quantization("affine", Some(32), Some(2))?);
    let words = arange(1, 2 * scales.size() as i64 + 1, 1, DType::U32)? * 0x4f1b_bcdd;
    let codes = words.reshape(scales.repeat(2, -1)?.shape())?;
    let w = Quantized { format, codes, scales, biases: Some(biases?), global_scale: None };
    product(&x[0].astype(DType::F32)?, &w)?.astype(DType::F64)
}

fn convolutions() -> Vec<Case> {
    cases! { f64::EPSILON;
        [any(&[2, 7, 4]), any(&[6, 2, 2])] |x| conv1d(&x[0], &x[1], &Conv::default().stride(2).groups(2));
        [any(&[2, 4, 3, 2]), any(&[3, 2, 3, 2])] |x| conv_general(&x[0], &x[1], &Conv::default()
            .stride([2, 3]).padding_before([3, -1]).padding_after([-1, 4]).dilation([2, 1]).input_dilation([3, 2]).flip(true));
        [any(&[1, 3, 2, 3, 2]), any(&[2, 2, 1, 2, 1])] |x| conv3d(&x[0], &x[1], &Conv::default().padding(1).groups(2));
        [any(&[2, 3, 2, 2]), any(&[3, 3, 2, 2])] |x| conv_transpose2d(&x[0], &x[1], &ConvTranspose::default()
            .stride([2, 3]).padding([1, 0]).output_padding(1));
        [any(&[2, 4, 7, 2]), any(&[3, 2, 3, 2])] |x| conv2d(&x[0], &x[1], &Conv::default().stride([2, 3]));
        [any(&[2, 3, 2, 2]), any(&[3, 1, 1, 2])] |x| conv2d(&x[0], &x[1], &Conv::default());
        [any(&[2, 7, 4]), any(&[6, 2, 2]), any(&[2, 4, 6])] |x| Ok(vjp(
            |weight| conv1d(&x[0], weight, &Conv::default().stride(2).padding(1).groups(2)), &x[1], &x[2])?.1);
        [any(&[2, 4])] |x| x[0].sin()?.as_strided(&[2, 2, 3], &[-1, 0, 2], 2)?.sin();
        [any(&[2, 8])] |x| Ok(x[0].windows(1, 5, 2)?.sum(1)?.sin()? * x[0].windows(1, 1, 3)?.sum(1)?);
        [any(&[2, 5, 4, 2])] |x| x[0].max_pool(&Pool::new(3).stride(2).padding(1))?.sin();
        [any(&[2, 5, 4, 2])] |x| x[0].avg_pool(&Pool::new([2, 3]))?.sin();
    }
}

fn indexing() -> Vec<Case> {
    cases! { f64::EPSILON;
        [any(&[3, 2]), Indices(&[2, 3], 3)] |x| x[0].index(&x[1])?.sin();
        [CUBE, Indices(&[4], 2), Indices(&[2, 1], 4)] |x| x[0].index((&x[1], Span::ALL.step_by(-2), &x[2]))?.sin();
        [CUBE, Indices(&[], 3)] |x| x[0].take(&x[1], 1)?.sin();
        [any(&[1, 3]), Indices(&[2, 5], 3)] |x| x[0].take_along_axis(&x[1], 1)?.sin();
        [CUBE, Places(&[3], 3)] |x| x[0].gather(&x[1..], 2, &[1, 3, 2])?.sin();
        [any(&[3, 2]), any(&[5, 1]), Indices(&[5], 3)] |x| x[0].at(&x[2]).add(&x[1])?.sin();
        [any(&[6]), any(&[4, 3]), Places(&[4], 4)] |x| x[0].scatter(ScatterOp::Sum, &x[2..], 0, &x[1])?.sin();
        [ANY, any(&[2, 1]), Indices(&[2, 1], 3)] |x| x[0].put_along_axis(&x[2], &x[1], 1)?.sin();
        [CUBE, any(&[2, 2]), Places(&[2], 2)] |x| x[0].dynamic_slice_update(&x[1], &x[2], [1, 2])?.sin();
        [any(&[3]), any(&[6]), Indices(&[6], 3)] |x| x[0].at(&x[2]).maximum(&x[1])?.sin();
        [ANY, any(&[4]), Indices(&[4], 3)] |x| x[0].at((1, &x[2])).minimum(&x[1])?.sin();
        [any(&[2]), any(&[6]), Indices(&[6], 2)] |x| x[0].at(&x[2]).multiply(&x[1]);
        [any(&[2]), any(&[5]), Indices(&[5], 2)] |x| x[0].at(&x[2]).multiply(with_zeros(&x[1])?);
        [ANY, POSITIVE, Indices(&[2], 2)] |x| x[0].at(&x[2]).divide(&x[1]);
        [ANY, any(&[6])] |x| x[0].at(x[0].greater(0)?).set(&x[1])?.sin();
        [CUBE] |x| x[0].sort(1)?.sin();
        [any(&[2, 7])] |x| x[0].topk(3, -1)?.sort(-1)?.sin();
        [CUBE] |x| x[0].diagonal(1, 1, 2)?.sin();
    }
}

fn exchanges() -> Vec<Case> {
    cases! { f64::EPSILON;
        [ANY] |x| pair().all_sum(&x[0].sin()?)?.sin();
        [ANY] |x| pair().all_max(&x[0].sin()?)?.sin();
        [ANY] |x| pair().all_min(&x[0].sin()?)?.sin();
        [ANY] |x| pair().all_gather(&x[0].sin()?)?.sin();
        [ANY] |x| pair().sum_scatter(&x[0].sin()?)?.sin();
        [ANY] |x| pair().sum_gradients(&x[0].sin()?)?.sin();
        [ANY] |x| Ok(pair()).and_then(|pair| pair.recv_like(&pair.send(&x[0].sin()?, 1)?, 1)?.sin());
    }
}

fn complex_numbers() -> Vec<Case> {
    cases! { f32::EPSILON.into();
        [PART] |x| x[0].astype(DType::F32)?.sin()?.astype(DType::F64);
        [PART, PART] |x| parts((z(x)? * x[0].astype(DType::C64)?).conj()? - z(x)?.astype(DType::F32)?);
        [PART, PART] |x| z(x)?.square()?.view(DType::F32)?.sin()?.astype(DType::F64);
        [PART, PART] |x| parts(-z(x)?.square()? / (z(x)? + 1));
        [PART, PART] |x| parts(z(x)?.abs()? * (z(x)? + 1).sign()?);
        [PART, PART] |x| parts(z(x)?.exp()? + z(x)?.log()? + z(x)?.sqrt()? + (-z(x)?).sqrt()?);
        [PART, PART] |x| parts(z(x)?.sin()? + z(x)?.cos()? + z(x)?.tanh()?);
        [PART, PART] |x| parts(z(x)?.prod(1)? + z(x)?.sum(1)?);
        [PART, PART] |x| parts(z(x)?.cumprod(1)? + z(x)?.cumsum(0)?);
        [PART, PART, Indices(&[3], 2)] |x| parts(z(x)?.at((&x[2], 1)).multiply(z(x)?.index(0)?)?);
        [PART, PART] |x| parts(z(x)?.matmul(&(z(x)? + 1).t()?)?);
    }
}

/// Zeros in the first two columns, where products and powers have their awkward derivatives.
fn with_zeros(x: &Array) -> Result<Array> {
    x.narrow_update(-1, ..2, 0)
}

fn z(x: &[Array]) -> Result<Array> {
    complex(&x[0], &x[1])
}

fn parts(z: Array) -> Result<Array> {
    stack(&[z.real()?, z.imag()?], 0)?.astype(DType::F64)
}

fn functions() -> Vec<Case> {
    fn layer((x, w): &(Array, Array)) -> Result<Array> {
        x.matmul(&w.t()?)?.tanh()
    }
    fn sine() -> CustomFunction<Array, Array> {
        custom_function(Array::sin)
            .vjp(|x, cotangent, _| Ok(cotangent * x.cos()?))
            .jvp(|x, tangents| Ok(tangents[0].as_ref().unwrap() * x.cos()?))
            .vmap(Array::sin)
    }
    cases![f64::EPSILON;
        [ANY, ANY] |x| x[0].exp()?.depends_on(&[x[1].exp()?]);
        [ANY, ANY] |x| compile(layer)(&(x[0].clone(), x[1].clone()));
        [ANY, ANY] |x| checkpoint(layer)(&(x[0].clone(), x[1].clone()));
        [ANY, ANY] |x| compile(checkpoint(compile(layer)))(&(x[0].clone(), x[1].clone()));
        [ANY, ANY] |x| compile(|y: &Array| y.matmul(&x[1].t()?))(&x[0]);
        [ANY, ANY] |x| Ok(sine().call(&(&x[0] * &x[1]))? * &x[0]);
    ]
}
