"""Bad input raises an ordinary exception that names the cause, and the process goes on working."""

import functools

import numpy as np
import pytest
import wootz.core as mx
from wootz import nn, utils


def nested(depth, width=1, leaf=1):
    return functools.reduce(lambda inner, _: [inner] * width, range(depth), leaf)


def holding_itself(*before):
    items = [*before]
    items.append(items)
    return items


def huge():
    """Four terabytes, once they are stored."""
    return mx.arange(2**20)[:, None] + mx.arange(2**20)


@pytest.mark.parametrize(
    "call, exception, words",
    [
        (lambda: mx.ones((2, 3)) + mx.ones(4), ValueError, r"\(2, 3\) and \(4,\)"),
        (lambda: mx.ones((2, 3)) @ mx.ones((4, 5)), ValueError, "3 columns.* 4 rows"),
        (lambda: mx.ones(2) & mx.ones(2), ValueError, "integers, not float32"),
        (lambda: mx.ones(2, mx.uint64) + -1, ValueError, "-1 does not fit uint64"),
        (lambda: mx.ones(2).sum(2), IndexError, "axis 2"),
        (lambda: mx.ones(5)[5], IndexError, "index 5"),
        (lambda: mx.ones(5)[2**70], IndexError, "out of range"),
        (lambda: mx.ones(5).__setitem__(-7, 0), IndexError, "index -7"),
        (lambda: mx.eval(mx.ones(5).at[[9]].add(1)), IndexError, "index 9"),
        (lambda: mx.take(mx.ones(0), 0), IndexError, "axis 0 of size 0"),
        (lambda: mx.ones(5)[::0], ValueError, "step"),
        (lambda: mx.ones(5).__delitem__(0), NotImplementedError, "delete"),
        (lambda: mx.take(mx.ones(2), mx.array([True, False])), ValueError, "integer indices, not bool"),
        (lambda: mx.ones(2).at.add(1), ValueError, "subscript"),
        (lambda: mx.eval(huge()), MemoryError, str(4 * 2**40)),
        (lambda: np.asarray(huge()), MemoryError, str(4 * 2**40)),
        (lambda: mx.ones((2**20, 2**20)).tolist(), MemoryError, str(4 * 2**40)),
        (lambda: mx.array(np.broadcast_to(np.float32(1), (2**20, 2**20))), MemoryError, str(4 * 2**40)),
        (lambda: mx.array(nested(30, 4)), MemoryError, "lists of shape"),
        (lambda: mx.array(nested(30, 4, [])), MemoryError, "lists of shape"),
        (lambda: mx.zeros((2**29, 2**29, 0)).tolist(), MemoryError, "lists of shape"),
        (lambda: mx.unstack(mx.zeros(2**30)), ValueError, "limit is 1048576 pieces"),
        (lambda: mx.split(mx.zeros(0), 2**30), ValueError, "limit is 1048576 pieces"),
        (lambda: mx.diff(mx.zeros(2**30), 2**29), ValueError, "limit is 1048576 differences"),
        (lambda: mx.linalg.qr(mx.zeros((2**29, 2**29))), ValueError, "limit is 65536"),
        (lambda: mx.expand_dims(mx.ones(1), range(2**20)), ValueError, "limit is 32 axes"),
        (lambda: mx.tensordot(mx.ones(1), mx.ones(1), [range(10**12)] * 2), ValueError, "at most"),
        (lambda: mx.roll(mx.arange(3), (2**63 - 1,) * 2), ValueError, "add up"),
        (lambda: utils.tree_unflatten({"layers.99999999999.weight": 1}), ValueError, "99999999999"),
        (lambda: nn.MultiHeadAttention(4, 0), ValueError, "0 heads"),
        (lambda: mx.zeros((2**30,) * 3), OverflowError, "too large"),
        (lambda: mx.zeros(range(10**12)), ValueError, "at most"),
        (lambda: mx.array([2**63]), OverflowError, "does not fit int64"),
        (lambda: mx.array([[1, 2], [3]]), ValueError, "ragged"),
        (lambda: mx.array(nested(100_000)), ValueError, "nested"),
        (lambda: mx.array(holding_itself()), ValueError, "nested"),
        (lambda: mx.array(holding_itself(mx.ones(1))), ValueError, "nested"),
        (lambda: mx.grad(mx.sum)(holding_itself()), RecursionError, "recursion"),
        (lambda: mx.grad(lambda i: mx.ones(2)[i])(mx.array(0)), ValueError, "no derivative by indices"),
        (lambda: mx.ones(1, stream=mx.Device(mx.gpu, 200)), ValueError, "no such device"),
        (lambda: mx.set_default_device(mx.Device(mx.gpu, 200)), ValueError, "no such device"),
    ],
)
def test_the_cause_is_named(call, exception, words):
    with pytest.raises(exception, match=words):
        call()
    assert (mx.arange(3) + 1).tolist() == [1, 2, 3]


def test_a_failure_repeats_and_spares_other_arrays():
    good, bad = mx.arange(3) * 2, mx.arange(3)[mx.array([3])] + 1
    for _ in range(2):
        with pytest.raises(IndexError):
            mx.eval(good, bad)
    assert good.tolist() == [0, 2, 4]


def test_an_array_of_many_short_axes_prints_as_its_shape():
    assert repr(mx.broadcast_to(1, (2,) * 32)) == f"array([...], shape={(2,) * 32}, dtype=int32)"


def test_a_kernel_that_no_memory_holds_is_explained_without_a_plan():
    assert "no memory holds" in mx.explain(mx.ones((2**29, 2**20)) @ mx.ones((2**20, 2**29)))
