"""The composed ops, where random arguments seldom reach: equations, special sizes and gradients."""

import mlx.core
import numpy as np
import pytest
import wootz.core as mx
from draws import REALS

EQUATIONS = """
ij,jk ij,kj->ki ij,ij ij,ij->j ij,kl->jk i,j ,ij ij->ji ij-> ji aB ii ii->i iji->ij iii->i iij,jkk->ik j... ...j->j
bij,bjk->bik ibj,kjb->kbi ijk,kjl->li ijk,jl->l ...ij,...jk i...j,j...->...i ...,... ij,jk,kl ij,jk,ki i,i,i->i
bi,ijk,bk->bj ij,jk,kl,lm,mn ij,ik,il,im->jklm ab,bc,cd,de,ef,fg,ga i,j,ij,k,jk,ik,l->l
"""


def normal(lib, *shape):
    return lib.array(np.random.default_rng(shape).standard_normal(shape))


@pytest.mark.parametrize("equation", EQUATIONS.split())
def test_einsum_and_its_gradients(agree, equation):
    def case(lib, d):
        lengths, unnamed = {letter: d.choice((1, 2, 3, 3, 4)) for letter in equation}, d.shape((0, 1, 2), (2, 3))

        def shape(term):
            before, dots, after = term.partition("...")
            own = {letter: 1 if d.random() < 0.1 else lengths[letter] for letter in term}
            covered = unnamed[d.randint(0, len(unnamed)) :] if dots else ()
            return *map(own.get, before), *covered, *map(own.get, after)

        arrays = [d.array(shape(term), ["float32"]) for term in equation.partition("->")[0].split(",")]
        result = lib.einsum(equation, *arrays)
        cotangent = d.array(result.shape, ["float32"])
        return [result, *lib.vjp(lambda *arrays: lib.einsum(equation, *arrays), arrays, [cotangent])[1]]

    agree(case, ulps=64, count=10)


@pytest.mark.parametrize("equation", ["i", "ijk", "ii", "i1", "i..", "...i...", "ij,", "ij->k", "ij->ii", "ij->i->j"])
def test_bad_equations(same, equation):
    same(lambda lib: lib.mx.einsum(equation, lib.normal(2, 3)), raises=True)


def test_einsum_takes_a_cheap_order():
    shapes = [(20, 3), (3, 40), (40, 2), (2, 30)]
    ours, theirs = (lib.einsum_path("ij,jk,kl,lm", *map(lib.ones, shapes)) for lib in (mx, mlx.core))
    assert ours == theirs
    # From the left, this would make a matrix of 4 TB.
    column = mx.ones((10**6, 1))
    for count in (1, 3):
        terms = ["ai", "bi"] + ["bj", "cj", "ck", "dk"][: 2 * count - 2] + ["bcd"[count - 1] + "z"]
        assert mx.einsum(",".join(terms) + "->a", *[column] * len(terms))[0].item() == pytest.approx(1e6**count)
    with pytest.raises(ValueError, match="at most 128"):
        mx.einsum("," * 128, *[mx.array(1.0)] * 129)


@pytest.mark.parametrize("length", [1, 2, 64, 128, 8192, 12, 20, 28, 24, 20 * 16, 28 * 256])
def test_hadamard_transform(same, length):
    same(f"mx.hadamard_transform(normal(30, {length}))")
    # The matrix is orthogonal, so its gradient undoes it. MLX's does only where it is also symmetric.
    x = normal(mx, 3, length)
    np.testing.assert_allclose(mx.vjp(mx.hadamard_transform, [x], [mx.hadamard_transform(x)])[1][0], x, atol=1e-5)
    if length <= 128:
        same(f"mx.hadamard_transform(mx.eye({length}, dtype=mx.float16), 2)", tolerance=0)


@pytest.mark.parametrize("length", [3, 6, 14, 36, 100])
def test_other_lengths_have_no_hadamard_transform(length):
    with pytest.raises(ValueError, match="power of two"):
        mx.hadamard_transform(mx.ones(length))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_in_long_sequences(agree, side):
    def case(lib, d):
        sequence = lib.sort(d.array([d.randint(0, 140)], REALS, special=True))
        return lib.searchsorted(sequence, d.array(dtypes=d.dtypes, special=True), side)

    agree(case, count=80)


def test_unique(agree):
    def case(lib, d):
        return lib.unique(d.array(special=True), d.randint(0, 30), True, True, True, d.one_of(None, 1))

    agree(case, count=80)


@pytest.mark.parametrize(
    "function",
    [
        "mx.as_strided(x * x, (3, 4, 2), (2, 3, 0), 1)",
        "mx.as_strided(x.T, (5, 2), (1, 7))",
        "mx.median(x, 0)",
        "mx.median(x, (1, 0), True)",
        "mx.diff(x, 2, 0)",
        "mx.trace(x, 1)",
        "mx.kron(x, x[0])",
        "mx.inner(x, x[0])",
        "mx.vecdot(x, x, 0)",
        "mx.tensordot(x, x[None], [[1, 0], [2, 1]])",
        "mx.stack(mx.meshgrid(x[0], x[:, 0]))",
        "mx.stack(mx.minmax(x, 1))",
        "mx.unique(x, 6)",
    ],
)
def test_gradients(same, function):
    same(lambda lib: lib.mx.value_and_grad(eval(f"lambda x: {function}.sin().sum()", vars(lib)))(lib.normal(5, 4)))


@pytest.mark.parametrize("view", [((3,), (3,), 0), ((2,), (-1,), 0), ((), (), 6), ((3, 3), (2**62, -(2**62)), 0)])
def test_a_strided_view_stays_within_its_array(view):
    with pytest.raises(IndexError):
        mx.as_strided(mx.ones(6), *view)


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning"])
def test_windows(same, name):
    same(f"[mx.{name}(count) for count in (-1, 0, 1, 2, 7, 400)]", tolerance=1e-6)


@pytest.mark.parametrize(
    ("batch", "length", "rank", "shape"), [((), 1, 1, ()), ((), 40, 80, (5,)), ((3,), 4, 9, (2, 1)), ((), 12, 3, (9,))]
)
def test_multivariate_normal_gives_mlx_draws(same, batch, length, rank, shape):
    def case(lib):
        factor = normal(lib.mx, *batch, length, rank)
        return lib.mx.random.multivariate_normal(lib.normal(length), factor @ factor.mT, shape)

    # MLX takes the root of its rounding errors where a singular value should be zero.
    same(case, tolerance=1e-5 if rank >= length else 1e-3)


@pytest.mark.parametrize("rank", [0, 2, 6])
def test_multivariate_normal_keeps_a_singular_or_badly_scaled_covariance(rank):
    scales = np.array([1e4, 1, 1e-5, 0, 30, 1e-2])
    factor = np.random.default_rng(0).standard_normal((6, rank)) * scales[:, None]
    covariance, key = factor @ factor.T, mx.random.key(1)
    draws = mx.random.multivariate_normal(mx.zeros(6), mx.array(covariance), (50,), key=key)
    root = np.linalg.lstsq(np.array(mx.random.normal((50, 6), key=key), float), np.array(draws, float))[0]
    assert (abs(root.T @ root - covariance) <= 1e-4 * np.outer(scales, scales)).all()


def test_multivariate_normal_has_a_gradient_for_its_covariance():
    key, variances = mx.random.key(0), np.array([1.0, 1.0, 9.0])
    draw = mx.grad(lambda cov: mx.random.multivariate_normal(mx.zeros(3), cov, key=key).sum())
    noise, roots = np.array(mx.random.normal((3,), key=key)), np.sqrt(variances)
    wanted = np.add.outer(noise, noise) / 2 / np.add.outer(roots, roots)
    np.testing.assert_allclose(draw(mx.array(np.diag(variances))), wanted, atol=1e-5)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("offset", [5, 130_000, 16_777_217])
def test_rope_is_exact_at_late_positions(offset, given):
    divisors = 500_000 ** (np.arange(32) / 32)
    if given:
        divisors = np.append(divisors[:-1], np.inf).astype(np.float32)
    options = {"base": None, "freqs": mx.array(divisors)} if given else {"base": 500_000}
    x = mx.concatenate([mx.ones((1, 2, 32)), mx.zeros((1, 2, 32))], -1)
    for scale in (1.0, 0.3, 1.0):
        angles = (offset + np.arange(2.0))[:, None] * scale / divisors
        turned = mx.fast.rope(x, 64, traditional=False, scale=scale, offset=offset, **options)
        np.testing.assert_allclose(turned[0], np.hstack([np.cos(angles), np.sin(angles)]), rtol=0, atol=5e-7)


def test_rope_has_a_gradient_for_its_frequencies():
    def sine(freqs):
        x = mx.array([[[1.0, 0.0]]])
        return mx.fast.rope(x, 2, traditional=False, base=None, scale=1, offset=3, freqs=freqs)[0, 0, 1]

    assert mx.grad(sine)(mx.array([2.0])).item() == pytest.approx(-0.75 * np.cos(1.5), abs=1e-6)
    assert mx.isnan(sine(mx.zeros(1)))


def test_dtype_questions():
    def answers(lib):
        dtypes = [getattr(lib, name) for name in [*REALS, "complex64"]]
        names = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating"]
        kinds = [*dtypes, *names, "numeric", ("bool", lib.int8), ()]
        return [[lib.can_cast(a, b) for b in dtypes] + [lib.isdtype(a, kind) for kind in kinds] for a in dtypes]

    assert answers(mx) == answers(mlx.core)
