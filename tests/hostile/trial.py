"""What is asked of a call with extreme arguments."""

import contextlib
import math
import re

import wootz.core as mx
from hostile.extremes import LONGEST, leaves

# A Rust panic is a BaseException, and so none of these. Nor is an error that tells of a missing check.
REFUSALS = TypeError, ValueError, IndexError, OverflowError, MemoryError, RuntimeError, BufferError
SMALL = 1 << 20  # operations and bytes


@contextlib.contextmanager
def refusable():
    try:
        yield
    except REFUSALS as error:
        assert str(error), f"a {type(error).__name__} names no cause"
        assert not re.match(r"(cuda|wgpu):\d+: (?!no such device)", str(error)), "a bad call reached the driver"


def extent(a):
    """The size that it would have without its empty axes."""
    return math.prod(max(length, 1) for length in a.shape)


def settle(arrays):
    """Plans the arrays, and evaluates them if that is quick. It says whether it did."""
    work = re.findall(r"work: +(\d+) operations, (\d+) bytes", mx.explain(arrays))
    is_small = sum(int(count) for counts in work for count in counts) <= SMALL
    mx.eval(arrays if is_small else [])
    return is_small


def shapes(arrays, *before):
    return [(*before, *a.shape) for a in arrays]


def exercise(rng, function, arrays):
    """Settles `function(arrays)` and one transform of it. It returns the results, if those were evaluated."""
    results = leaves(function(arrays), mx.array)
    chosen = [at for at, a in enumerate(arrays) if rng.random() < (0.8 if mx.issubdtype(a.dtype, mx.inexact) else 0.2)]
    primals = [arrays[at] for at in chosen]

    def again(*others):
        replaced = dict(zip(chosen, others))
        return leaves(function([replaced.get(at, a) for at, a in enumerate(arrays)]), mx.array)

    def pulled_back():
        return mx.vjp(again, primals, results)[1], shapes(primals)

    def pushed_forward():
        return mx.jvp(again, primals, primals)[1], shapes(results)

    def compiled():
        return mx.compile(again)(*primals), shapes(results)

    def batched():
        size = rng.choice([0, 1, 2, 2, LONGEST])
        return mx.vmap(again)(*(mx.broadcast_to(a, (size, *a.shape)) for a in primals)), shapes(results, size)

    if results and primals:
        with refusable():
            transformed, needed = rng.choice([pulled_back, pulled_back, pushed_forward, compiled, batched])()
            assert shapes(transformed) == needed
            settle(transformed)
    return results if settle(results) else None
