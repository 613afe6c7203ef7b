//! A call of every public op.

use super::draw::Draw;
use crate::nn::*;
use crate::optim::*;
use crate::*;

pub(super) type Call = fn(&mut Draw) -> Result<Vec<Array>>;

/// Each expression, which gives a tree of arrays and draws its arguments from `$d`, with its text.
macro_rules! calls {
    ($d:ident => $($call:expr;)*) => {
        vec![$((stringify!($call), (|$d: &mut Draw| Ok(Tree::arrays(&$call))) as Call)),*]
    };
}

/// A call of each method, on the same kind of arguments.
macro_rules! methods {
    ($d:ident, $x:ident => $arguments:tt: $($method:ident)*) => {
        calls!($d => $({ let $x = $d.any()?; $x.$method $arguments? };)*)
    };
}

pub(super) fn all() -> Vec<(&'static str, Call)> {
    [elementwise(), creation(), rearranging(), indexing(), products(), random(), layers()].concat()
}

fn elementwise() -> Vec<(&'static str, Call)> {
    [
        methods!(d, x => (): sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
            acosh atanh erf erfinv sigmoid negative abs sign floor ceil trunc round bitwise_invert real imag square
            reciprocal degrees radians conj logical_not isnan isposinf isneginf isinf isfinite stop_gradient contiguous
            zeros_like ones_like t mt duplicated unshared),
        methods!(d, x => (d.operand(x.shape())?): add sub mul div floor_divide remainder pow maximum minimum atan2
            logaddexp equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor),
        methods!(d, x => (d.axes()): sum prod max min argmax argmin all any mean median minmax count_nonzero softmax
            logsumexp flip),
        methods!(d, x => (d.axes(), d.real()): var std),
        methods!(d, x => (d.run()): cumsum cumprod cummax cummin logcumsumexp),
        methods!(d, x => (d.dtype()): astype view),
        calls!(d =>
            {
                let (shape, dtype) = (d.shape(), d.dtype_of(&[DType::I32, DType::U8, DType::Bool, DType::I64]));
                let (x, y) = (d.array(&shape, dtype)?, d.indices(&shape)?);
                [x.bitwise_and(&y)?, x.bitwise_or(&y)?, x.bitwise_xor(&y)?, x.left_shift(&y)?, x.right_shift(&y)?]
            };
            d.any()?.round_to(d.integer().clamp(i32::MIN as isize, i32::MAX as isize) as i32)?;
            d.any()?.nan_to_num(d.real(), d.maybe(Draw::real), d.maybe(Draw::real))?;
            { let (x, y) = d.pair()?; x.clip(y, d.operand(x.shape())?)? };
            { let (x, y) = d.pair()?; select(d.operand(x.shape())?, x, y)? };
            { let (x, y) = d.pair()?; complex(x, y)? };
            { let (x, y) = d.pair()?; x.isclose(&y, d.real(), d.real(), d.flag())? };
            { let (x, y) = d.pair()?; [x.allclose(&y, d.real(), d.real(), false)?, x.array_equal(&y, d.flag())?] };
            d.any()?.depends_on(&[d.any()?])?;
            d.any()?.diff(d.count(), d.axis())?;
            { let x = d.any()?; let all = x.standardize(d.axes(), None, d.real())?; [all.output, all.variance] };
            linalg::norm(&d.any()?, linalg::Order::Power(d.real() * 2.0), d.axes())?;
            { let shape = d.batch().followed_by(&d.lengths::<2>()); linalg::qr(&d.array(&shape, DType::F32)?)? };
        ),
    ]
    .concat()
}

fn creation() -> Vec<(&'static str, Call)> {
    calls!(d =>
        [zeros(&d.counts(2), d.dtype())?, ones(&d.shape(), d.dtype())?];
        [full(&d.counts(3), d.number(), d.dtype())?, scalar(d.number())?];
        arange(d.number(), d.number(), d.number(), d.dtype())?;
        linspace(d.real(), d.real(), d.count(), d.dtype())?;
        eye(d.count(), d.count(), d.integer(), d.dtype())?;
        tri(d.count(), d.count(), d.integer(), d.dtype())?;
        [bartlett(d.count())?, blackman(d.count())?, hamming(d.count())?, hanning(d.count())?];
        Array::from_bytes(&[7; 4], &[d.count_of(&[1]), d.count_of(&[1])], d.dtype_of(&[DType::F32]))?;
        { let x = d.small()?; x.to_text(d.maybe(|d| d.count() as u16))?; x };
    )
}

fn rearranging() -> Vec<(&'static str, Call)> {
    calls!(d =>
        d.any()?.reshape(&[d.count(), AUTO])?;
        d.any()?.flatten(d.axis(), d.axis())?;
        d.any()?.unflatten(d.axis(), &[AUTO, d.count()])?;
        d.any()?.expand_dims(d.axes())?.squeeze(..)?;
        d.any()?.squeeze(d.axes())?;
        d.any()?.at_least(d.count())?;
        d.any()?.transpose([d.integer_of(&[1]), d.integer_of(&[0])])?;
        d.any()?.swapaxes(d.axis(), d.axis())?.moveaxis(d.axis(), d.axis())?;
        { let x = d.any()?; x.broadcast_to(&Shape::from([d.count()]).followed_by(x.shape()))? };
        { let (x, y) = d.pair()?; broadcast_shapes([x.shape(), y.shape()])?; broadcast_arrays(&[x, y])? };
        meshgrid(&[d.any()?, d.any()?], d.flag())?;
        { let x = d.any()?; concatenate(&[d.floats(x.shape())?, x.clone(), x], d.axis())? };
        { let x = d.any()?; stack(&[d.floats(x.shape())?, x], d.axis())? };
        d.any()?.unstack(d.axis())?;
        d.any()?.split(d.count(), d.axis())?;
        d.any()?.split_at(&[d.integer(), d.integer()], d.axis())?;
        d.any()?.roll(d.integer(), d.axis())?;
        d.any()?.repeat(d.count(), d.axis())?;
        d.any()?.tile(&d.counts(2))?;
        { let x = d.any()?; x.pad(&vec![(d.count(), d.count()); x.ndim()], d.operand(&[])?)? };
        {
            let (x, border) = (d.any()?, d.one_of(&[Border::Edge, Border::Reflect, Border::Symmetric]));
            x.pad_with(&vec![(d.count(), d.count()); x.ndim()], border)?
        };
        d.any()?.tril(d.integer())?.triu(d.integer())?;
        d.any()?.diag(d.integer())?;
        d.any()?.diagonal(d.integer(), d.integer_of(&[0]), d.integer_of(&[-1]))?;
        d.any()?.trace(d.integer(), d.integer_of(&[0]), d.integer_of(&[-1]))?;
        d.any()?.windows(d.axis(), d.count(), d.count())?;
        d.any()?.as_strided(&d.counts(2), &[d.integer_of(&[0, 1]), d.integer_of(&[0, 1])], d.count_of(&[0]))?;
    )
}

fn indexing() -> Vec<(&'static str, Call)> {
    calls!(d =>
        d.any()?.slice(&[d.span()])?.narrow(d.axis(), d.span())?;
        d.any()?.slice_update(&[d.span()], d.operand(&[])?)?.narrow_update(d.axis(), d.span(), d.operand(&[])?)?;
        d.any()?.index(d.subscript()?)?;
        { let x = d.small()?; let mask = x.not_equal(0)?; (x.nonzero()?, x.index(&mask)?, x.at(mask).set(d.small()?).ok()) };
        {
            let (x, subscript) = (d.any()?, d.subscript()?);
            let (values, at) = (d.operand(x.index(subscript.clone())?.shape())?, x.at(subscript));
            match d.one_of(&[0, 0, 1, 1, 2, 3, 4, 5, 6]) {
                0 => at.set(values),
                1 => at.add(values),
                2 => at.subtract(values),
                3 => at.multiply(values),
                4 => at.divide(values),
                5 => at.maximum(values),
                _ => at.minimum(values),
            }?
        };
        { let (x, shape) = (d.any()?, d.shape()); x.take(&d.indices(&shape)?, d.axis())? };
        { let x = d.any()?; x.take_along_axis(&d.indices(x.shape())?, d.axis())? };
        { let x = d.any()?; x.put_along_axis(&d.indices(x.shape())?, d.operand(x.shape())?, d.axis())? };
        {
            let (x, shape) = (d.any()?, d.batch());
            let sizes: Shape = x.shape().iter().map(|&length| d.count_of(&[1, 1, length])).collect();
            let (indices, axis) = ([d.indices(&shape)?], d.axis());
            let op = d.one_of(&[ScatterOp::Set, ScatterOp::Sum, ScatterOp::Prod, ScatterOp::Max]);
            [x.gather(&indices, axis, &sizes)?, x.scatter(op, &indices, axis, &d.floats(&shape.followed_by(&sizes))?)?]
        };
        {
            let (x, starts, axis) = (d.any()?, d.indices(&[1])?, d.axis());
            let sizes: Shape = x.shape().iter().map(|&length| d.count_of(&[1, 1, length])).collect();
            [x.dynamic_slice(&starts, axis, &sizes)?, x.dynamic_slice_update(&d.floats(&sizes)?, &starts, axis)?]
        };
        { let x = d.any()?; [x.sort(d.axis())?, x.argsort(d.axis())?] };
        { let (x, pivot, axis) = (d.any()?, d.integer(), d.axis()); [x.partition(pivot, axis)?, x.argpartition(pivot, axis)?] };
        d.any()?.topk(d.count(), d.axis())?;
        { let length = d.length_of(&[3, 40]); d.floats(&[length])?.searchsorted(&d.any()?, d.one_of(&[Side::Left, Side::Right]))? };
        {
            let found = d.any()?.unique(d.count(), d.maybe(|d| Operand::Scalar(d.number())))?;
            [found.values, found.index, found.inverse, found.counts]
        };
    )
}

fn products() -> Vec<(&'static str, Call)> {
    calls!(d =>
        { let sizes = d.lengths(); let (a, b) = d.factors(sizes)?; a.matmul(&b)? };
        { let sizes = d.lengths(); let (a, b) = d.factors(sizes)?; a.astype(d.dtype())?.matmul(&b.astype(d.dtype())?)?.exp()? };
        {
            let sizes @ [m, _, n] = d.lengths();
            let (a, b) = d.factors(sizes)?;
            addmm(&d.like(&[m, n])?, &a, &b, d.real(), d.real())?
        };
        {
            let sizes @ [m, k, n] = [(); 3].map(|()| d.length_of(&[1, 33, 64]));
            let ((a, b), block) = (d.factors(sizes)?, d.count_of(&[32, 64]));
            let mut mask = |sizes: [usize; 2]| d.maybe(|d| d.like(&sizes.map(|size| size.div_ceil(block.max(1))))).transpose();
            block_masked_mm(&a, &b, block, &BlockMasks { lhs: mask([m, k])?, rhs: mask([k, n])?, out: mask([m, n])? })?
        };
        { let sizes = d.lengths(); let (a, b) = d.factors(sizes)?; gather_mm(&a, &b, &d.routes()?)? };
        {
            let ([m, k, n], pairs) = (d.lengths(), d.batch().followed_by(&[2]));
            segmented_mm(&d.floats(&[m, k])?, &d.floats(&[k, n])?, &d.indices(&pairs)?)?
        };
        d.any()?.outer(&d.any()?)?;
        d.any()?.kron(&d.any()?)?;
        { let (x, y) = d.pair()?; x.inner(&y)? };
        { let (x, y) = d.pair()?; x.vecdot(&y, d.axis())? };
        { let (x, y) = d.pair()?; x.tensordot(&y, d.axis(), d.axis())? };
        {
            let ([i, j, k], batch) = (d.lengths(), d.batch());
            let operands = [d.floats(&batch.followed_by(&[i, j]))?, d.floats(&[j, k])?, d.floats(&[k, k])?];
            let equation = d.one_of(&["...ij,jk,kk", "...ij,jk,lm->...ilm", "...ij,ab,cd", "...ij,jk,kl->"]);
            einsum_path(equation, &operands)?;
            einsum(equation, &operands)?
        };
        { let shape = d.batch().followed_by(&[d.length_of(&[2, 12, 64])]); d.floats(&shape)?.hadamard_transform(d.maybe(Draw::real))? };
        { let rank = d.one_of(&[1, 2, 3]); let (x, w, groups) = d.convolved(rank)?; conv_general(&x, &w, &d.conv(rank).groups(groups))? };
        { let (x, w, groups) = d.convolved(1)?; conv1d(&x, &w, &d.conv(1).groups(groups))? };
        { let (x, w, groups) = d.convolved(2)?; conv2d(&x, &w, &d.conv(2).groups(groups))? };
        { let (x, w, groups) = d.convolved(3)?; conv3d(&x, &w, &d.conv(3).groups(groups))? };
        { let (x, w, groups) = d.convolved(1)?; conv_transpose1d(&x, &w, &d.transposed_conv(1).groups(groups))? };
        { let (x, w, groups) = d.convolved(2)?; conv_transpose2d(&x, &w, &d.transposed_conv(2).groups(groups))? };
        { let (x, w, groups) = d.convolved(3)?; conv_transpose3d(&x, &w, &d.transposed_conv(3).groups(groups))? };
        {
            let ([m, n], overlap) = (d.lengths(), d.one_of(&[Overlap::Full, Overlap::Same, Overlap::Valid]));
            convolve(&d.floats(&[m])?, &d.floats(&[n])?, overlap)?
        };
        { let (x, pool) = d.pooled()?; x.max_pool(&pool)? };
        { let (x, pool) = d.pooled()?; x.avg_pool(&pool)? };
        {
            let ([batch, shared, group, queries, keys], dtype) = (d.lengths(), d.float());
            let [depth, width] = [(); 2].map(|()| d.length_of(&[3, 64, 64, 128, 257]));
            let q = d.array(&[batch, shared * group, queries, depth], dtype)?;
            let (k, v) = (d.array(&[batch, shared, keys, depth], dtype)?, d.array(&[batch, shared, keys, width], dtype)?);
            scaled_dot_product_attention(&q, &k, &v, &d.attention(&[batch, shared * group, queries, keys])?)?
        };
        {
            let shape = d.batch().followed_by(&[d.length(), d.length_of(&[64, 128])]);
            let packed = quantize(&d.floats(&shape)?, d.format()?, d.maybe(|d| d.like(&[])).transpose()?.as_ref())?;
            packed.map(Array::contiguous)?.parts().collect::<Vec<_>>()
        };
        { let packed = d.packed(true)?.1; packed.shape(); dequantize(&packed, d.maybe(Draw::float))? };
        { let transposed = d.flag(); let (x, w) = d.packed(transposed)?; quantized_matmul(&x, &w, transposed)? };
        { let transposed = d.flag(); let (x, w) = d.packed(transposed)?; gather_qmm(&x, &w, transposed, &d.routes()?)? };
        from_fp8(&to_fp8(&d.any()?)?, d.float())?;
    )
}

fn random() -> Vec<(&'static str, Call)> {
    use random::*;
    calls!(d =>
        { set_state(&d.key()?)?; seed(d.count() as u64)?; [state()?, key(d.count() as u64)?] };
        split(&d.key()?, d.count())?;
        bits(&d.counts(2), Some(&d.key()?))?;
        permutation(d.count(), Some(&d.key()?))?;
        { let shape = d.shape(); uniform(d.operand(&shape)?, d.operand(&shape)?, &shape, d.float(), Some(&d.key()?))? };
        { let shape = d.shape(); normal(d.operand(&shape)?, d.operand(&shape)?, &shape, d.dtype(), None)? };
        { let shape = d.shape(); truncated_normal(d.operand(&shape)?, d.operand(&shape)?, &shape, d.float(), None)? };
        { let shape = d.shape(); randint(d.operand(&shape)?, d.operand(&shape)?, &shape, d.dtype_of(&[DType::I64]), None)? };
        { let shape = d.shape(); bernoulli(d.operand(&shape)?, &shape, None)? };
        [laplace(d.real(), d.real(), &d.counts(2), d.float(), None)?, gumbel(&d.shape(), d.float(), None)?];
        categorical(&d.any()?, d.axis(), d.maybe(Draw::shape).as_deref(), Some(&d.key()?))?;
        {
            let (order, batch) = (d.length_of(&[1, 2]), d.batch());
            multivariate_normal(&d.floats(&[order])?, &d.floats(&batch.followed_by(&[order, order]))?, &[d.count_of(&[1])], None)?
        };
    )
}

/// An input of `rank` axes whose last has `channels`.
fn channels_last(d: &mut Draw, rank: usize, channels: usize) -> Result<Array> {
    let shape: Shape = (1..rank).map(|_| d.length_of(&[2, 3, 4])).collect();
    let last = d.length_of(&[channels]);
    d.floats(&shape.followed_by(&[last]))
}

fn layers() -> Vec<(&'static str, Call)> {
    calls!(d =>
        { let x = d.any()?; [relu(&x)?, silu(&x)?, gelu_approx(&x)?, gelu_fast_approx(&x)?, gelu(&x)?] };
        { let width = d.count(); Linear::new(width, d.count(), d.flag())?.forward(&channels_last(d, 3, width)?)? };
        {
            let (table, shape) = (Embedding::new(d.count_of(&[2]), d.count())?, d.shape());
            table.as_linear().forward(&table.forward(&d.indices(&shape)?)?)?
        };
        { let width = d.count_of(&[64]); Linear::new(width, d.count(), true)?.quantized(d.format()?)?.forward(&channels_last(d, 2, width)?)? };
        {
            let (table, shape) = (Embedding::new(d.count_of(&[2]), d.count_of(&[64]))?.quantized(d.format()?)?, d.shape());
            table.as_linear().forward(&table.forward(&d.indices(&shape)?)?)?
        };
        { let width = d.count(); RmsNorm::new(width, d.real())?.forward(&channels_last(d, 3, width)?)? };
        { let width = d.count(); LayerNorm::new(width, d.real())?.forward(&channels_last(d, 3, width)?)? };
        {
            let x = d.any()?;
            let vector = d.floats(&x.shape()[x.ndim().saturating_sub(1)..])?;
            [x.rms_norm(d.flag().then_some(&vector), d.real())?, x.layer_norm(Some(&vector), Some(&vector), d.real())?]
        };
        { let width = d.count_of(&[6]); GroupNorm::new(d.count(), width, d.real())?.forward(&channels_last(d, 3, width)?)? };
        {
            let width = d.count();
            let (mut norm, x) = (BatchNorm { momentum: d.real(), ..BatchNorm::new(width, d.real())? }, channels_last(d, 3, width)?);
            (norm.train(&x)?, norm.forward(&x)?, norm.folded()?)
        };
        {
            let width = d.count();
            let [a, b, c] = [(); 3].map(|()| channels_last(d, 1, width));
            let (a, x) = (a?, channels_last(d, 2, width)?);
            FoldedBatchNorm::fold(&a, &b?, &c?, &a, d.real())?.forward(&FoldedBatchNorm::new(width)?.forward(&x)?)?
        };
        {
            let width = d.count();
            Conv2d::new(width, d.count(), [d.count(), d.count()], d.flag(), d.conv(2))?.forward(&channels_last(d, 4, width)?)?
        };
        Dropout::new(d.real())?.forward(&d.any()?, Some(&d.key()?))?;
        {
            let width = d.count_of(&[6]);
            let (layer, x) = (MultiHeadAttention::new(width, d.count(), d.flag())?, channels_last(d, 3, width)?);
            layer.forward(&x, &x, &d.attention(&[1, 1, 1, 1])?)?
        };
        {
            let (features, x) = (d.count_of(&[2, 4]), channels_last(d, 3, 4)?);
            let mut rotary = match d.one_of(&[0, 1, 2]) {
                0 => Rotary::new(features, d.real()),
                1 => Rotary::with_divisors(features, &d.floats(&[features / 2])?),
                _ => Rotary::from_divisors(&[d.real()]),
            }?;
            (rotary.interleaved, rotary.scale) = (d.flag(), d.real());
            let turns = rotary.at(d.indices(&[1])?, d.count_of(&[x.shape()[1]]), d.float())?;
            [turns.forward(&x)?, rotary.forward(&x, d.integer() as i64)?]
        };
        {
            let shape = d.shape();
            losses::cross_entropy(&d.floats(&shape.followed_by(&[2]))?, &d.indices(&shape)?)?
        };
        {
            let (x, dtype) = (d.any()?, d.dtype());
            let y = d.array(x.shape(), dtype)?;
            [losses::l1(&x, &y)?, losses::mse(&x, &y)?, losses::huber(&x, &y, d.real())?, losses::binary_cross_entropy(&x, &y)?]
        };
        { let x = d.any()?; let y = d.floats(x.shape())?; load_weights(&vec![x], io::Arrays::from([("0".into(), y)]))? };
        clip_norm(&d.pair()?, d.real())?;
        Schedule::cosine(d.real(), d.count() as u64, d.count() as u64, d.real())?.at(&d.any()?)?;
        {
            let (mut model, rate) = (d.any()?, d.like(&[2])?);
            let rule = Sgd { momentum: d.real(), nesterov: d.flag(), weight_decay: d.real() };
            let (mut optimizer, gradient) = (Optimizer::new(&model, rule, Schedule::new(move |_| Ok(rate.clone())))?, d.floats(model.shape())?);
            optimizer.update(&mut model, gradient)?;
            model
        };
        {
            let (mut model, rule) = (d.small()?, AdamW { betas: [d.real(), d.real()], eps: d.real(), ..AdamW::default() });
            Optimizer::new(&model, rule, d.real())?.minimize(&mut model, |model| model.sum(..))?
        };
    )
}
