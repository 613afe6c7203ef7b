"""Matrix products."""

import math

from .common import MOSTLY_FLOATS, anything, flag, places

MOSTLY_SINGLE = ["float32"] * 30 + MOSTLY_FLOATS  # MLX's sparse products have no other dtype on the CPU


def factors(d):
    (m, k, n), batch = d.shape(ranks=[3]), d.shape(ranks=(0, 0, 1, 2), lengths=(0, 1, 2, 2, 3, 3))
    left = d.choice([(*batch, m, k)] * 3 + [(m, k), (k,), d.shape()])
    right = d.choice([(*d.shape_beside(batch), k, n)] * 3 + [(k, n), (k,), (n,)])
    return d.array(left, MOSTLY_FLOATS), d.array(right)


def addmm(d):
    a, b = factors(d)
    c = anything(d, d.shape_beside(a.shape[:-1] + b.shape[1:][-1:]))
    return c, a, b, d.one_of(1.0, -0.5, 2), d.one_of(1.0, 0.0, 2.0)


def block_masked_mm(d):
    m, k, n = d.shape(ranks=[3], lengths=(0, 1, 5, 5, 33, 33, 70, 70))
    batch, block = d.shape(ranks=(0, 1), lengths=(2,)), d.one_of(32, 32, 32, 64, 64, 16)
    a, b = d.array((*batch, m, k), MOSTLY_SINGLE), d.array((k, n), MOSTLY_SINGLE)
    masks = [(*batch, -(-rows // block), -(-columns // block)) for rows, columns in [(m, n), (m, k), (k, n)]]
    masks = [d.choice((None, d.array(d.shape_beside(shape), ["bool_", "float32", "int8"]))) for shape in masks]
    return a, b, block, *masks


def routes(d, *batches):
    """For operands with these batch shapes, an index array or None each."""
    shape = d.choice((d.shape(ranks=(0, 1, 2)), *batches))
    return [places(d, d.shape_beside(shape), math.prod(b), False) if d.random() < 0.7 else None for b in batches]


def gather_mm(d):
    m, k, n = d.shape(ranks=[3])
    left, right = (d.shape(ranks=(0, 1, 1, 2), lengths=(1, 2, 3)) for _ in range(2))
    a, b = d.array((*left, m, k), MOSTLY_SINGLE), d.array((*right, k, n), MOSTLY_SINGLE)
    if len(right) == 1 and flag(d):  # the promise of sorted indices must be true
        rows = d.array((5, 1, k), MOSTLY_SINGLE)
        return rows, b, None, d.lib.array(sorted(d.choices(range(*right), k=5))), {"sorted_indices": True}
    return a, b, *routes(d, left, right), {"sorted_indices": False}


def segmented_mm(d):
    m, k, n = d.shape(ranks=[3])
    segments = places(d, (*d.shape(ranks=(0, 1, 2)), d.choice([2] * 15 + [3])), k + 1, False)
    return d.array((m, k), MOSTLY_SINGLE), d.array((k, n), MOSTLY_SINGLE), segments


def inner(d):
    a = d.array(dtypes=MOSTLY_FLOATS)
    return a, d.array(d.shape(ranks=(0, 1, 2)) + a.shape[-1:] * (d.random() < 0.9))


def tensordot(d):
    a = d.array(dtypes=MOSTLY_FLOATS)
    count, rest = d.randint(0, a.ndim), d.shape(ranks=(0, 1))
    if flag(d):
        return a, d.array(a.shape[a.ndim - count :] + rest), d.choice([count] * 9 + [-1, 4])
    axes = d.sample(range(-a.ndim, 0), count)
    return a, d.array(rest + tuple(a.shape[axis] for axis in axes)), [axes, list(range(-count, 0))]


def einsum(d):
    lengths = dict(zip("ijkl", d.shape([4], (0, 1, 2, 2, 2, 3, 3, 3, 3))))
    terms = ["".join(d.choices("ijkl", k=d.randint(0, 3))) for _ in range(d.randint(1, 3))]
    dots, batch = d.one_of(("", ()), ("", ()), ("...", (2,)))
    dtypes = [d.one_of(*MOSTLY_SINGLE)]
    operands = [d.array(batch + tuple(d.choice([lengths[c]] * 30 + [1, 4]) for c in term), dtypes) for term in terms]
    letters = sorted(set("".join(terms)))
    output = "->" + dots + "".join(d.sample(letters, d.randint(0, len(letters))))
    return ",".join(dots + term for term in terms) + d.choice([output] * 6 + ["", "", "->z"]), *operands


# The order of contraction is each library's own.
SUMMARIES = {"einsum_path": lambda mx, result, named: [type(part).__name__ for part in result]}

TABLE = {
    "matmul": factors,
    "addmm": addmm,
    "outer": lambda d: (anything(d), anything(d)),
    "kron": lambda d: [anything(d, d.shape(lengths=(0, 1, 2, 2, 3, 3))) for _ in range(2)],
    "inner": inner,
    "vecdot": lambda d: (a := d.array(), d.array(d.choice((a.shape, d.shape_beside(a.shape)))), d.axis(a.ndim)),
    "tensordot": tensordot,
    "einsum einsum_path": einsum,
    "hadamard_transform": lambda d: (
        d.array((*d.shape(ranks=(0, 1)), d.one_of(0, 1, 2, 3, 12, 16, 20, 56)), MOSTLY_FLOATS),
        d.one_of(None, 1.0, 0.5),
    ),
    "block_masked_mm": block_masked_mm,
    "gather_mm": gather_mm,
    "segmented_mm": segmented_mm,
}
