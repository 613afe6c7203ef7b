"""Elementwise ops and casts."""

from draws import DTYPES, INTEGERS

from .common import MOSTLY_INTEGERS, anything, flag, operand, with_array


def two_operands(d, dtypes=DTYPES):
    a = anything(d, dtypes=dtypes)
    return d.sample([a if d.random() < 0.95 else d.scalar(), operand(d, d.shape_beside(a.shape), dtypes)], 2)


def alike(d):
    a = anything(d)
    return a, d.choice((a, a.astype(d.lib.complex64), anything(d, a.shape), anything(d, d.shape_beside(a.shape))))


def bound(d, a):
    return d.choice((None, operand(d, d.shape_beside(a.shape))))


TABLE = {
    """abs arccos arccosh arcsin arcsinh arctan arctanh bitwise_invert ceil conj cos cosh degrees erf erfinv exp expm1
    floor imag isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not negative positive radians real
    reciprocal rsqrt sigmoid sign sin sinh sqrt square stop_gradient tan tanh trunc""": lambda d: [operand(d)],
    """add subtract multiply divide floor_divide remainder divmod power arctan2 logaddexp maximum minimum logical_and
    logical_or logical_xor equal not_equal less less_equal greater greater_equal""": two_operands,
    "bitwise_and bitwise_or bitwise_xor left_shift right_shift": lambda d: two_operands(d, MOSTLY_INTEGERS),
    "array_equal": lambda d: (*alike(d), {"equal_nan": flag(d)}),
    "isclose allclose": lambda d: (*alike(d), d.one_of(0, 0.25), d.one_of(0.5, 4), {"equal_nan": flag(d)}),
    "astype": lambda d: (anything(d), d.dtype()),
    "view": lambda d: (d.array(), d.dtype(INTEGERS * 3 + DTYPES[1:])),
    "round": lambda d: (anything(d), d.one_of(0, 0, -1, 1, 2)),
    "clip": with_array(lambda d, a: (bound(d, a), bound(d, a))),
    "nan_to_num": lambda d: (d.array(special=True), d.one_of(0.0, 2), d.one_of(None, 7.5), d.one_of(None, -9)),
    "where": with_array(lambda d, a: [operand(d, d.shape_beside(a.shape)) for _ in range(2)]),
}
