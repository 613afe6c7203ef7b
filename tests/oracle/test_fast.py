"""The gradients of attention, RoPE, cross entropy and the norms agree with MLX's, and so do their edge cases."""

import mlx.core
import numpy as np
import pytest
import wootz.core
from oracle.differential.arguments import layers
from oracle.layer_calls import table

SINGLE = ["float32"]


def attention(mx, d):
    *arrays, options = layers.attention(d, SINGLE)
    names = [name for name in ("mask", "sinks") if isinstance(options[name], mx.array)]
    names = [name for name in names if options[name].dtype != mx.bool_]
    if "mask" in names and arrays[0].shape[2] > arrays[1].shape[2]:
        options["window_size"] = -1  # where a window holds no key, MLX's result ignores q and k, but not its gradient

    def function(q, k, v, *others):
        return mx.fast.scaled_dot_product_attention(q, k, v, **options | dict(zip(names, others)))

    return function, arrays + [options[name] for name in names]


def rope(mx, d):
    a, dims, options = layers.rope(d, SINGLE)
    return lambda x: mx.fast.rope(x, dims, **options), [a]


def cross_entropy(mx, d):
    shape = d.shape(ranks=(1, 2, 3), lengths=(1, 2, 3, 17))
    targets = d.array(shape[:-1], ["uint8", "int32", "int64"]) % shape[-1]
    return lambda logits: mx.fast.cross_entropy(logits, targets), [d.array(shape, SINGLE)]


def norm(name, vectors):
    def draw(mx, d):
        shape = d.shape(ranks=(1, 2, 3), lengths=(2, 3, 17))
        arrays = [d.array(shape, SINGLE)] + [d.array(shape[-1:], SINGLE) for _ in range(vectors)]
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
        function, arrays = OPS[name](mx, d)
        outputs, gradients = mx.vjp(function, arrays, [d.array(function(*arrays).shape, SINGLE)])
        return outputs + gradients

    agree(case, ulps=256)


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


@pytest.mark.parametrize("call", table(EDGES))
def test_edges_and_refusals(call):
    def result(mx):
        try:
            array = eval(call, globals() | {"mx": mx})
            return array.shape, np.array(array).round(4).tolist()
        except ValueError as error:
            return type(error)

    assert result(wootz.core) == result(mlx.core)
