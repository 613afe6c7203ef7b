"""Attention where MLX is no oracle."""

import numpy as np
import pytest
import wootz.core as mx
from draws import to_numpy

KEYS, SCALE = 200, 0.3


def vast_problem(queries, unit):
    """Keys come in equal pairs. Scores reach about 5·10⁵ `unit`², and those of two pairs differ by 1% or more."""
    random = np.random.default_rng(0)
    q = random.integers(100, 256, (1, 16, queries, 1)) * unit * np.ones(64)
    ranks = random.permuted(np.tile(np.arange(KEYS) // 2, (1, 16, 1)), axis=-1)
    k, v = (ranks[..., None] + 1) * unit * np.ones(64), random.integers(-8, 8, (1, 16, KEYS, 64))
    weights = (ranks == ranks.max())[:, :, None] * np.full((queries, 1), 0.5)
    return (q, k, v), weights


def attend(q, k, v):
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=SCALE)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
@pytest.mark.parametrize("queries", [1, 2048])
def test_vast_scores_pick_the_best_keys(dtype, queries):
    operands, weights = vast_problem(queries, 128.0)
    got = attend(*(mx.array(x).astype(dtype) for x in operands))
    np.testing.assert_array_equal(to_numpy(mx, got), weights @ operands[2])


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("unit", [1.0, 128.0])
def test_the_gradient_at_vast_scores_goes_to_the_best_keys(dtype, queries, unit):
    """Every other query is zero, so that vast scores and plain ones share a tile."""
    (q, k, v), weights = vast_problem(queries, unit)
    q[:, :, 1::2], weights[:, :, 1::2] = 0, 1 / KEYS
    cotangent = np.zeros(q.shape)
    cotangent[..., 0] = np.random.default_rng(1).integers(-2, 3, q.shape[:-1]) / 512
    slopes = cotangent @ v.mT
    slopes = SCALE * weights * (slopes - (weights * slopes).sum(-1, keepdims=True))

    *operands, seed = (mx.array(x).astype(dtype) for x in (q, k, v, cotangent))
    _, gradients = mx.vjp(attend, operands, [seed])
    for got, (left, right) in zip(gradients, [(slopes, k), (slopes.mT, q), (weights.mT, cotangent)], strict=True):
        # The result, the left factor and the gradient are each rounded to the dtype.
        allowed = 3 * mx.finfo(dtype).eps * (abs(left) @ abs(right)).max()
        np.testing.assert_allclose(to_numpy(mx, got), left @ right, rtol=0, atol=allowed)
