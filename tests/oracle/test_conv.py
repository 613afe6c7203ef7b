"""Pooling and transformed convolutions agree with MLX's. The sums are exact in float32, so most must be equal."""

import mlx.core
import mlx.nn
import pytest
from layers import KINDS, any_layer

GROUPED_RANKS = (1, 2)  # MLX has no groups in three axes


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
