"""Values against NumPy in float64, above all where MLX is no authority."""

import numpy as np
import pytest
import wootz.core as mx
from draws import INTEGERS, Draw, seeds

FLOAT32 = 2.0**-23

COMPLEX = "sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"


def pairs(name, count, make):
    """The same random arguments in wootz and in NumPy."""
    for seed in seeds(count):
        yield make(Draw(mx, name, seed)), make(Draw(np, name, seed))


@pytest.mark.parametrize("name", COMPLEX.split())
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_functions_keep_their_digits_and_branch_cuts(name, dtype):
    line = np.array([-2.5, -1.25, -0.5, -1e-3, 0, 1e-3, 0.75, 1.5, 3])
    x = line if dtype == "float64" else np.add.outer(line, 1j * line).astype(dtype)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x.astype(np.promote_types(dtype, "float64")))
    got = getattr(mx, name)(mx.array(x, getattr(mx, dtype)))
    tolerance = 8 * np.finfo(dtype).eps
    np.testing.assert_allclose(np.asarray(got), want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "max", "min"])
def test_long_reductions_keep_their_digits(name):
    x = np.random.default_rng(0).normal(3, 1, (301, 1003)).astype(np.float32)
    for axis in None, 0, 1:
        want = getattr(np, name)(x.astype(np.float64), axis)
        np.testing.assert_allclose(np.asarray(getattr(mx, name)(mx.array(x), axis)), want, rtol=16 * FLOAT32)


def test_half_types_add_in_float32():
    assert mx.ones(70_000, mx.float16).mean().item() == 1
    assert mx.ones(1000, mx.bfloat16).cumsum()[-1].item() == 1000
    assert mx.zeros(1, mx.bfloat16).at[mx.zeros(1000, mx.int32)].add(1).item() == 1000


def test_normalisations_in_float64():
    x, weight, bias = np.random.default_rng(0).normal(size=(3, 5, 37))
    weight, bias, centred = weight[0], bias[0], x - x.mean(-1, keepdims=True)
    X, W, B = (mx.array(value, mx.float64) for value in (x, weight, bias))
    for got, want in [
        (mx.fast.rms_norm(X, W, 0.1), x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * weight),
        (mx.fast.layer_norm(X, W, B, 0.1), centred / np.sqrt(x.var(-1, keepdims=True) + 0.1) * weight + bias),
        (mx.softmax(X, 0), np.exp(x) / np.exp(x).sum(0)),
        (mx.erf(mx.erfinv(mx.tanh(X))), np.tanh(x)),
    ]:
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-13, atol=1e-14)


def test_unsigned_differences_do_not_wrap_inside_an_op():
    a, b = mx.array([1, 5], mx.uint8), mx.array([2, 9], mx.uint8)
    assert mx.isclose(a, b, atol=1).tolist() == [True, False]
    assert mx.logsumexp(a).item() == pytest.approx(np.logaddexp(1, 5))


def test_what_is_left_to_hardware_elsewhere_is_defined():
    assert [part.tolist() for part in mx.divmod(mx.array([7, -7, 7]), mx.array([2, 2, 0]))] == [[3, -4, 0], [1, 1, 7]]
    assert mx.array([-1.5, 300.0, mx.nan]).astype(mx.uint8).tolist() == [0, 255, 0]


def test_integer_products_are_exact():
    def factors(d):
        m, k, n = d.shape(ranks=[3])
        return d.array((2, m, k), INTEGERS), d.array((k, n), d.dtypes)

    for (a, b), (x, y) in pairs("matmul", 50, factors):
        np.testing.assert_array_equal(np.asarray(a @ b), x @ y, strict=True)


def test_many_samples_of_many_classes_invert_the_distribution_by_search():
    possible, key = np.random.default_rng(0).random(4000) < 0.5, mx.random.key(0)
    samples = mx.random.categorical(mx.where(mx.array(possible), 0, -mx.inf), num_samples=5000, key=key)
    assert "5000, 4000" not in mx.explain(samples)
    targets = np.asarray(mx.random.uniform(0, float(possible.sum()), (5000,), key=key))
    np.testing.assert_array_equal(np.asarray(samples), np.flatnonzero(possible)[targets.astype(int)])


@pytest.mark.parametrize(
    "f, slope",
    [
        (mx.arcsinh, lambda x: (x * x + 1) ** -0.5),
        (mx.arccosh, lambda x: (x * x - 1) ** -0.5),
        (mx.arctan, lambda x: 1 / (1 + x * x)),
        (lambda x: mx.arctan2(x, 400), lambda x: 400 / (x * x + 400**2)),
        (lambda x: mx.arctan2(400, x), lambda x: -400 / (x * x + 400**2)),
    ],
)
def test_derivatives_whose_squares_overflow_float16(f, slope):
    got = mx.grad(f)(mx.array(300, mx.float16))
    assert got.dtype == mx.float16 and got.item() == pytest.approx(slope(300), rel=2**-10, abs=2**-24)


def test_evenly_spaced_integers_miss_none():
    for count in 23, 47, 1000:
        assert mx.linspace(0, count - 1, count, dtype=mx.int32).tolist() == list(range(count))
