"""Transforms of functions over trees: nested lists, tuples and dicts of arrays.

The native transforms know only flat lists. Each function here takes trees apart for them, and puts the results
together again.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._native import array, moveaxis
from ._trees import BRANCHES, keys, leaves, like, with_leaves

__all__ = ["grad", "jvp", "value_and_grad", "vjp", "vmap"]

P = ParamSpec("P")
R = TypeVar("R")


def _with_axes(tree: Any, axes: Any) -> list[tuple[Any, Any]]:
    """Each leaf with its axis, in order. `axes` is a prefix of the tree: its leaves cover subtrees."""
    if not isinstance(tree, BRANCHES) or not isinstance(axes, BRANCHES):
        return [(leaf, axes) for leaf in leaves(tree)]
    if keys(tree) != keys(axes):
        raise ValueError(f"[vmap] the axes {axes} do not fit a {type(tree).__name__} of {len(tree)} items")
    return [pair for key in keys(tree) for pair in _with_axes(tree[key], axes[key])]


def _plain(tree: Any) -> Any:
    """The tree with plain dicts in place of modules, which their gradients are not."""
    if isinstance(tree, dict):
        return {key: _plain(child) for key, child in tree.items()}
    return like(tree, [_plain(child) for child in tree]) if isinstance(tree, BRANCHES) else tree


def _array(op: str, leaf: object) -> array:
    if not isinstance(leaf, array):
        raise ValueError(f"[{op}] expected only arrays, but got {type(leaf).__name__}")
    return leaf


def _chosen(op: str, argnums: int | Sequence[int] | None, argnames: str | Sequence[str]) -> tuple[list[int], list[str]]:
    """The positions and names of the arguments to differentiate by."""
    names = [argnames] if isinstance(argnames, str) else list(argnames)
    if argnums is None:
        argnums = [] if names else [0]
    positions = sorted(argnums) if isinstance(argnums, Iterable) else [argnums]
    if not positions and not names:
        raise ValueError(f"[{op}] no argument was chosen")
    if len(set(positions)) < len(positions) or min(positions, default=0) < 0:
        raise ValueError(f"[{op}] argnums must be distinct and not negative, unlike {argnums}")
    return positions, names


def _differentiate(
    op: str, fun: Callable[..., Any], positions: list[int], names: list[str], args: Any, kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    """The value of one call, and its gradient."""
    if missing := [*(at for at in positions if at >= len(args)), *(name for name in names if name not in kwargs)]:
        raise ValueError(f"[{op}] the call has no argument {missing[0]!r} to differentiate by")
    chosen = tuple(args[at] for at in positions), {name: kwargs[name] for name in names}
    value = None

    def loss_of(primals: list[array]) -> list[array]:
        nonlocal value
        positional, named = with_leaves(chosen, primals)
        replaced = dict(zip(positions, positional))
        value = fun(*(replaced.get(at, argument) for at, argument in enumerate(args)), **(kwargs | named))
        loss = value[0] if op == "value_and_grad" and isinstance(value, tuple) and value else value
        if not isinstance(loss, array):
            raise ValueError(f"[{op}] the function must return a scalar array, not {type(loss).__name__}")
        return [loss]

    gradients = _native._grad(loss_of, [_array(op, leaf) for leaf in leaves(chosen)])
    positional, named = with_leaves(_plain(chosen), gradients)
    gradient = positional[0] if len(positional) == 1 else positional or None
    return value, (gradient, named) if names else gradient


def value_and_grad(
    fun: Callable[P, R], argnums: int | Sequence[int] | None = None, argnames: str | Sequence[str] = ()
) -> Callable[P, tuple[R, Any]]:
    """The function that gives the value of `fun` and its gradient, which is as for `grad`.

    `fun` may return a tuple. Its first item is then the loss, and the rest only come along.
    """
    positions, names = _chosen("value_and_grad", argnums, argnames)

    @functools.wraps(fun, updated=())
    def both(*args: P.args, **kwargs: P.kwargs) -> tuple[R, Any]:
        return _differentiate("value_and_grad", fun, positions, names, args, kwargs)

    return both


def grad(
    fun: Callable[P, array], argnums: int | Sequence[int] | None = None, argnames: str | Sequence[str] = ()
) -> Callable[P, Any]:
    """The function that gives the gradient of `fun`, whose result must have no axes.

    It differentiates by the arguments at `argnums` and named in `argnames`, by default the first. Each is a tree of
    arrays, and its gradient has the same structure. Several positions give a tuple; with names, the result is
    `(positional or None, {name: gradient})`.
    """
    positions, names = _chosen("grad", argnums, argnames)

    @functools.wraps(fun, updated=())
    def gradient(*args: P.args, **kwargs: P.kwargs) -> Any:
        return _differentiate("grad", fun, positions, names, args, kwargs)[1]

    return gradient


def _over_lists(fun: Callable[..., array | Sequence[array]]) -> Callable[[list[array]], Sequence[array]]:
    def call(primals: list[array]) -> Sequence[array]:
        outputs = fun(*primals)
        return [outputs] if isinstance(outputs, array) else outputs

    return call


def vjp(
    fun: Callable[..., array | Sequence[array]], primals: Sequence[array], cotangents: Sequence[array]
) -> tuple[list[array], list[array]]:
    """The outputs of `fun(*primals)`, and the product of `cotangents`, one for each output, with its Jacobian."""
    return _native._vjp(_over_lists(fun), primals, cotangents)


def jvp(
    fun: Callable[..., array | Sequence[array]], primals: Sequence[array], tangents: Sequence[array]
) -> tuple[list[array], list[array]]:
    """The outputs of `fun(*primals)`, and the product of its Jacobian with `tangents`, one for each primal."""
    return _native._jvp(_over_lists(fun), primals, tangents)


def _axis(axis: object) -> int:
    if not isinstance(axis, int):
        raise ValueError(f"[vmap] an axis is an int or None, but not {axis!r}")
    return axis


def _placed(entry: array, stacked: array, place: int | None) -> array:
    """With no `place`, an output that all entries share is repeated along a last axis. Any other has no value."""
    if place is None:
        return _native.broadcast_to(entry[..., None], (*entry.shape, len(stacked)))
    return moveaxis(stacked, 0, place)


def _is_single(axes: object) -> bool:
    return isinstance(axes, tuple) and len(axes) == 1


def vmap(fun: Callable[..., R], in_axes: object = 0, out_axes: object = 0) -> Callable[..., R]:
    """The function that applies `fun` to every entry along an axis of its arguments, all at once.

    `in_axes` and `out_axes` are an int, or trees of them that fit the arguments and the result. An input whose axis
    is None is shared by all entries. `fun` cannot evaluate what depends on a mapped input.
    """
    if in_axes is None or out_axes is None:
        raise TypeError("[vmap] None can only stand inside a tuple, list or dict of axes")

    @functools.wraps(fun, updated=())
    def mapped(*args: Any) -> Any:
        # The axes of a lone argument need no tuple around them.
        inputs = _with_axes(args, (in_axes,) if len(args) == 1 and not _is_single(in_axes) else in_axes)
        result = None
        places: list[int | None] = []

        def of_one_entry(entries: list[array]) -> list[array]:
            nonlocal result
            remaining = iter(entries)
            result = fun(*with_leaves(args, (leaf if axis is None else next(remaining) for leaf, axis in inputs)))
            outputs = _with_axes((result,) if _is_single(out_axes) and not _is_single(result) else result, out_axes)
            places.extend(axis if axis is None else _axis(axis) for _, axis in outputs)
            return [_array("vmap", leaf) for leaf, _ in outputs]

        batches = [moveaxis(_array("vmap", leaf), _axis(axis), 0) for leaf, axis in inputs if axis is not None]
        stacked = _native._vmap(of_one_entry, batches)
        return with_leaves(result, map(_placed, leaves(result), stacked, places))

    return mapped
