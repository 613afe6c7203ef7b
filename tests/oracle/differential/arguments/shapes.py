"""Ops that make arrays or rearrange them, and questions about dtypes."""

from draws import DTYPES

from .common import anything, axis_or_none, flag, operand, with_array

CATEGORIES = ["generic", "number", "inexact", "floating", "complexfloating", "integer", "signedinteger"]
CATEGORIES += ["unsignedinteger"]
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating", "numeric", "x"]


def shape(d):
    return d.choice([d.shape(), d.shape(), list(d.shape()), d.one_of(0, 3, 3, -1, (2, -1))])


def dtype_or_none(d):
    return d.choice((None, d.dtype(), d.dtype()))


def kind(d):
    return d.choice((d.dtype(), d.dtype(CATEGORIES)))


def new_shape(d, a):
    return d.one_of((-1,), a.shape[::-1], (2, -1), [1, a.size, 1], (-1, -1), (7,), a.size)


def order(d, a):
    axes = [axis - d.choice((0, a.ndim)) for axis in d.sample(range(a.ndim), a.ndim)]
    return d.one_of(axes, tuple(axes), axes, None, (0, 0), (1, 0))


def several(d):
    first = anything(d)
    arrays = [first] + [anything(d, first.shape if d.random() < 0.9 else None) for _ in range(d.randint(0, 2))]
    return d.choice((list, tuple))(arrays), d.choice((None, d.axis(first.ndim), d.axis(first.ndim + 1), 0))


def broadcasting(d):
    common = d.shape()
    return [d.shape_beside(common) for _ in range(d.randint(0, 3))]


def padding(d, a):
    pairs = [(d.randint(0, 4), d.randint(0, 2)) for _ in range(a.ndim)]
    widths = d.one_of(1, (2,), (0, 2), [(1, 0)], pairs, pairs, -1)
    return widths, d.one_of("constant", "constant", "edge", "reflect", "symmetric", "other"), operand(d, ())


def two_axes(d, a):
    return d.axis(a.ndim), d.axis(a.ndim)


def as_strided(d):
    """Within the array, as MLX does not check."""
    a = anything(d, d.one_of((64,), (4, 4, 5)))
    size = d.shape(lengths=(0, 1, 2, 3, 3))
    return a, size, d.choice((None, [d.randint(0, 5) for _ in size], [-1] * len(size))), d.one_of(6, 9)


def foreign(d):
    values = d.values(d.shape(), d.choice([name for name in DTYPES if name != "bfloat16"]), False)
    return d.choice((values, values.T, values.tolist(), anything(d)))


TABLE = {
    "zeros ones": lambda d: (shape(d), dtype_or_none(d)),
    "full": lambda d: (size := d.shape(), operand(d, d.shape_beside(size)), dtype_or_none(d)),
    "zeros_like ones_like": lambda d: (anything(d), dtype_or_none(d)),
    "full_like": with_array(lambda d, a: (operand(d, d.shape_beside(a.shape)), dtype_or_none(d))),
    "arange": lambda d: (
        d.one_of(0, 2, 7, 1.5),
        d.one_of(None, 0, 9, 4.25),
        d.one_of(None, 2, -1, 0.5, 0),
        dtype_or_none(d),
    ),
    "linspace": lambda d: (d.one_of(0, 1.5), d.one_of(0, 8), d.one_of(-1, 0, 1, 2, 9), flag(d), dtype_or_none(d)),
    "eye tri": lambda d: (d.one_of(0, 1, 4), d.one_of(None, 0, 3), d.one_of(-9, -1, 0, 2), dtype_or_none(d)),
    "identity": lambda d: (d.one_of(-1, 0, 1, 3), dtype_or_none(d)),
    "reshape": with_array(lambda d, a: [new_shape(d, a)]),
    "flatten swapaxes moveaxis": with_array(two_axes),
    "unflatten": with_array(lambda d, a: (d.axis(a.ndim), d.one_of((1, -1), (2, -1), [3, 1], (-1,), ()))),
    "expand_dims": with_array(lambda d, a: [d.one_of(d.axis(a.ndim + 1), (0, -1), (1, 1), ())]),
    "squeeze flip": with_array(lambda d, a: [d.axes(a.ndim)]),
    "broadcast_to": with_array(lambda d, a: [d.one_of((2, *a.shape), [n + (n == 1) for n in a.shape], d.shape())]),
    "broadcast_arrays": lambda d: [anything(d, shape) for shape in broadcasting(d)],
    "broadcast_shapes": broadcasting,
    "contiguous": lambda d: (operand(d), flag(d)),
    "transpose": with_array(lambda d, a: [order(d, a)]),
    "matrix_transpose": lambda d: [anything(d)],
    "roll": with_array(lambda d, a: (d.one_of(1, -7, (1, 2)), d.axes(a.ndim))),
    "concatenate stack": several,
    "unstack": with_array(lambda d, a: [{"axis": d.axis(a.ndim)}]),
    "split": with_array(lambda d, a: (d.one_of(0, 1, 2, 3, (), (1,), [1, 3], (-1,), (2, 1), (9,)), d.axis(a.ndim))),
    "repeat": with_array(lambda d, a: (d.one_of(0, 1, 3, 2, -1), axis_or_none(d, a))),
    "tile": with_array(lambda d, a: [d.one_of(2, 0, (1, 3), [2, 1, 1, 2], (), -1)]),
    "pad": with_array(padding),
    "tril triu diag": with_array(lambda d, a: [d.one_of(-2, 0, 1, 9)]),
    "diagonal": with_array(lambda d, a: (d.one_of(-1, 0, 2), *two_axes(d, a))),
    "depends": with_array(lambda d, a: [d.choice((anything(d), [anything(d), a], []))]),
    "bartlett blackman hamming hanning": lambda d: [d.one_of(-1, 0, 1, 2, 5, 16)],
    "as_strided": as_strided,
    "atleast_1d atleast_2d atleast_3d": lambda d: [anything(d) for _ in range(d.choice((0, 1, 1, 2)))],
    "meshgrid": lambda d: (
        *(anything(d, d.shape(ranks=(0, 1, 1, 1, 2), lengths=(0, 1, 2, 3, 3))) for _ in range(d.randint(0, 3))),
        {"sparse": flag(d), "indexing": d.one_of("xy", "xy", "ij", "ij", "ji")},
    ),
    "asarray": lambda d: (foreign(d), dtype_or_none(d), {"copy": d.one_of(None, True, False)}),
    "from_dlpack": lambda d: (foreign(d), {"copy": d.one_of(None, True, False)}),
    "can_cast": lambda d: (d.choice((d.dtype(), anything(d))), d.dtype()),
    "isdtype": lambda d: (d.dtype(), d.choice((d.dtype(), d.choice(KINDS), (d.choice(KINDS), d.dtype())))),
    "issubdtype": lambda d: (kind(d), kind(d)),
    "result_type": lambda d: [d.choice((d.dtype(), anything(d))) for _ in range(d.randint(0, 3))],
}
