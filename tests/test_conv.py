"""Convolution against PyTorch, which has what MLX lacks; and its empty, impossible and huge settings."""

import functools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import wootz.core as mx
from draws import FLOATS, IS_QUICK, Draw, seeds, to_numpy
from layers import KINDS, any_layer


def in_torch(layer):
    def convolve(x, w, *, stride, padding, kernel_dilation, input_dilation, groups, flip):
        x, w, axes = x.movedim(-1, 1), w.movedim(-1, 1), range(2, x.ndim)
        spread = x.new_zeros(*x.shape[:2], *((x.shape[i] - 1) * step + 1 for i, step in zip(axes, input_dilation)))
        spread[(..., *(slice(None, None, step) for step in input_dilation))] = x
        ends = [amount for pair in reversed(list(zip(*padding))) for amount in pair]
        padded = F.pad(F.pad(spread, [max(n, 0) for n in ends]), [min(n, 0) for n in ends])
        correlate = getattr(F, f"conv{len(axes)}d")
        return correlate(padded, w.flip(*axes) if flip else w, None, stride, 0, kernel_dilation, groups).movedim(1, -1)

    return lambda x, w: convolve(x, w, **layer.settings)


def doubles(arrays):
    return tuple(torch.tensor(np.array(array.astype(mx.float64))) for array in arrays)


def assert_rounded(results, exact, dtype, draw):
    """The draws have exact sums in float32, so each result is the true one, rounded once."""
    for got, want in zip(results, exact, strict=True):
        assert (got.shape, got.dtype) == (want.shape, dtype), draw.log
        want = mx.array(want.contiguous().numpy(), mx.float64).astype(dtype)
        np.testing.assert_array_equal(to_numpy(mx, got), to_numpy(mx, want), str(draw.log))


def layers(name, kind, count=60):
    for seed in seeds(count):
        d = Draw(mx, name + kind, seed)
        yield d, any_layer(d, kind)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_both_gradients(kind, dtype):
    for d, layer in layers(dtype, kind):
        primals = layer.operands(d, [dtype])
        cotangent = d.array(layer.of(mx)(*primals).shape, [dtype])
        outputs, gradients = mx.vjp(layer.of(mx), primals, [cotangent])
        want, pullback = torch.func.vjp(in_torch(layer), *doubles(primals))
        assert_rounded(outputs + gradients, [want, *pullback(*doubles([cotangent]))], getattr(mx, dtype), d)


@pytest.mark.parametrize("kind", KINDS)
def test_jvp_and_second_derivatives(kind):
    for d, layer in layers("second", kind, count=30):
        primals, tangents = (layer.operands(d, ["float64"]) for _ in range(2))
        gradients = mx.grad(lambda x, w, layer=layer: layer.of(mx)(x, w).square().sum(), (0, 1))
        ours = [*mx.jvp(layer.of(mx), primals, tangents)[1], *mx.vjp(gradients, primals, tangents)[1]]
        theirs, points = in_torch(layer), (doubles(primals), doubles(tangents))
        _, change = torch.autograd.functional.jvp(theirs, *points)
        _, curvatures = torch.autograd.functional.vhp(lambda x, w, f=theirs: f(x, w).square().sum(), *points)
        assert_rounded(ours, [change, *curvatures], mx.float64, d)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_of_values_and_gradients_is_a_loop(in_axes):
    def value_and_gradients(convolve, x, w):
        return [convolve(x, w), *mx.grad(lambda x, w: convolve(x, w).square().sum(), (0, 1))(x, w)]

    for d, layer in layers(str(in_axes), "any", count=30):
        passes = functools.partial(value_and_gradients, layer.of(mx))
        shared = layer.operands(d, ["float64"])
        examples = [
            [old if axis is None else new for old, new, axis in zip(shared, layer.operands(d, ["float64"]), in_axes)]
            for _ in range(3)
        ]
        stacked = [each[0] if axis is None else mx.stack(each) for each, axis in zip(zip(*examples), in_axes)]
        looped = [mx.stack(each) for each in zip(*(passes(*example) for example in examples))]
        assert_rounded(mx.vmap(passes, in_axes)(*stacked), doubles(looped), mx.float64, d)


@pytest.mark.skipif(IS_QUICK, reason="too few draws")
@pytest.mark.parametrize("kind", ["pointwise", "patches"])
def test_the_draws_reach_the_simpler_problems(kind):
    simplified = 0
    for d, layer in layers("float32", kind):
        report = mx.explain(layer.of(mx)(*layer.operands(d, ["float32"])))
        simplified += "matmul" in report or (layer.weight[-2] > 1 and "1 taps" in report)
    assert 10 < simplified < 55


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolve_is_numpys(mode):
    for m, n in np.ndindex(6, 6):
        a, v = np.arange(m + 1) ** 2 + 1, 5 - 2 * np.arange(n + 1)
        assert mx.convolve(mx.array(a), mx.array(v), mode).tolist() == np.convolve(a, v, mode).tolist()


@pytest.mark.parametrize(
    "input, weight, output",
    [
        ((0, 5, 5, 4), (6, 3, 3, 2), (0, 7, 7, 6)),
        ((2, 5, 5, 0), (6, 3, 3, 0), (2, 7, 7, 6)),
        ((2, 5, 5, 4), (0, 3, 3, 2), (2, 7, 7, 0)),
        ((2, 0, 5, 4), (6, 3, 3, 2), (2, 2, 7, 6)),
    ],
)
def test_empty_operands_give_zeros(input, weight, output):
    primals = [mx.ones(input), mx.ones(weight)]
    outputs, gradients = mx.vjp(lambda x, w: mx.conv2d(x, w, padding=2, groups=2), primals, [mx.ones(output)])
    for result, shape in zip(outputs + gradients, [output, input, weight], strict=True):
        np.testing.assert_array_equal(np.array(result), np.zeros(shape, np.float32), strict=True)


def test_pooling_keeps_the_dtype_and_padding_never_wins():
    for dtype in mx.int8, mx.int64, mx.bfloat16:
        greatest = mx.max_pool(mx.array([-5, -7, -6], dtype).reshape(1, 3, 1), 2, stride=1, padding=1)
        assert (greatest.dtype, greatest.flatten().tolist()) == (dtype, [-5, -5, -6, -6])
    assert mx.avg_pool(mx.ones((0, 4, 4, 3)), 2).shape == (0, 2, 2, 3)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x, w: mx.conv2d(x, w, groups=0), "groups must be at least 1, not 0"),
        (lambda x, w: mx.conv_transpose2d(x, w, groups=-2), "groups must be at least 1, not -2"),
        (lambda x, w: mx.conv2d(x, w, stride=(1, 0)), "stride must be at least 1, not 0"),
        (lambda x, w: mx.conv_transpose2d(x, w, stride=0), "stride must be at least 1, not 0"),
        (lambda x, w: mx.conv_general(x, w, kernel_dilation=-1), "dilation must be at least 1, not -1"),
        (lambda x, w: mx.conv_general(x, w, input_dilation=0), "input_dilation must be at least 1, not 0"),
        (lambda x, w: mx.conv_general(x, w, padding=([1, 2, 3], [0, 0])), r"padding \[1, 2, 3\] needs one value or 2"),
        (lambda x, w: mx.conv2d(x, w, groups=4), "groups, 4, does not divide the 6 channels"),
        (lambda x, w: mx.conv2d(x, w[..., :2], groups=3), "groups, 3, does not divide the 4 output channels"),
        (lambda x, w: mx.conv2d(x, w, groups=2), "has 3 channels in each of 2 groups but weight .* needs 6"),
        (lambda x, w: mx.conv2d(x[:, :, :2], w), "axis 1 the filter spans 3 .* the input only 2 with its padding"),
        (lambda x, w: mx.conv2d(x, w, dilation=4), "filter spans 9 with its dilation"),
        (lambda x, w: mx.conv2d(x, w, padding=-3), "only 2 with its padding"),
        (lambda x, w: mx.conv_transpose2d(x, w, padding=5), "padding, 5, trims all 10 outputs"),
        (lambda x, w: mx.conv2d(x.transpose(0, 3, 1, 2), w), "has 8 channels but weight .* needs 6; channels go last"),
        (lambda x, w: mx.conv2d(x, w.transpose(0, 3, 1, 2)), "needs 3; channels go last"),
        (lambda x, w: mx.conv2d(x[0], w), r"needs an input \(batch, .., channels\)"),
        (lambda x, w: mx.conv2d(x.astype(mx.uint8), w), "floating-point numbers, not uint8"),
        (lambda x, w: mx.conv2d(x, w, stride=2**40), r"stride must be under 2\^31"),
        (lambda x, w: mx.conv2d(x, w, padding=2**20), r"output pixels.* under 2\^31"),
        (lambda x, w: mx.convolve(x[0, 0, 0], w[0, 0, 0], "wrap"), "mode must be .* not 'wrap'"),
        (lambda x, w: mx.max_pool(x, 0), "window must be at least 1, not 0"),
        (lambda x, w: mx.max_pool(x, 2, stride=0), "stride must be at least 1, not 0"),
        (lambda x, w: mx.avg_pool(x, 2, padding=-1), "padding must be at least 0, not -1"),
        (lambda x, w: mx.avg_pool(x, (2, 9)), "axis 1 the window spans 9, the input only 8"),
    ],
)
def test_an_impossible_setting_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(mx.ones((1, 8, 8, 6)), mx.ones((4, 3, 3, 6)))


def test_huge_settings_are_refused_or_give_the_right_few_outputs():
    """Dilations that huge strides and paddings make up for: next to no work, unless something visits the zeros."""
    rng, computed = random.Random(0), 0
    for _ in seeds(400):
        length, taps, count, groups = (rng.randint(1, 3) for _ in range(4))
        stride, dilation, spread = (rng.choice([1, 2, 2**16 + 1, 2**27, 2**28, 2**31 - 1]) for _ in range(3))
        before = rng.choice([0, stride, dilation, -spread, dilation - spread])
        after = (count - 1) * stride + (taps - 1) * dilation - (length - 1) * spread - before
        x, w = (np.arange(1, 1 + n * groups, dtype=np.float32).reshape(n, groups) for n in (length, taps))
        settings = dict(stride=stride, padding=([before], [after]), kernel_dilation=dilation, input_dilation=spread)
        meets = np.zeros((count, taps, length))
        for p, k, i in np.ndindex(meets.shape):
            meets[p, k, i] = p * stride + k * dilation == i * spread + before
        try:
            convolve = functools.partial(mx.conv_general, **settings, groups=groups)
            primals = [mx.array(x[None]), mx.array(w.T[..., None])]
            [y], [dx, dw] = mx.vjp(convolve, primals, [mx.ones((1, count, groups))])
        except ValueError as error:
            assert "under 2^31" in str(error)
            continue
        assert y[0].tolist() == np.einsum("pki,ig,kg->pg", meets, x, w).tolist(), settings
        assert dx[0].tolist() == np.einsum("pki,kg->ig", meets, w).tolist(), settings
        assert dw[..., 0].tolist() == np.einsum("pki,ig->gk", meets, x).tolist(), settings
        computed += 1
    assert IS_QUICK or 100 < computed < 400
