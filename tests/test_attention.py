"""Attention where MLX is no oracle."""

import numpy as np
import pytest
import wootz.core as mx


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
@pytest.mark.parametrize("queries", [1, 2048])
def test_vast_scores_pick_the_best_key(dtype, queries):
    """The scores are about 10¹⁰, and those of two keys differ by 10⁷ or more."""
    random = np.random.default_rng(0)
    q = random.integers(100, 256, (1, 16, queries, 1)) * 128.0 * np.ones(64)
    ranks = random.permuted(np.tile(np.arange(200), (1, 16, 1)), axis=-1)
    k, v = (ranks[..., None] + 1) * 128.0 * np.ones(64), random.integers(-8, 8, (1, 16, 200, 64))
    got = mx.fast.scaled_dot_product_attention(*(mx.array(x).astype(dtype) for x in (q, k, v)), scale=0.3)
    best = np.take_along_axis(v, ranks.argmax(-1)[..., None, None], 2)
    np.testing.assert_array_equal(np.array(got.astype(mx.float32)), np.broadcast_to(best, got.shape))
