"""Ops that read or write by index."""

from .common import anything, axis_or_none, filled, operand, places


def length_along(a, axis):
    return a.shape[axis] if axis is not None and -a.ndim <= axis < a.ndim else a.size


def take(d):
    axis = axis_or_none(d, a := filled(d))
    length = length_along(a, axis)
    return a, places(d, d.shape(ranks=(0, 1, 2)), length) if d.random() < 0.8 or not length else length - 1, axis


def take_along_axis(d):
    axis = axis_or_none(d, a := filled(d))
    shape = [d.choice((1, n, n)) for n in a.shape] if axis is not None else [4]
    if axis is not None and -a.ndim <= axis < a.ndim:
        shape[axis] = d.choice((0, 1, 2, 3))
    return a, places(d, shape if d.random() < 0.95 else d.shape(), length_along(a, axis)), axis


def put_along_axis(d):
    a, indices, axis = take_along_axis(d)
    return a, indices, operand(d, d.shape_beside(indices.shape)), axis


def window(d):
    a = filled(d)
    axes = d.sample(range(a.ndim), d.randint(min(1, a.ndim), a.ndim))
    sizes = [d.randint(min(1, n), n) for n in a.shape]
    starts = [d.randint(0, a.shape[axis] - sizes[axis]) for axis in axes]
    if axes and d.random() < 0.04:
        starts[0] = a.shape[axes[0]]
        d.strays += 1
    return a, d.lib.array(starts, d.dtype(["int32"] * 6 + ["uint8", "int64", "float32"])), axes, sizes


def slice_update(d):
    a, starts, axes, sizes = window(d)
    return a, anything(d, sizes), starts, axes


TABLE = {
    "take": take,
    "take_along_axis": take_along_axis,
    "put_along_axis": put_along_axis,
    "slice": window,
    "slice_update": slice_update,
}
