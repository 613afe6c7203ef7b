"""The same keys give MLX's numbers: bit for bit, or within a few ulps where a logarithm comes in."""

import pytest

FLOATS = ["float16", "bfloat16", "float32"]


def key(mx, d):
    """A key, or None once the thread's state is seeded."""
    seed = d.getrandbits(d.choice((8, 64)))
    mx.random.seed(seed)
    return d.choice((None, mx.random.key(seed)))


def logits(d):
    return d.array(d.shape(ranks=(1, 2, 3), lengths=(1, 2, 5)), ["float32"])


EXACT = {
    "split": lambda mx, d: mx.random.split(mx.random.key(d.getrandbits(64)), d.one_of(0, 1, 2, 5)),
    "state": lambda mx, d: [mx.random.uniform(key=key(mx, d)), mx.random.uniform(), mx.random.state[0]],
    "uniform": lambda mx, d: mx.random.uniform(
        d.one_of(0, -1.5), d.one_of(1, 7), d.shape(), d.dtype(FLOATS), key(mx, d)
    ),
    "uniform_between_arrays": lambda mx, d: mx.random.uniform(
        d.array((3,), FLOATS), d.array((2, 1), FLOATS), d.one_of((2, 3), (4, 2, 3), (3,)), key=key(mx, d)
    ),
    "randint": lambda mx, d: mx.random.randint(
        d.one_of(0, 3), d.one_of(1, 3, 100), d.shape(), d.dtype(["int8", "uint32", "int64", "float32"]), key(mx, d)
    ),
    "negative_randint": lambda mx, d: mx.random.randint(-(2**20), d.one_of(-5, 2**20), d.shape(), key=key(mx, d)),
    "bernoulli": lambda mx, d: mx.random.bernoulli(d.one_of(0.0, 0.3, 1.0), d.choice((None, d.shape())), key(mx, d)),
    "permutation": lambda mx, d: mx.random.permutation(d.one_of(0, 1, 5, 300), key=key(mx, d)),
    "shuffle": lambda mx, d: mx.random.permutation(x := logits(d), d.randrange(-x.ndim, x.ndim), key(mx, d)),
    "categorical": lambda mx, d: mx.random.categorical(x := logits(d), d.axis(x.ndim), key=key(mx, d)),
    "categorical_samples": lambda mx, d: mx.random.categorical(
        x := logits(d), d.axis(x.ndim), num_samples=d.one_of(1, 4), key=key(mx, d)
    ),
    "categorical_shape": lambda mx, d: mx.random.categorical(x := logits(d), shape=(3, *x.shape[:-1]), key=key(mx, d)),
}

ROUNDED = {
    "normal": lambda mx, d: mx.random.normal(
        d.shape(), d.dtype(FLOATS), d.one_of(None, 0.5), d.one_of(None, 2.0), key(mx, d)
    ),
    "truncated_normal": lambda mx, d: mx.random.truncated_normal(
        d.one_of(-1, 0.5), 1.5, d.choice((None, d.shape())), d.dtype(FLOATS), key(mx, d)
    ),
    "laplace": lambda mx, d: mx.random.laplace(d.shape(), d.dtype(FLOATS), d.one_of(0.0, 1.0), 0.5, key(mx, d)),
    "gumbel": lambda mx, d: mx.random.gumbel(d.shape(), d.dtype(FLOATS), key(mx, d)),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_draw(agree, name):
    agree(EXACT[name])


@pytest.mark.parametrize("name", ROUNDED)
def test_rounded_draw(agree, name):
    agree(ROUNDED[name], ulps=8 if name == "truncated_normal" else 2)  # its bounds go through erf and back
