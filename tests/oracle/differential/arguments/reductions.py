"""Reductions, scans, sorting and `linalg`."""

import math

from draws import DTYPES, REALS

from .common import MOSTLY_FLOATS, anything, axis_or_none, filled, flag, with_array
from .shapes import dtype_or_none, two_axes


def small(d):
    """Few enough elements that no product of integers overflows, or of halves."""
    return anything(d, d.shape(lengths=(0, 1, 2, 2, 2, 3, 3)))


def scan(d, a, **more):
    return axis_or_none(d, a), {"reverse": flag(d), "inclusive": flag(d), **more}


def spread(d, a):
    return d.axes(a.ndim), flag(d), *d.choice([[d.one_of(0, 1, 2)], [0, {"correction": d.one_of(None, 1)}]])


def norm(d, a):
    order = d.one_of(None, None, 0, 1, -1, 2, -2, 3, 0.5, math.inf, -math.inf, "fro", "nuc")
    return order, d.choice((d.axes(a.ndim), d.axis(a.ndim), [d.axis(a.ndim), d.axis(a.ndim)])), flag(d)


def well_conditioned(d):
    """QR magnifies rounding by the condition number, so the diagonal dominates."""
    shape = d.shape(ranks=(1, 2, 2, 2, 3), lengths=(0, 1, 2, 3, 5, 5))
    a = d.array(shape, ["float32"] * 6 + ["float64", "float16", "int32"])
    return [a + 16 * d.lib.eye(*shape[-2:], dtype=a.dtype)]


def stack_of_matrices(d):
    return anything(d, d.shape(ranks=(1, 2, 2, 3, 3)))


def searchsorted(d):
    line = d.lib.sort(anything(d, d.shape(ranks=[1] * 9 + [2]), REALS))
    return line, anything(d, dtypes=d.dtypes[:1] * 20 + DTYPES), d.one_of("left", "left", "right", "right", "middle")


TABLE = {
    "all any max min sum mean median minmax logsumexp": with_array(lambda d, a: (d.axes(a.ndim), flag(d))),
    "prod": with_array(lambda d, a: (d.axes(a.ndim), flag(d)), small),
    "var std": with_array(spread),
    "argmax argmin": with_array(lambda d, a: (axis_or_none(d, a), flag(d))),
    "softmax": with_array(lambda d, a: (d.axes(a.ndim), {"precise": flag(d)})),
    "cummax cummin logcumsumexp": with_array(scan),
    "cumsum": with_array(lambda d, a: scan(d, a, dtype=d.choice((None, None, d.dtype())))),
    "cumprod": with_array(lambda d, a: scan(d, a, dtype=d.choice((None, None, d.dtype()))), small),
    "sort argsort": with_array(lambda d, a: [axis_or_none(d, a)]),
    "partition argpartition topk": with_array(lambda d, a: (d.one_of(-1, 0, 0, 1, 1, 3), axis_or_none(d, a)), filled),
    "count_nonzero": with_array(lambda d, a: (d.axes(a.ndim), {"keepdims": flag(d)})),
    "diff": with_array(lambda d, a: (d.one_of(-1, 0, 1, 1, 2, 4), d.axis(a.ndim))),
    "trace": with_array(lambda d, a: (d.one_of(-1, 0, 2), *two_axes(d, a), dtype_or_none(d)), stack_of_matrices),
    "unique": with_array(lambda d, a: (d.one_of(0, 1, 4, 30), flag(d), flag(d), flag(d), d.one_of(None, 2))),
    "searchsorted": searchsorted,
    "linalg.norm": with_array(norm, lambda d: anything(d, dtypes=MOSTLY_FLOATS)),
    "linalg.qr": well_conditioned,
}


def sides(mx, result, a, kth, axis=-1):
    """The elements before the `kth`, that one, and those after it, each in order."""
    line = -1 if axis is None else axis
    kth %= result.shape[line]
    return [mx.sort(part, line) for part in mx.split(result, [kth, kth + 1], line) if part.size]


def sides_by_place(mx, result, a, kth, axis=-1):
    ordered = mx.take_along_axis(a, result, axis) if result.size else result
    return result.dtype, sides(mx, ordered, a, kth, axis)


SUMMARIES = {
    "partition": lambda mx, result, named: sides(mx, result, **named),
    "argpartition": lambda mx, result, named: sides_by_place(mx, result, **named),
    "topk": lambda mx, result, named: mx.sort(result, named.get("axis", -1)),
}
