"""Attention, RoPE, cross entropy and the norms agree with MLX's, and so do their gradients."""

import re

import mlx.core
import numpy as np
import pytest
import wootz.core

SINGLE = ["float32"]


def attention(mx, d, dtypes):
    batch, key_heads, group, depth, width = (d.one_of(1, 2, 3) for _ in range(5))
    queries, keys = (d.one_of(1, 2, 5, 17, 50) for _ in range(2))
    heads, dtypes = key_heads * group, [d.one_of(*dtypes)]
    scores = (batch, heads, queries, keys)
    shapes = (batch, heads, queries, depth), (batch, key_heads, keys, depth), (batch, key_heads, keys, width)
    arrays = [d.array(shape, dtypes) for shape in shapes]
    options = {"scale": d.one_of(0.25, 0.125), "window_size": d.one_of(-1, -1, 1, 3, 20)}
    names = []
    match d.one_of(None, "causal", "boolean", "additive"):
        case "causal":
            options["mask"] = "causal"
        case "boolean":
            options["mask"] = d.array([d.choice((length, length, 1)) for length in scores], ["bool_"])
        case "additive":
            names.append("mask")
            if queries > keys:  # where a window holds no key, MLX's result ignores q and k, but its gradient does not
                options["window_size"] = -1
            arrays.append(d.array(scores[d.randint(0, 3) :], dtypes))
    if d.one_of(False, False, True):
        names.append("sinks")
        arrays.append(d.array([heads], dtypes))

    def function(q, k, v, *others):
        return mx.fast.scaled_dot_product_attention(q, k, v, **options, **dict(zip(names, others)))

    return function, arrays


def rope(mx, d, dtypes):
    shape, dims = (*d.shape(ranks=(2, 3, 4), lengths=(1, 2, 3, 5)), d.one_of(8, 9, 16)), d.one_of(2, 4, 8)
    offset = d.one_of(0, 3, -2, mx.array(5), mx.arange(shape[0]))
    options = {"traditional": d.one_of(False, True), "scale": d.one_of(1.0, 0.25), "offset": offset}
    options |= d.one_of({"base": 10_000.0}, {"base": 3.0}, {"base": None, "freqs": mx.arange(dims // 2) + 1.5})
    return lambda x: mx.fast.rope(x, dims, **options), [d.array(shape, dtypes)]


def cross_entropy(mx, d, dtypes):
    shape = d.shape(ranks=(1, 2, 3), lengths=(1, 2, 3, 17))
    targets = d.array(shape[:-1], ["uint8", "int32", "int64"]) % shape[-1]
    return lambda logits: mx.fast.cross_entropy(logits, targets), [d.array(shape, dtypes)]


def norm(name, vectors):
    def draw(mx, d, dtypes):
        shape = d.shape(ranks=(1, 2, 3), lengths=(2, 3, 17))
        arrays = [d.array(shape, dtypes)] + [d.array(shape[-1:], dtypes) for _ in range(vectors)]
        return lambda *arrays: getattr(mx.fast, name)(*arrays, 0.1), arrays

    return draw


OPS = {
    "attention": attention,
    "rope": rope,
    "cross_entropy": cross_entropy,
    "rms_norm": norm("rms_norm", 1),
    "layer_norm": norm("layer_norm", 2),
}


@pytest.mark.parametrize("name", OPS)
def test_values_and_gradients(agree, name):
    def case(mx, d):
        function, arrays = OPS[name](mx, d, SINGLE)
        outputs, gradients = mx.vjp(function, arrays, [d.array(function(*arrays).shape, SINGLE)])
        return outputs + gradients

    agree(case, ulps=256)


# MLX rounds each step to the half type here, so its own error sets the tolerance.
@pytest.mark.parametrize("name", ["attention", "rope"])
def test_half_types(agree, name):
    def case(mx, d):
        function, arrays = OPS[name](mx, d, ["float16", "bfloat16"])
        return function(*arrays)

    agree(case, ulps=8)


def attend(mx, q=(1, 2, 3, 4), k=(1, 2, 3, 4), v=None, dtype="float32", **options):
    arrays = [mx.ones(shape, getattr(mx, dtype)) for shape in (q, k, v or k)]
    return mx.fast.scaled_dot_product_attention(*arrays, scale=1.0, **options)


def turn(mx, shape=(2, 3, 4), dims=4, dtype="float32", **options):
    options = {"traditional": False, "base": 100.0, "scale": 1.0, "offset": 0} | options
    return mx.fast.rope(mx.ones(shape, getattr(mx, dtype)), dims, **options)


EDGES = """
attend(mx, q=(2, 3, 4)); attend(mx, q=(2, 2, 3, 4)); attend(mx, q=(1, 3, 3, 4)); attend(mx, q=(1, 2, 3, 5))
attend(mx, v=(1, 1, 3, 4)); attend(mx, v=(1, 2, 2, 4)); attend(mx, k=(1, 2, 0, 4)); attend(mx, dtype="int32")
attend(mx, mask="other"); attend(mx, mask=mx.ones(2)); attend(mx, mask=mx.ones((1,) * 5)); attend(mx, window_size=0)
attend(mx, window_size=-2); attend(mx, dtype="float16", mask=mx.ones(3)); attend(mx, sinks=mx.ones(1))
attend(mx, mask=mx.array([1, 0, 0])); attend(mx, v=(1, 2, 3, 300)); attend(mx, v=(1, 2, 3, 300), force_fused=True)
turn(mx, (3, 4)); turn(mx, dims=3); turn(mx, dims=0); turn(mx, dims=6); turn(mx, dtype="int32"); turn(mx, (2, 0, 4))
turn(mx, base=None); turn(mx, freqs=mx.ones(2)); turn(mx, base=None, freqs=mx.ones(3)); turn(mx, offset=mx.array([1]))
turn(mx, offset=mx.arange(3)); turn(mx, offset=mx.array([[1], [2]])); turn(mx, offset=mx.array(1.5))
mx.fast.cross_entropy(mx.ones((2, 3)), mx.ones(2)); mx.fast.cross_entropy(mx.ones((2, 3)), mx.array([0]))
mx.fast.cross_entropy(mx.array([[1, 2]]), mx.array([0]))
"""


@pytest.mark.parametrize("call", re.split("; |\n", EDGES.strip()))
def test_edges_and_refusals(call):
    def result(mx):
        try:
            array = eval(call, globals() | {"mx": mx})
            return array.shape, np.array(array).round(4).tolist()
        except ValueError as error:
            return type(error)

    assert result(wootz.core) == result(mlx.core)
