"""Valid calls of every op, method and operator, each with one or two arguments made extreme.

The outcome is an error that names a cause, or a result that a GPU and the CPU agree on. `pytest -s` prints each call
before it is made, and `WOOTZ_TEST_SEEDS=start:stop` makes others.
"""

import copy
import inspect

import pytest
import wootz.core as mx
from draws import IS_QUICK, Draw, chosen_seeds
from hostile.extremes import OF_SIZES, PAST_A_GRID, SPOILERS, leaves, mapped
from hostile.trial import exercise, extent, refusable
from oracle.differential.arguments import ARGUMENTS, SAME_AS, SUMMARIES
from oracle.differential.calls import BUILTINS, through_syntax
from oracle.differential.outcomes import attempt, difference
from oracle.differential.signatures import find
from oracle.differential.tolerances import ULPS

SEEDS = chosen_seeds(30)
# Operators and methods have code of their own, but no kernels of their own.
NAMES = [name for name in ARGUMENTS if name not in SAME_AS or (name.startswith("array.") and not IS_QUICK)]
# These read every element when they are called, which for a vast array is right but takes all day.
READING = {"array.tolist", *(f"array.{name}" for name in BUILTINS)}
# These build nodes for each entry of an axis.
BY_ENTRY = {"unstack", "split", "diff"}


def called(name, args, kwargs):
    owner, _, member = name.rpartition(".")
    if owner == "ArrayAt":
        return getattr(mx.asarray(args[0]).at[args[1]], member)(args[2])
    if owner != "array":
        return find(mx, name)(*args, **kwargs)
    array = copy.copy(mx.asarray(args[0]))  # some operators rebind it
    if member.startswith("__"):
        return through_syntax(member, array, *args[1:])
    value = getattr(array, member)
    return value(*args[1:], **kwargs) if inspect.ismethod(value) or inspect.isbuiltin(value) else value


def is_slow(name, arguments):
    arrays = leaves(arguments, mx.array)
    if SAME_AS.get(name, name) in BY_ENTRY:
        return any(PAST_A_GRID in a.shape for a in arrays)
    if name.endswith("item__") or name.startswith("ArrayAt"):
        arrays = [a for a in leaves(arguments[0][1], mx.array) if a.dtype == mx.bool_]  # a mask is evaluated at once
    elif name not in READING:
        return False
    return any(extent(a) > 2**16 for a in arrays)


def described(leaf):
    return f"<{leaf.dtype} {leaf.shape}>" if isinstance(leaf, mx.array) else leaf


def try_call(name, seed):
    """Whether the call was answered."""
    d = Draw(mx, name, seed)
    args = list(ARGUMENTS[name](d))
    kwargs = args.pop() if args and isinstance(args[-1], dict) else {}
    arguments, spoilers = (args, kwargs), d.choices(SPOILERS, k=d.choice([1, 1, 2]) if args else 0)
    for spoil in spoilers:
        with refusable():  # the array that it wanted may be past the limits
            arguments = spoil(d, arguments)
    if is_slow(name, arguments):
        return False
    print(f"seed {seed}: {name}{mapped(described, arguments)!a}")

    def function(arrays):
        remaining = iter(arrays)
        return called(name, *mapped(lambda leaf: next(remaining) if isinstance(leaf, mx.array) else leaf, arguments))

    arrays, op, results = leaves(arguments, mx.array), SAME_AS.get(name, name), None
    with refusable():
        results = exercise(d, function, arrays)
    is_promised = op not in ULPS and op not in SUMMARIES and not op.startswith("random.")
    is_comparable = results and is_promised and set(spoilers) <= set(OF_SIZES) and max(map(extent, results)) < 2**20
    if is_comparable and mx.default_device() != mx.cpu:
        with mx.stream(mx.cpu):
            wanted = attempt(mx, lambda: leaves(function(arrays), mx.array))
        assert not difference(attempt(mx, lambda: results), wanted, 0)
    return results is not None


@pytest.mark.parametrize("name", NAMES)
def test_op(name):
    answered = sum(try_call(name, seed) for seed in SEEDS)
    assert IS_QUICK or len(SEEDS) < 30 or answered, "every call was refused"
