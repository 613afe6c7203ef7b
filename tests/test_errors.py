"""Bad input raises an ordinary exception that names the cause, and the process goes on working."""

import functools
import inspect
import math
import operator
import random

import numpy as np
import pytest
import wootz.core as mx
from draws import seeds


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
        (lambda: mx.take(mx.ones(2), mx.array([True, False])), ValueError, "integer indices, not bool"),
        (lambda: mx.ones(2).at.add(1), ValueError, "subscript"),
        (lambda: mx.eval(huge()), MemoryError, str(4 * 2**40)),
        (lambda: np.asarray(huge()), MemoryError, str(4 * 2**40)),
        (lambda: mx.ones((2**20, 2**20)).tolist(), MemoryError, str(4 * 2**40)),
        (lambda: mx.array(np.broadcast_to(np.float32(1), (2**20, 2**20))), MemoryError, str(4 * 2**40)),
        (lambda: mx.array(nested(30, 4)), MemoryError, "lists of shape"),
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


LONGEST = 2**31 - 1
SMALL = [-3, -2, -1, 0, 0, 1, 1, 2, 3]
EXTREME = [LONGEST, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63), 2**64 - 1, 2**127 - 1, -(2**127), 2**200]
ODD = [None, True, 0.5, -1e300, math.nan, math.inf, 1j, "a", b"ab", {}, ..., slice(None), [[1], [1, 2]], [[0, 1]] * 2]
DTYPES = [mx.bool_, mx.uint8, mx.int32, mx.uint64, mx.bfloat16, mx.float32, mx.float64, mx.complex64]
SHAPES = [(), (0,), (1,), (2,), (3,), (2, 3), (3, 3), (3, 0), (2, 1, 3), (1,) * 32]
VAST_SHAPES = [(LONGEST,), (LONGEST, 1), (2**29, 2**29), (0, LONGEST, 2**27), (2**14,) * 4]
# Given the longest axis, these go through it in Python objects, which is right but takes all day.
ITERATING = {"split", "unstack", "grad", "value_and_grad"}
NOT_FUZZED = {"save", "savez", "savez_compressed", "save_safetensors", "set_default_device", "set_allow_tf32"}


def any_array(rng, vast):
    dtype = rng.choice(DTYPES)
    if vast and rng.random() < 0.2:
        return mx.broadcast_to(mx.array(1, dtype), rng.choice(VAST_SHAPES))
    shape = rng.choice(SHAPES)
    return mx.arange(math.prod(shape)).reshape(shape).astype(dtype)


def any_value(rng, name, vast):
    """Mostly what a parameter of that name could want, at its extremes."""

    def integer():
        return rng.choice(SMALL if rng.random() < 0.7 else EXTREME[not vast :])

    kinds = {
        "array": lambda: any_array(rng, vast),
        "arrays": lambda: [any_array(rng, vast) for _ in range(rng.randrange(3))],
        "integer": integer,
        "integers": lambda: tuple(integer() for _ in range(rng.randrange(4))),
        "dtype": lambda: rng.choice(DTYPES),
        "flag": lambda: rng.random() < 0.5,
        "shape": lambda: rng.choice(SHAPES + VAST_SHAPES),
        "slice": lambda: tuple(slice(integer(), integer(), integer()) for _ in range(rng.randrange(3))),
        "odd": lambda: rng.choice([*ODD, holding_itself(), np.ones(2), np.int64(1)]),
    }
    likely = {
        "array": "a b c v x y array input logits indices weight bias condition vals low high lower upper p a_min a_max"
        " targets freqs mask sinks",
        "arrays": "arrays",
        "dtype": "dtype",
        "flag": "keepdims reverse inclusive equal_nan endpoint flip traditional force_fused",
        "shape": "shape",
    }
    kind = next((kind for kind, names in likely.items() if name in names.split()), "integer")
    return kinds[kind if rng.random() < 0.7 else rng.choice(list(kinds))]()


def fitting_operands(rng, name):
    """An input and a weight that go together, so that a convolution gets as far as its settings."""
    rank = int(name[-2]) if name[-2].isdigit() else rng.randint(1, 3)
    channels = rng.choice([0, 1, 1, 2, 2, LONGEST])
    shapes = [(*rng.choices([0, 1, 1, 2, 2, 3, 3, 3, 2**14, LONGEST], k=rank + 1), channels) for _ in range(2)]
    return [mx.broadcast_to(mx.array(1, mx.float32), shape) for shape in shapes]


def fitting_heads(rng):
    """Queries, keys and values that go together."""
    batch, heads, key_heads, queries, keys, depth, width = rng.choices([0, 1, 1, 1, 2, 2, 2, 4, 4, LONGEST], k=7)
    shapes = (heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, width)
    return [mx.broadcast_to(mx.array(1, mx.float32), (batch, *shape)) for shape in shapes]


def transformed(rng, function, args, kwargs, result):
    """The `result` of a call, or that of some transform of the call by its first argument."""
    if not (args and isinstance(x := args[0], mx.array) and isinstance(result, mx.array)):
        return result

    def of_first(x):
        return function(x, *args[1:], **kwargs)

    return rng.choice(
        [
            lambda: result,
            lambda: mx.vjp(of_first, [x], [result])[1][0],
            lambda: mx.jvp(of_first, [x], [x])[1][0],
            lambda: mx.vmap(of_first)(mx.broadcast_to(x, (rng.randrange(3), *x.shape))),
        ]
    )()


def callables():
    for module in mx, mx.random, mx.fast:
        for name, value in vars(module).items():
            if inspect.isroutine(value) and name == value.__name__ and name[0] != "_" and name not in NOT_FUZZED:
                yield value
    yield from (operator.getitem, operator.setitem, operator.ipow, operator.lshift, operator.eq)
    yield from (mx.array, mx.array.reshape, mx.array.transpose)
    yield lambda a, key, vals: a.at[key].subtract(vals) if isinstance(a, mx.array) else None


@pytest.fixture
def limits_restored():
    """The setters of limits get random arguments too, which later tests must not inherit."""
    memory = mx.get_memory_limit()
    mx.set_cache_limit(cache := mx.set_cache_limit(memory))
    yield
    mx.set_memory_limit(memory)
    mx.set_cache_limit(cache)


@pytest.mark.usefixtures("limits_restored")
@pytest.mark.parametrize("function", list(callables()), ids=lambda function: function.__name__)
def test_no_arguments_cause_a_panic(function):
    # A Rust panic is a BaseException, so it is not among those that are caught here.
    rng, vast = random.Random(function.__name__), function.__name__ not in ITERATING
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "stream"]
    for _ in seeds(1000):
        args, kwargs = [], {}
        for parameter in parameters:
            value = any_value(rng, "a" if parameter.name == "self" else parameter.name, vast)
            is_needed = parameter.default is parameter.empty
            if is_needed and parameter.kind != parameter.KEYWORD_ONLY:
                args.append(value)
            elif is_needed or rng.random() < 0.4:
                kwargs[parameter.name] = value
        if function in vars(operator).values() and not isinstance(args[0], mx.array):
            continue
        try:
            if parameters[0].name == "input" and rng.random() < 0.8:
                args = fitting_operands(rng, function.__name__)
            elif parameters[0].name == "q" and rng.random() < 0.8:
                args = fitting_heads(rng)
            plain = function(*args, **kwargs)
            result = transformed(rng, function, args, kwargs, plain)
            given = [
                item for value in [*args, *kwargs.values()] for item in (value if type(value) is list else [value])
            ]
            arrays = [value for value in [plain, result, *given] if isinstance(value, mx.array)]
            mx.explain(result)
            if all(max(array.shape, default=0) < 1000 for array in arrays):
                mx.eval(result)
        except (TypeError, ValueError, IndexError, OverflowError, MemoryError, RuntimeError) as error:
            assert str(error)
