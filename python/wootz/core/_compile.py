"""`compile`: which trace a call needs, and the state that it reads and writes beside its arguments."""

import functools
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from . import _native, _trees
from ._native import array

__all__ = ["compile", "disable_compile", "enable_compile"]

P = ParamSpec("P")
R = TypeVar("R")

_RANDOM_STATE = type(_native.random.state)
_CONTAINERS = (*_trees.BRANCHES, _RANDOM_STATE)
_CONSTANTS = (int, float, str, type(None))
#: A shapeless function may meet a new shape at every call, so it keeps only its latest traces.
_MOST_SHAPELESS_TRACES = 64


def disable_compile() -> None:
    """Makes every compiled function a plain call. So does the environment variable `MLX_DISABLE_COMPILE`."""
    _native._set_compile_enabled(False)


def enable_compile() -> None:
    """Undoes `disable_compile`, and overrides `MLX_DISABLE_COMPILE`."""
    _native._set_compile_enabled(True)


if os.environ.get("MLX_DISABLE_COMPILE"):
    disable_compile()


def _constant(value: object) -> Hashable:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0, and lets NaN equal itself."""
    if isinstance(value, set):
        return frozenset(value)
    return type(value), value.hex() if isinstance(value, float) else value


class _Same:
    """Equal only for one object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _setting(value: object) -> Hashable:
    """A module's attribute. One without a hash, as most dataclasses are, counts by its identity."""
    described = _constant(value)
    try:
        hash(described)
    except TypeError:
        return _Same(value)
    return described


def _describe_argument(tree: Any, arrays: list[array]) -> Hashable:
    """All that a trace may depend on but the arrays, which are collected."""
    if isinstance(tree, array):
        arrays.append(tree)
        return None
    if isinstance(tree, dict):
        # A module's settings, such as whether it is training, are attributes.
        settings = getattr(tree, "__dict__", {}).items()
        return (
            type(tree),
            tuple(tree),
            *[_describe_argument(child, arrays) for child in tree.values()],
            *[(name, _setting(value)) for name, value in settings],
        )
    if isinstance(tree, (list, tuple)):
        return type(tree), *[_describe_argument(child, arrays) for child in tree]
    if isinstance(tree, _CONSTANTS):
        return _constant(tree)
    raise ValueError(f"[compile] an argument is a tree of arrays, numbers, strings and None, not {type(tree).__name__}")


def _items(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else enumerate(container)


def _describe_state(container: Any, arrays: list[array], keys: list[Hashable]) -> None:
    """Collects the arrays of a captured container, the keys that lead to them, and the modes of its modules."""
    if describe_mode := getattr(type(container), "_describe_mode", None):
        keys.append(describe_mode(container))
    for key, child in _items(container):
        if isinstance(child, array):
            arrays.append(child)
            keys.append(key)
        elif isinstance(child, _CONTAINERS):
            keys.append((_trees.HOLE, key))
            _describe_state(child, arrays, keys)
            keys.append(_trees.HOLE)


def _read(state: Any) -> tuple[list[array], tuple[Hashable, ...]]:
    arrays: list[array] = []
    keys: list[Hashable] = []
    _describe_state([state], arrays, keys)
    return arrays, tuple(keys)


def _write(container: Any, values: Iterator[array], replaced: list[tuple[Any, Any, Any]] | None = None) -> Any:
    """Puts `values` in place of the container's arrays, and notes what it has `replaced`. A tuple is made anew."""
    target = list(container) if isinstance(container, tuple) else container
    changed = False
    for key, child in _items(target):
        if isinstance(child, array):
            new = next(values)
        elif not isinstance(child, _CONTAINERS) or (new := _write(child, values, replaced)) is child:
            continue
        target[key], changed = new, True
        if replaced is not None:
            replaced.append((target, key, child))
    return _trees.like(container, target) if changed and target is not container else container


def _restore(replaced: list[tuple[Any, Any, Any]]) -> None:
    for container, key, child in reversed(replaced):
        if key in _trees.keys(container):
            container[key] = child


def _contents(container: Any) -> list[tuple[Any, list[tuple[Any, Any]]]]:
    """Each list and dict in a captured container, itself included, with the items that it has now."""
    items = list(_items(container))
    below = [found for _, child in items if isinstance(child, _trees.BRANCHES) for found in _contents(child)]
    return [(container, items), *below] if isinstance(container, list | dict) else below


def _roll_back(contents: list[tuple[Any, list[tuple[Any, Any]]]]) -> None:
    for container, items in contents:
        if isinstance(container, list):
            container[:] = [child for _, child in items]
        else:
            container.clear()
            for key, child in items:  # a module's `update` is not a dict's
                container[key] = child


@dataclass
class _Trace:
    compiled: _native._Compiled
    result: Any  # as a skeleton
    output_keys: tuple[Hashable, ...]


def _trace(fun: Callable[..., Any], call: Any, arrays: list[array], inputs: Any, outputs: Any) -> _Trace:
    """Calls `fun` with stand-ins for `arrays`, which are those of `call` and then those of `inputs`."""
    replaced: list[tuple[Any, Any, Any]] = []
    found: list[Any] = []

    def flat(stand_ins: list[array]) -> list[array]:
        remaining = iter(stand_ins)
        args, kwargs = _trees.filled(_trees.skeleton(call), remaining)
        _write(outputs, iter(_read(outputs)[0]), replaced)  # only to note them
        _write(inputs, remaining, replaced)
        result = fun(*args, **kwargs)
        written, keys = _read(outputs)
        found.extend((_trees.skeleton(result), keys))
        return _trees.arrays(result) + written

    before = _contents((inputs, outputs))
    try:
        return _Trace(_native._Compiled(flat, arrays), *found)
    except BaseException:
        _roll_back(before)  # what `fun` has added, or put in new containers, would never get a value
        raise
    finally:
        _restore(replaced)


def compile(
    fun: Callable[P, R], inputs: object = None, outputs: object = None, shapeless: bool = False
) -> Callable[P, R]:
    """The function that does what `fun` does, with the same bits, but builds and plans its graph only once.

    `fun` is traced once for each combination of shapes, dtypes and constant arguments, and cannot evaluate what
    depends on an argument. Arrays that it closes over are frozen then, unless they are in the list or dict `inputs`,
    which is read at each call. Arrays that it stores in `outputs` are written there at each call. Random draws repeat
    unless `random.state` is in both.

    A `shapeless` function is also traced again for a new shape, so it is right for all, but keeps only 64 traces.
    """
    if not callable(fun):
        raise TypeError(f"[compile] expected a function, not {type(fun).__name__}")
    for state in inputs, outputs:
        if state is not None and not isinstance(state, _CONTAINERS):
            raise ValueError(f"[compile] inputs and outputs are lists or dicts, not {type(state).__name__}")
    is_one_state = inputs is outputs
    inputs, outputs = (() if state is None else state for state in (inputs, outputs))
    traces: dict[Hashable, _Trace] = {}

    @functools.wraps(fun, updated=())
    def compiled(*args: P.args, **kwargs: P.kwargs) -> R:
        if not _native._compile_enabled():
            return fun(*args, **kwargs)
        arrays: list[array] = []
        structure = _describe_argument((args, kwargs), arrays)
        captured, input_keys = _read(inputs)
        arrays += captured
        key = structure, input_keys, _native._Signature(arrays)
        trace = traces.get(key)
        # A trace that added to `outputs`, as an optimizer's first does, fits only the containers that it left.
        if trace is None or trace.output_keys != (input_keys if is_one_state else _read(outputs)[1]):
            trace = _trace(fun, (args, kwargs), arrays, inputs, outputs)
            if trace.compiled.is_reusable():
                traces[key] = trace
            if shapeless and len(traces) > _MOST_SHAPELESS_TRACES:
                traces.pop(next(iter(traces)), None)
        values = iter(trace.compiled(arrays))
        result: R = _trees.filled(trace.result, values)
        _write(outputs, values)
        return result

    return compiled
