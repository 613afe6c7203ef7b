"""Small results of extreme arguments are right, or refused."""

import itertools

import numpy as np
import pytest
import wootz.core as mx
from draws import Draw, chosen_seeds, to_numpy
from hostile.extremes import INTEGERS, LONGEST
from hostile.trial import REFUSALS

# `x` is a matrix, and `n` an extreme integer. So is `k`, but NumPy, whose diagonals overflow, gets one just outside `x`.
LIKE_NUMPY = """lib.roll(x, n, 1); lib.roll(x, (n, n), (0, 1)); lib.tril(x, k); lib.triu(x, k); lib.diag(x, k)
    lib.trace(x, k); lib.eye(2, 3, k); lib.tri(2, 3, k); lib.diff(x, k); lib.split(x, [n], 1)[0]; x[n:]; x[:n]
    x[:, ::n]; x[n::-1, 1:n:2]; x[n]; lib.take(x, lib.array([n])); x.sum(n); x.reshape(n, -1); lib.expand_dims(x, n)
    lib.repeat(x[:0], n, 0); lib.tile(x[:0], (n, 1)); lib.arange(n, n + 3); lib.arange(0, n + 1, n)"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", [text.strip() for line in LIKE_NUMPY.splitlines() for text in line.split(";")])
def test_an_answer_is_numpy_s(text):
    values, compared = np.arange(12, dtype=np.int32).reshape(3, 4), 0
    for n in [1, *INTEGERS]:
        try:
            got = np.array(eval(text, dict(lib=mx, x=mx.array(values), n=n, k=n)))
            wanted = eval(text, dict(lib=np, x=values, n=n, k=min(max(n, -9), 9)))
        except REFUSALS:
            continue
        assert got.shape == wanted.shape and got.ravel().tolist() == pytest.approx(wanted.ravel().tolist(), 1e-6), n
        compared += 1
    assert compared


def far_axis(d):
    """The settings of an axis whose few windows lie far apart, and for each output and tap the input that it meets."""
    length, taps, outputs = d.randint(1, 4), d.randint(1, 3), d.randint(1, 3)
    far = d.choice([2**15 + 1, 2**16, 2**24 + 1, 2**27, 2**28 - 1, 2**29, LONGEST])
    stride, dilation, spread = (d.choice([1, 1, 2, far, far]) for _ in range(3))
    before = d.randrange(outputs) * stride + d.randrange(taps) * dilation - d.randrange(length) * spread
    after = (outputs - 1) * stride + (taps - 1) * dilation - (length - 1) * spread - before
    meets = np.zeros((outputs, taps, length))
    for output, tap, place in itertools.product(*map(range, meets.shape)):
        meets[output, tap, place] = output * stride + tap * dilation == place * spread + before
    return (stride, before, after, dilation, spread), meets


def is_computed_rightly(seed):
    """False if the convolution is refused."""
    d = Draw(mx, "far", seed)
    settings, (down, across) = zip(*(far_axis(d) for _ in range(2)))
    stride, before, after, dilation, spread = map(list, zip(*settings))
    groups, channels, filters = d.choice([(1, 1, 1), (1, 3, 8), (1, 16, 16), (1, 64, 64), (8, 1, 1), (2, 8, 8)])
    dtype = d.choice([mx.float32, mx.bfloat16])
    shapes = [(2, down.shape[2], across.shape[2], groups, channels), (2, len(down), len(across), groups, filters)]
    shapes.append((groups, filters, down.shape[1], across.shape[1], channels))
    x, dy, w = (d.values(shape, "float32", False) for shape in shapes)

    def convolved(x, w):
        x, w = x.flatten(-2), w.flatten(0, 1)
        return mx.unflatten(mx.conv_general(x, w, stride, (before, after), dilation, spread, groups), -1, (groups, -1))

    print(f"seed {seed}:", settings, shapes, dtype)
    try:
        [y], gradients = mx.vjp(convolved, [mx.array(x, dtype), mx.array(w, dtype)], [mx.array(dy, dtype)])
    except ValueError as error:
        assert "2^31" in str(error)
        return False
    terms = {"npqgf": dy, "nijgc": x, "gfklc": w}
    for got, output in zip([y, *gradients], terms):
        others = {term: values for term, values in terms.items() if term != output}
        wanted = np.einsum(f"pki,qlj,{','.join(others)}->{output}", down, across, *others.values(), optimize=True)
        np.testing.assert_array_equal(to_numpy(mx, got), to_numpy(mx, mx.array(wanted, dtype)), output)
    return True


def test_convolutions_with_vast_strides_and_padding():
    seeds = chosen_seeds(160)
    computed = sum(map(is_computed_rightly, seeds))
    assert len(seeds) < 160 or computed > len(seeds) / 2


@pytest.mark.parametrize("size, stride, padding", [(70, 1, 0), (200, 3, 5), (3, 2, 1), (2, 5, 3), (1, LONGEST, 0)])
def test_pooling_gradients_count_every_window(size, stride, padding):
    x = np.random.default_rng(0).permutation(210 * 3).astype(np.float32).reshape(1, 210, 3, 1)
    of_mean, of_max = np.zeros_like(x), np.zeros_like(x)
    for start, column in itertools.product(range(-padding, 210 + padding - size + 1, stride), range(2)):
        window = np.s_[:, max(start, 0) : max(start + size, 0), column : column + 2]
        of_mean[window] += 1 / (2 * size)
        of_max[window] += x[window] == x[window].max(initial=-1)
    for pool, wanted in (mx.avg_pool, of_mean), (mx.max_pool, of_max):
        gradient = mx.grad(lambda x, pool=pool: pool(x, (size, 2), (stride, 1), (padding, 0)).sum())(mx.array(x))
        np.testing.assert_allclose(np.array(gradient), wanted, rtol=1e-5)


def test_a_changed_einsum_is_refused_or_numpy_s():
    compared = 0
    for seed in chosen_seeds(1500):
        d = Draw(mx, "einsum", seed)
        text = list(d.choice(["ij,jk->ik", "...i,i...", "ii,Zj->", "a...,...b->b...a"]))
        for _ in range(d.randint(1, 2)):
            at = d.randrange(len(text) + 1)
            text[at : at + d.randint(0, 1)] = d.choice(["", "...", "->", "j" * 40, *"ijkZ .,->é\01"])
        operands = [d.values(d.choice([(2, 2), (2, 2), (1, 2), (2,)]), "float32", False) for _ in range(2)]
        try:
            got = np.array(mx.einsum("".join(text), *map(mx.array, operands)))
            wanted = np.einsum("".join(text), *operands)
        except ValueError:
            continue
        np.testing.assert_array_equal(got, wanted, "".join(text), strict=True)
        compared += 1
    assert compared
