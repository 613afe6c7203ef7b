"""Extreme values, and ways to put one or two of them into a valid call."""

import math

import numpy as np
import wootz.core as mx

LONGEST = 2**31 - 1
PAST_A_GRID = 2**16 + 1  # GPUs launch at most 65,535 blocks along some axes
# Some ops build nodes for each entry of an axis, up to a limit. These lengths are past it.
LENGTHS = [0, 0, 2**21 + 1, 2**24, 2**29, 2**30, LONGEST - 1, LONGEST]
INTEGERS = [*LENGTHS, -1, -LONGEST, 2**31, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63), 2**64 - 1, -(2**127), 2**200]
FLOATS = [math.nan, math.inf, -math.inf, 1e300, -1e30, 5e-324, 1e-9, -0.0, -1.0]
DTYPES = [mx.bool_, mx.uint8, mx.int32, mx.uint64, mx.int64, mx.float16, mx.float32, mx.float64, mx.complex64]


def holding_itself():
    items = []
    items.append(items)
    return items


ODD = [None, True, 1j, "", "\0é\ud800", b"ab", {}, ..., slice(None), [[1], [1, 2]], (), holding_itself()]
ODD += [range(10**12), [range(10**12)] * 2, range(2**12), np.ones((2, 0)), np.int64(-1), mx.bfloat16]


def mapped(change, value):
    """`value` with `change` applied to every leaf of its tuples, lists, dicts and slices."""
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*mapped(change, (value.start, value.stop, value.step)))
    if type(value) in (list, tuple) and not any(value is odd for odd in ODD):
        return type(value)(mapped(change, item) for item in value)
    return change(value)


def leaves(value, kind=object):
    found = []
    mapped(found.append, value)
    return [leaf for leaf in found if isinstance(leaf, kind)]


def resized(a, shape):
    """An array of `shape` and the dtype of `a`, which repeats `a` along the axes that change."""
    if a.size == 0:
        return mx.zeros(shape, a.dtype)
    return mx.broadcast_to(a[tuple(slice(None if old == new else 1) for old, new in zip(a.shape, shape))], shape)


def with_one_leaf(rng, arguments, kind, change):
    """One leaf of that kind, changed."""
    count = len(leaves(arguments, kind))
    countdown = iter(range(-rng.randrange(count or 1), count))
    return mapped(lambda leaf: change(leaf) if isinstance(leaf, kind) and next(countdown) == 0 else leaf, arguments)


def stretch(rng, arguments):
    """Gives every axis of some length another, so that the arrays still fit each other."""
    old = rng.choice([length for a in leaves(arguments, mx.array) for length in a.shape] or [1])
    new, with_integers = rng.choice([*LENGTHS, *[PAST_A_GRID] * 3]), rng.random() < 0.5

    def change(leaf):
        if isinstance(leaf, mx.array) and old in leaf.shape:
            return resized(leaf, [new if length == old else length for length in leaf.shape])
        return new if with_integers and type(leaf) is int and leaf == old else leaf

    return mapped(change, arguments)


def multiply(rng, arguments):
    """Multiplies one axis of every array, which keeps the ratios that packed weights and grouped heads need."""
    axis, factor = rng.choice([0, 1, -1, -1, -2]), rng.choice([0, 2**21, 2**23, 2**26])

    def change(leaf):
        if not (isinstance(leaf, mx.array) and -leaf.ndim <= axis < leaf.ndim):
            return leaf
        return resized(leaf, [n * factor if at == axis % leaf.ndim else n for at, n in enumerate(leaf.shape)])

    return mapped(change, arguments)


def add_axes(rng, arguments):
    def change(a):
        return mx.broadcast_to(
            a, rng.choice([(1,) * (rng.choice([31, 32]) - a.ndim), (rng.choice(LENGTHS),)]) + a.shape
        )

    return with_one_leaf(rng, arguments, mx.array, change)


def set_integer(rng, arguments):
    return with_one_leaf(rng, arguments, int | type(None), lambda _: rng.choice(INTEGERS))


def set_float(rng, arguments):
    return with_one_leaf(rng, arguments, float | int | type(None), lambda _: rng.choice(FLOATS))


def set_elements(rng, arguments):
    def change(a):
        if mx.issubdtype(a.dtype, mx.integer):
            return mx.full_like(a, rng.choice([mx.iinfo(a.dtype).min, mx.iinfo(a.dtype).max]))
        return mx.full_like(a, rng.choice(FLOATS))

    return with_one_leaf(rng, arguments, mx.array, change)


def set_dtype(rng, arguments):
    return with_one_leaf(rng, arguments, mx.array, lambda a: a.astype(rng.choice(DTYPES)))


def set_odd(rng, arguments):
    args, kwargs = list(arguments[0]), dict(arguments[1])
    for container, key in rng.sample([(args, at) for at in range(len(args))] + [(kwargs, key) for key in kwargs], 1):
        container[key] = rng.choice(ODD)
    return args, kwargs


# These leave every number ordinary, so that all devices must give one result.
OF_SIZES = [stretch] * 4 + [multiply, add_axes]
SPOILERS = OF_SIZES + [set_integer] * 5 + [set_float, set_elements, set_elements, set_dtype, set_odd]
