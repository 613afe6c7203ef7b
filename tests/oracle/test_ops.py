"""Every op gives MLX's values, dtypes and exception types.

Where a draw is narrowed, a comment says what MLX does with the rest. `test_numpy.py` covers that.
"""

import operator

import pytest
from draws import DTYPES, FLOATS, INTEGERS, REALS

EXACT_UNARY = """bitwise_invert ceil conj floor imag isfinite isinf isnan isneginf isposinf logical_not negative
    positive real round square stop_gradient trunc contiguous nan_to_num"""
ROUNDED_UNARY = """abs arccos arccosh arcsin arcsinh arctan arctanh cos cosh degrees erf erfinv exp expm1 log log10
    log1p log2 radians reciprocal rsqrt sigmoid sign sin sinh sqrt tan tanh"""
BINARY = """add subtract multiply divide floor_divide remainder divmod power arctan2 logaddexp maximum minimum
    logical_and logical_or logical_xor equal not_equal less less_equal greater greater_equal array_equal"""
OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge iadd isub imul itruediv ifloordiv imod ipow"
ROUNDED_BINARY = "divide power arctan2 logaddexp truediv pow itruediv ipow"
BITWISE = """bitwise_and bitwise_or bitwise_xor left_shift right_shift and_ or_ xor lshift rshift iand ior ixor ilshift
    irshift"""

BUT_FLOAT64 = [name for name in DTYPES if name != "float64"]
SIGNED = [name for name in DTYPES if name[0] != "u" and name != "bool_"]
NARROWED = {
    "erfinv": BUT_FLOAT64,  # it computes float64 in float32
    "floor_divide": REALS,  # it does not round a complex quotient
    "floordiv": REALS,
    "ifloordiv": REALS,
    "divmod": FLOATS,  # an integer divisor of zero kills the process
    "logsumexp": SIGNED,  # unsigned differences wrap
}


@pytest.mark.parametrize("name", EXACT_UNARY.split() + ROUNDED_UNARY.split())
def test_unary(agree, name):
    def case(mx, d):
        special = name != "sign"  # MLX's sign of NaN is 0
        return getattr(mx, name)(d.array(dtypes=NARROWED.get(name, DTYPES), special=special))

    agree(case, ulps=4 * (name in ROUNDED_UNARY.split()))


def two_operands(d, dtypes):
    """Infinities and NaN meet only real numbers."""
    special = d.random() < 0.5
    dtypes = [name for name in dtypes if not special or name in REALS]
    a = d.array(dtypes=dtypes, special=special)
    return a, d.scalar(dtypes) if d.random() < 0.3 else d.array(d.shape_beside(a.shape), dtypes, special)


@pytest.mark.parametrize(
    "name, is_operator", [(name, False) for name in BINARY.split()] + [(name, True) for name in OPERATORS.split()]
)
def test_binary(agree, name, is_operator):
    def case(mx, d):
        operands = two_operands(d, NARROWED.get(name, DTYPES))
        return getattr(operator if is_operator else mx, name)(*d.sample(operands, 2))

    agree(case, ulps=8 * (name in ROUNDED_BINARY.split()), count=400)


@pytest.mark.parametrize("name", BITWISE.split())
def test_bitwise(agree, name):
    def case(mx, d):
        a, b = two_operands(d, d.choice([["bool_", *INTEGERS[:4]], INTEGERS[:3] + INTEGERS[4:]]))
        if "shift" in name:  # MLX leaves a negative count to the hardware
            b = abs(b)
        return (getattr(operator, name, None) or getattr(mx, name))(a, b)

    agree(case)


@pytest.mark.parametrize("name", ["all", "any", "max", "min", "sum", "prod", "mean", "var", "std", "logsumexp"])
def test_reduction(agree, name):
    def case(mx, d):
        shape = d.shape(ranks=(1, 2, 3), lengths=(0, 1, 2, 3, 3, 5))  # small, as MLX's sums lose digits
        a = d.array(shape, NARROWED.get(name, DTYPES), special=d.random() < 0.3)
        return getattr(a, name)(d.axes(a.ndim), keepdims=d.one_of(False, True))

    agree(case, ulps=0 if name in ("all", "any", "max", "min") else 8, count=300)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"])
def test_scan(agree, name):
    def case(mx, d):
        a = d.array(d.shape(lengths=(0, 1, 2, 2, 3)), special=d.random() < 0.3)  # short, as MLX rounds each total
        options = dict(reverse=d.one_of(False, True), inclusive=d.one_of(False, True))
        return getattr(mx, name)(a, d.one_of(None, d.axis(a.ndim)), **options)

    agree(case, ulps=8, count=300)


def widths(d, rank):
    return d.one_of(1, (2,), (0, 2), [(1, 0)], [(d.randint(0, 2), d.randint(0, 2)) for _ in range(rank)], -rank)


def indices(d, shape, length):
    places = [d.randrange(-length, length) for _ in range(8)]
    return d.lib.array(places)[d.lib.abs(d.array(shape, ["int32"])) % len(places)]


def filled(d, dtypes=DTYPES):
    """An array with axes, none of them empty."""
    return d.array(d.shape(ranks=(1, 2, 3), lengths=(1, 2, 3, 17)), dtypes)


def taken_along(mx, d):
    a = filled(d)
    axis = d.randrange(a.ndim)
    shape = [d.choice((2, 3)) if other == axis else d.choice((1, n)) for other, n in enumerate(a.shape)]
    return mx.take_along_axis(a, indices(d, shape, a.shape[axis]), axis)


def taken(mx, d):
    a = filled(d)
    axis = d.one_of(None, d.randrange(-a.ndim, a.ndim))
    return mx.take(a, indices(d, d.shape(ranks=(0, 1, 2)), a.size if axis is None else a.shape[axis]), axis)


def assigned(mx, d):
    a = filled(d)
    key = d.subscript(a.shape, arrays := d.one_of(False, True))
    key = tuple(entry for entry in key if entry is not None or not arrays)  # MLX misplaces new axes among arrays
    a[key] = d.scalar() if d.random() < 0.3 else d.array(d.shape_beside(a[key].shape), d.dtypes[:1])
    return a


def updated(mx, d):
    a = filled(d, DTYPES[1:])
    key = tuple(entry for entry in d.subscript(a.shape) if entry is not None)  # MLX misplaces new axes here
    return getattr(a.at[key], d.one_of("add", "subtract", "multiply", "maximum", "minimum"))(
        d.array(a[key].shape, d.dtypes[:1])
    )


def cast(mx, d, a):
    dtype = d.dtype()  # in MLX, a negative float that becomes unsigned is left to the hardware
    return (a if mx.issubdtype(a.dtype, mx.integer) else mx.abs(d.array())).astype(dtype)


def close(function, d, **options):
    a = d.array(dtypes=SIGNED)  # in MLX, unsigned differences wrap
    return function(a, d.array(a.shape, SIGNED, special=True), **options)


OF_ONE_ARRAY = {
    "argmax": lambda mx, d, a: mx.argmax(a, d.one_of(None, d.axis(a.ndim)), d.one_of(False, True)),
    "argmin": lambda mx, d, a: mx.argmin(a, d.one_of(None, d.axis(a.ndim)), d.one_of(False, True)),
    "astype": cast,
    "view": lambda mx, d, a: a.view(d.dtype(INTEGERS)),
    "reshape": lambda mx, d, a: a.reshape(d.one_of((-1,), a.shape[::-1], (2, -1), (1, a.size, 1), (-1, -1), (7,))),
    "flatten": lambda mx, d, a: a.flatten(d.axis(a.ndim), d.axis(a.ndim)),
    "unflatten": lambda mx, d, a: mx.unflatten(a, d.axis(a.ndim), d.one_of((1, -1), (2, -1), (3, 1))),
    "expand_dims": lambda mx, d, a: mx.expand_dims(a, d.one_of(d.axis(a.ndim + 1), (0, -1), (1, 1))),
    "squeeze": lambda mx, d, a: a.squeeze(d.axes(a.ndim)),
    "broadcast_to": lambda mx, d, a: mx.broadcast_to(a, d.one_of((2, *a.shape), d.shape())),
    "broadcast_arrays": lambda mx, d, a: mx.broadcast_arrays(a, d.array(d.shape_beside(a.shape))),
    "transpose": lambda mx, d, a: mx.transpose(a, d.one_of(None, d.sample(range(a.ndim), a.ndim), (0, 0), (1, 0))),
    "matrix_transpose": lambda mx, d, a: [mx.matrix_transpose(a), a.mT],
    "swapaxes": lambda mx, d, a: a.swapaxes(d.axis(a.ndim), d.axis(a.ndim)),
    "moveaxis": lambda mx, d, a: a.moveaxis(d.axis(a.ndim), d.axis(a.ndim)),
    "flip": lambda mx, d, a: mx.flip(a, d.axes(a.ndim)),
    "roll": lambda mx, d, a: mx.roll(a, d.one_of(1, -7, (1, 2)), d.axes(a.ndim)),
    "concatenate": lambda mx, d, a: mx.concatenate([a, d.array(a.shape), a], d.one_of(None, d.axis(a.ndim))),
    "stack": lambda mx, d, a: mx.stack([a, d.array(d.choice((a.shape, a.shape, d.shape())))], d.axis(a.ndim + 1)),
    "unstack": lambda mx, d, a: mx.unstack(a, axis=d.axis(a.ndim)),
    "split": lambda mx, d, a: a.split(d.one_of(0, 1, 2, 3, (), (1,), (1, 3), (-1,), (2, 1), (9,)), d.axis(a.ndim)),
    "repeat": lambda mx, d, a: mx.repeat(a, d.one_of(0, 1, 3), d.one_of(None, d.axis(a.ndim))),
    "tile": lambda mx, d, a: mx.tile(a, d.one_of(2, 0, (1, 3), (2, 1, 1, 2), ())),
    "pad": lambda mx, d, a: mx.pad(a, widths(d, a.ndim), constant_values=d.one_of(0, 1, 2.5)),
    "tril": lambda mx, d, a: mx.tril(a, d.one_of(-2, 0, 1, 9)),
    "triu": lambda mx, d, a: mx.triu(a, d.one_of(-2, 0, 1, 9)),
    "diagonal": lambda mx, d, a: a.diagonal(d.one_of(-1, 0, 2), d.axis(a.ndim), d.axis(a.ndim)),
    "diag": lambda mx, d, a: a.diag(d.one_of(-2, 0, 1)),
    "clip": lambda mx, d, a: mx.clip(a, d.one_of(None, 1, -0.5), d.choice((None, 2, d.array(a.shape)))),
    "where": lambda mx, d, a: mx.where(d.array(d.shape_beside(a.shape)), a, d.choice((d.scalar(), d.array(a.shape)))),
    "like": lambda mx, d, a: [mx.zeros_like(a), mx.ones_like(a, d.dtype()), mx.full_like(a, d.one_of(2, 2.5))],
    "outer": lambda mx, d, a: mx.outer(a, d.array()),
    "sort": lambda mx, d, a: [mx.sort(a, axis := d.one_of(None, d.axis(a.ndim))), mx.argsort(a, axis)],
    "topk": lambda mx, d, a: mx.sort(mx.topk(a, d.one_of(-1, 0, 1, 3), axis := d.axis(a.ndim)), axis),
    "getitem": lambda mx, d, a: a[d.subscript(a.shape)],
}


@pytest.mark.parametrize("name", OF_ONE_ARRAY)
def test_exact_op(agree, name):
    agree(lambda mx, d: OF_ONE_ARRAY[name](mx, d, d.array(special=d.random() < 0.3)), count=300)


def factors(d):
    (m, k, n), batch = d.shape(ranks=[3]), d.shape(ranks=(0, 0, 1, 2), lengths=(1, 2, 3))
    shapes = d.choice([(*batch, m, k), (m, k), (k,)]), d.choice([(*d.shape_beside(batch), k, n), (k, n), (k,), (n,)])
    return d.array(shapes[0], [*FLOATS, "complex64"]), d.array(shapes[1])


def added_product(mx, d):
    a, b = factors(d)
    shape = (a @ b).shape
    c = d.array(shape[d.randint(0, len(shape)) :] if b.ndim > 1 else ())  # beside a vector, MLX refuses some
    return mx.addmm(c, a, b, d.one_of(1.0, -0.5), d.one_of(1.0, 0.0, 2.0))


def masked_product(mx, d):
    m, k, n = d.shape(ranks=[3], lengths=(1, 5, 33, 70))
    batch, block = d.shape(ranks=(0, 1), lengths=(2,)), d.one_of(32, 32, 64, 16)
    a, b = d.array((*batch, m, k), ["float32"]), d.array((k, n), ["float32"])  # MLX has no other dtype on the CPU
    masks = [(*batch, -(-rows // block), -(-columns // block)) for rows, columns in [(m, n), (m, k), (k, n)]]
    masks = [d.choice((None, d.array(d.shape_beside(shape), ["bool_", "float32"]))) for shape in masks]
    return mx.block_masked_mm(a, b, block, *masks)


def gathered_product(mx, d):
    (m, k, n), batch = d.shape(ranks=[3], lengths=(1, 2, 5)), d.shape(ranks=(0, 1, 2), lengths=(1, 2, 3))
    a, b = (d.array((*batch, *matrix), ["float32"]) for matrix in [(m, k), (k, n)])
    places = [abs(d.array(d.shape_beside(batch), ["int32"])) % (a.size // (m * k)) for _ in range(2)]
    return mx.gather_mm(a, b, *(d.choice((None, indices, indices)) for indices in places))


def put_along(mx, d):
    a = d.array(d.shape(ranks=(1, 2, 3), lengths=(1, 2, 5)), ["int32", "float32"])
    axis = d.randrange(a.ndim)
    places = d.array([d.choice((n, 1, 2)) for n in a.shape], ["int32"]) % a.shape[axis]
    return mx.put_along_axis(a, places, d.array(d.shape_beside(places.shape), ["int8"]), axis)


def windowed(mx, d):
    a = d.array(d.shape(ranks=(1, 2, 3), lengths=(1, 4, 5)))
    axes, sizes = d.sample(range(a.ndim), d.randint(1, a.ndim)), [d.randint(1, n) for n in a.shape]
    starts = mx.array([d.randint(0, a.shape[axis] - sizes[axis]) for axis in axes])
    return [mx.slice(a, starts, axes, sizes), mx.slice_update(a, d.array(sizes, d.dtypes), starts, axes)]


def normalised(layer, d, vectors):
    x = d.array((*d.shape(ranks=(0, 1, 2), lengths=(1, 3)), 33), FLOATS[:3])  # MLX computes float64 in float32
    return layer(x, *(d.choice((None, d.array(x.shape[-1:], FLOATS[:3]))) for _ in range(vectors)), 1e-3)


OTHERS = {
    "zeros": lambda mx, d: [mx.zeros(d.shape()), mx.ones(d.one_of(0, 3, -1), d.dtype())],
    "full": lambda mx, d: mx.full(
        d.shape(), d.choice((d.scalar(), abs(d.array((), REALS)))), d.choice((None, d.dtype()))
    ),
    "arange": lambda mx, d: mx.arange(
        d.one_of(0, 2, 7, 1.5), d.one_of(None, 0, 9, 4.25), d.one_of(None, 2, -1, 0.5, 0), d.choice((None, d.dtype()))
    ),
    "linspace": lambda mx, d: mx.linspace(
        d.one_of(0, 1.5), d.one_of(0, 8), d.one_of(-1, 0, 1, 2, 9), d.one_of(False, True), d.dtype()
    ),
    "eye": lambda mx, d: mx.eye(d.one_of(0, 1, 4), d.one_of(None, 0, 3), d.one_of(-9, -1, 0, 2), d.dtype()),
    "tri": lambda mx, d: mx.tri(d.one_of(0, 1, 4), d.one_of(None, 0, 3), d.one_of(-9, -1, 0, 2), d.dtype()),
    "identity": lambda mx, d: mx.identity(d.one_of(-1, 0, 3), d.dtype()),
    "round": lambda mx, d: mx.round(d.array(dtypes=BUT_FLOAT64) * 7, d.one_of(-1, 1, 2)),
    "softmax": lambda mx, d: mx.softmax(a := filled(d, FLOATS), d.axes(a.ndim)),
    "other_softmax": lambda mx, d: mx.softmax(d.array((3, 2), SIGNED), -1),
    "isclose": lambda mx, d: close(mx.isclose, d, rtol=0.25, atol=0.5, equal_nan=d.one_of(False, True)),
    "allclose": lambda mx, d: close(mx.allclose, d, atol=4),
    "take": taken,
    "take_along_axis": taken_along,
    "setitem": assigned,
    "at": updated,
    "matmul": lambda mx, d: mx.matmul(*factors(d)),
    "addmm": added_product,
    "block_masked_mm": masked_product,
    "gather_mm": gathered_product,
    "put_along_axis": put_along,
    "slice": windowed,
    "rms_norm": lambda mx, d: normalised(mx.fast.rms_norm, d, 1),
    "layer_norm": lambda mx, d: normalised(mx.fast.layer_norm, d, 2),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_op(agree, name):
    agree(OTHERS[name], ulps=8 * name.endswith(("linspace", "round", "softmax", "addmm", "norm")), count=300)


def test_promotion_of_every_pair_of_dtypes_and_scalars(agree):
    def table(mx, _):
        arrays = [mx.ones((), getattr(mx, name)) for name in DTYPES]
        return [a * b for a in arrays for b in [*arrays, True, 2, 0.5, 1j]]

    agree(table, count=1)


def test_integers_must_fit_the_array_beside_them(agree):
    dtypes = INTEGERS[:3] + INTEGERS[4:]  # MLX lets a negative integer wrap into uint64
    agree(lambda mx, d: d.array(dtypes=dtypes) + d.one_of(-1, -129, 127, 128, 256, 2**16, 2**31, 2**32))
