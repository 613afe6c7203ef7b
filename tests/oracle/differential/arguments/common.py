"""Draws that several families of ops share."""

import numpy as np
from draws import DTYPES, FLOATS, INTEGERS

MOSTLY_FLOATS = FLOATS * 6 + DTYPES
MOSTLY_INTEGERS = INTEGERS * 4 + DTYPES


def anything(d, shape=None, dtypes=DTYPES):
    """An array that now and then holds NaN and infinities."""
    return d.array(shape, dtypes, special=d.random() < 0.3)


def operand(d, shape=None, dtypes=DTYPES):
    """An array or a Python number."""
    if d.random() < 0.75:
        return anything(d, shape, dtypes)
    return d.scalar(dtypes) if d.random() < 0.85 else d.one_of(-1, -2.5, 200, 2**31, float("inf"))


def filled(d, dtypes=DTYPES):
    """An array that nearly always has axes, none of them empty."""
    shape = d.shape(ranks=(1, 2, 3), lengths=(1, 2, 3, 5, 17)) if d.random() < 0.9 else d.shape()
    return anything(d, shape, dtypes)


def flag(d):
    return d.one_of(False, True)


def axis_or_none(d, a):
    return d.choice((None, d.axis(a.ndim), d.axis(a.ndim)))


def places(d, shape, length, wraps=True):
    """Indices into an axis of `length`. Now and then they are out of range, and the draw says so."""
    dtype = d.choice(INTEGERS * 8 + ["float32", "bool_"])
    lowest = -length if wraps and dtype.startswith("int") else 0
    is_stray = length == 0 or d.random() < 0.04
    d.strays += is_stray
    pool = [length, length + 3] if is_stray else range(lowest, min(length, 127))
    values = np.reshape(d.choices(pool, k=int(np.prod(shape))), shape).astype(dtype)
    return d.lib.array(values)


def with_array(rest, draw=anything):
    """The draw of an array, and of what `rest` makes of it."""
    return lambda d: (a := draw(d), *rest(d, a))
