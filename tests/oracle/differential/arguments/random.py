"""`random`. A draw without a key uses the thread's state, which is seeded first."""

from draws import INTEGERS

from .common import MOSTLY_FLOATS, MOSTLY_INTEGERS


def seed(d):
    return d.getrandbits(d.choice((8, 64)))


def key(d):
    d.lib.random.seed(seed(d))
    return d.choice((None, d.lib.random.key(seed(d))))


def parameter(d, shape, *numbers, dtypes=("float16", "float32", "int32")):
    """One of `numbers`, or an array near it that broadcasts to `shape`."""
    number = d.one_of(*numbers)
    return number if number is None or d.random() < 0.7 else abs(d.array(d.shape_beside(shape), dtypes)) // 2 + number


def float_dtype(d):
    return d.choice((None, d.dtype(MOSTLY_FLOATS), d.dtype(MOSTLY_FLOATS)))


def uniform(d):
    shape = d.shape()
    return parameter(d, shape, 0, -1.5), parameter(d, shape, 1, 7), shape, float_dtype(d), key(d)


def normal(d):
    shape = d.shape()
    return shape, float_dtype(d), parameter(d, shape, None, 0.5), parameter(d, shape, None, 2.0), key(d)


def randint(d):
    shape = d.shape()
    low, high = (parameter(d, shape, *ends, dtypes=INTEGERS[6:]) for ends in [(0, 3, -5), (1, 3, 100, 100, 2**30)])
    return low, high, shape, d.choice((None, d.dtype(MOSTLY_INTEGERS))), key(d)


def bernoulli(d):
    shape = d.shape()
    p = d.choice((0.0, 0.3, 1.0, d.array(d.shape_beside(shape), MOSTLY_FLOATS)))
    return p, d.choice((None, shape)), key(d)


def categorical(d):
    logits = d.array(d.shape(ranks=(0, 1, 1, 2, 2, 3, 3)), ["float32"] * 9 + ["int32"])
    size = d.one_of((None, None), (None, 1), (None, 4), ((3, *logits.shape[:-1]), None), ((2,), 2))
    return logits, d.choice((-1, d.axis(logits.ndim))), *size, key(d)


def permutation(d):
    a = d.array()
    return d.choice((a, a, d.one_of(0, 1, 5, 300))), d.axis(a.ndim), key(d)


def truncated_normal(d):
    return d.one_of(-1, 0.5), d.one_of(1.5, d.lib.array([1.0])), d.choice((None, d.shape())), float_dtype(d), key(d)


def multivariate_normal(d):
    size, batch = d.one_of(1, 2, 3), d.shape(ranks=(0, 0, 1), lengths=(1, 2))
    root = d.array((*batch, size, size), ["float32"]) / 4
    mean = d.array((*d.shape_beside(batch), d.choice([size] * 9 + [4])), ["float32"])
    return mean, root @ root.mT + d.lib.eye(size), d.shape(ranks=(0, 1, 2)), d.choice((None, float_dtype(d))), key(d)


TABLE = {
    "random.key random.seed": lambda d: [seed(d)],
    "random.split": lambda d: (d.lib.random.key(seed(d)), d.one_of(0, 1, 2, 5)),
    "random.uniform": uniform,
    "random.normal": normal,
    "random.randint": randint,
    "random.bernoulli": bernoulli,
    "random.categorical": categorical,
    "random.permutation": permutation,
    "random.truncated_normal": truncated_normal,
    "random.multivariate_normal": multivariate_normal,
    "random.laplace": lambda d: (d.shape(), float_dtype(d), d.one_of(0.0, 1.0), d.one_of(0.5, 2), key(d)),
    "random.gumbel": lambda d: (d.shape(), float_dtype(d), key(d)),
}

SUMMARIES = {"seed": lambda mx, result, named: [result, mx.random.uniform(), mx.random.state[0]]}
