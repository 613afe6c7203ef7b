"""Quantisation. Codes and scales are drawn so that sums stay exact in float32."""

import math

import numpy as np
from draws import FLOATS

from .common import MOSTLY_FLOATS, anything, flag
from .products import routes

SINGLE_OR_HALF = ["float32"] * 4 + FLOATS[:2]
E4M3_NEAR_ONE = [*range(0x30, 0x48), *range(0xB0, 0xC8)]


def scheme(d):
    """A group size, a width and a mode."""
    affine = d.one_of(32, 64, 128), d.one_of(1, 2, 3, 4, 4, 5, 6, 8), "affine"
    return d.one_of(affine, affine, affine, (32, 4, "mxfp4"), (32, 8, "mxfp8"), (16, 4, "nvfp4"))


def stated(d, group, bits, mode):
    """The scheme as arguments, now and then impossible."""
    return d.choice([(group, bits, mode)] * 25 + [(None, None, mode), (48, bits, mode), (group, 7, mode), (32, 4, "x")])


def packed(d, rows, group, bits, mode):
    """Codes, scales and biases for weights of shape `(*rows, length)`, and that length."""
    groups = d.one_of(1, 2)

    def stored(pool, width):
        return np.array(d.choices(pool, k=math.prod(rows) * width), np.uint8).reshape(*rows, width)

    codes = d.lib.array(stored(E4M3_NEAR_ONE if mode == "mxfp8" else range(256), groups * group * bits // 8).view("u4"))
    if mode == "affine":
        scales = d.array((*rows, groups), SINGLE_OR_HALF)
        return codes, scales, d.array(scales.shape, d.dtypes[-1:]), groups * group
    return codes, d.lib.array(stored([0x30, 0x3C] if mode == "nvfp4" else [126, 128], groups)), None, groups * group


def global_scale(d, mode):
    return d.lib.array(d.one_of(2688.0, 672.0)) if d.random() < (0.3 if mode == "nvfp4" else 0.02) else None


def quantize(d):
    group, _, mode = chosen = scheme(d)
    rows = d.shape(ranks=(0, 1, 1, 1, 2, 2), lengths=(0, 1, 2, 2, 3, 3))
    w = d.array((*rows, d.choice([group, 2 * group] * 8 + [40])), MOSTLY_FLOATS)
    return w, *stated(d, *chosen), {"global_scale": global_scale(d, mode)}


def dequantize(d):
    chosen = scheme(d)
    *weights, _ = packed(d, d.shape(ranks=(1, 1, 2), lengths=(0, 1, 2, 2, 3, 3)), *chosen)
    return *weights, *stated(d, *chosen), global_scale(d, chosen[2]), d.choice((None, d.dtype(MOSTLY_FLOATS)))


def factors(d, left, right):
    chosen, rows, transpose = scheme(d), d.one_of(1, 2, 5, 17), flag(d)
    *weights, length = packed(d, (*right, rows), *chosen)
    x = d.array((*left, length if transpose else rows), SINGLE_OR_HALF * 5 + ["int32"])
    return (x, *weights), (transpose, *stated(d, *chosen))


def quantized_matmul(d):
    operands, options = factors(d, d.one_of((), (0,), (1,), (5,), (2, 3), (2, 1)), d.one_of((), (), (), (2,), (1,)))
    return *operands, *options


def gather_qmm(d):
    left, right = (d.shape(ranks=(0, 1, 1, 2), lengths=(1, 2, 3)) for _ in range(2))
    operands, options = factors(d, (*left, d.one_of(1, 3)), right)
    return *operands, *routes(d, left, right), *options, None, {"sorted_indices": False}


TABLE = {
    "quantize": quantize,
    "dequantize": dequantize,
    "quantized_matmul": quantized_matmul,
    "gather_qmm": gather_qmm,
    "to_fp8": lambda d: [anything(d, dtypes=MOSTLY_FLOATS) * d.one_of(1, 1, 256.0, 2**-8)],
    "from_fp8": lambda d: (d.array(dtypes=["uint8"] * 9 + ["int8"]) * 41, d.dtype(MOSTLY_FLOATS)),
}
