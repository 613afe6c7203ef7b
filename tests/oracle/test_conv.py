"""Convolution and pooling agree with MLX's. The sums are exact in float32, so most results must be equal."""

import mlx.core
import mlx.nn
import pytest
from layers import KINDS, any_layer

GROUPED_RANKS = (1, 2)  # MLX has no groups in three axes
SUMMED_IN_FLOAT32 = ["float16", "bfloat16", "float32"]


@pytest.mark.parametrize("kind", KINDS)
def test_values(agree, kind):
    def case(mx, d):
        layer = any_layer(d, kind, GROUPED_RANKS)
        return layer.of(mx)(*layer.operands(d, SUMMED_IN_FLOAT32))

    agree(case)


@pytest.mark.parametrize("kind", KINDS)
def test_vjp(agree, kind):
    def case(mx, d):
        layer = any_layer(d, kind, GROUPED_RANKS)
        primals = layer.operands(d, ["float32"])
        cotangent = d.array(layer.of(mx)(*primals).shape, ["float32"])
        return mx.vjp(layer.of(mx), primals, [cotangent])[1]

    agree(case)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0), (-1, 1)])
def test_vmap(agree, in_axes):
    def case(mx, d):
        # Mapped over a grouped weight, MLX disagrees with its own loop. Mapped over both, it needs groups.
        grouped_ranks = () if in_axes[0] is None else GROUPED_RANKS
        layer = any_layer(d, d.choice(KINDS), grouped_ranks, (1, 2, 3) if None in in_axes else GROUPED_RANKS)
        operands = zip(layer.operands(d, ["float32"]), in_axes)
        mapped = [a if axis is None else mx.stack([a, a + 1, -a], axis) for a, axis in operands]
        return mx.vmap(layer.of(mx), in_axes)(*mapped)

    agree(case, count=60)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_fixed_ranks_with_settings_that_may_be_impossible(agree, name, rank):
    def case(mx, d):
        def setting(*usual, odd=(0, -1)):
            values = tuple(d.choice(odd if d.random() < 0.03 else usual) for _ in range(rank))
            return d.noted(values[0] if rank == 1 or d.random() < 0.5 else values)

        groups = d.one_of(1, 1, 2, 3) if rank in GROUPED_RANKS else 1
        channels, filters = (d.choice((1, 2, 3, 8)) for _ in range(2))
        found = groups * channels + (d.random() < 0.05)
        # Where a filter is too long by less than a stride, MLX reads past the input instead of refusing.
        lengths, strides = d.choice([(range(1, 6), [1]), (range(7, 10), [1, 2, 3])])
        x = d.array((d.choice((0, 1, 2, 2, 3)), *d.shape([rank], lengths), found), SUMMED_IN_FLOAT32)
        w = d.array((groups * filters, *d.shape([rank], range(1, 4)), channels), SUMMED_IN_FLOAT32)
        stride = setting(*strides, odd=(0, -1) if name == "conv" else [-1])  # there MLX divides by a zero
        settings = [stride, setting(0, 1, 2), setting(1, 1, 2)] + [setting(0, 1, 3)] * (name != "conv")
        return getattr(mx, f"{name}{rank}d")(x, w, *settings, groups)

    agree(case, count=100)


def test_dtypes(agree):
    def case(mx, d):
        dtypes = [*SUMMED_IN_FLOAT32 * 2, "bool_", "uint8", "int32", "int64"]
        return mx.conv1d(d.array((2, 5, 3), dtypes), d.array((4, 2, 3), dtypes))

    agree(case, count=80)


def test_convolve(agree):
    def case(mx, d):
        a, v = (d.array(d.shape(ranks=[1] * 15 + [0, 2]), SUMMED_IN_FLOAT32) for _ in range(2))
        return mx.convolve(a, v, d.one_of("full", "same", "same", "valid", "circular"))

    agree(case)


@pytest.mark.parametrize("name", ["max", "avg"])
def test_pooling_and_its_gradient(agree, name):
    def case(mx, d):
        rank = d.randint(1, 3)
        window, stride, padding = (d.noted(d.shape([rank], lengths)) for lengths in [(1, 2, 3), (1, 2, 4), (0, 0, 1)])
        settings = window, d.one_of(stride, stride, None), padding
        x = d.array((2, *d.shape([rank], range(3, 8)), 3), ["float32"])

        def pool(x):
            if mx is mlx.core:
                return getattr(mlx.nn, f"{name.title()}Pool{rank}d")(*settings)(x)
            return getattr(mx, f"{name}_pool")(x, *settings)

        outputs, gradients = mx.vjp(pool, [x], [d.array(pool(x).shape, ["float32"])])
        return outputs + gradients

    agree(case, ulps=16)
