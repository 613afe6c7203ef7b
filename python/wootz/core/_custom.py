"""Functions with rules of their own, and recomputation."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from . import _native, _trees
from ._native import array, expand_dims, moveaxis, stop_gradient, zeros_like

__all__ = ["checkpoint", "custom_function"]

P = ParamSpec("P")
R = TypeVar("R")
Rule = TypeVar("Rule", bound=Callable[..., Any])


class custom_function:
    """A function to which rules can be given, by the decorators `vjp`, `jvp` and `vmap`.

    A transform that finds no rule transforms the function itself. Only positional arguments have derivatives:
    keyword arguments, which the rules get too, and whatever the function closes over are constants. In the rules,
    `primals` is the tuple of arguments, or the argument if there is one.
    """

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._function = f
        self._rules: dict[str, Callable[..., Any]] = {}

    def vjp(self, f: Rule) -> Rule:
        """Sets the rule from `(primals, cotangent, output)` to one gradient, or None, for each array of `primals`."""
        self._rules["vjp"] = f
        return f

    def jvp(self, f: Rule) -> Rule:
        """Sets the rule from `(primals, tangents)` to the output's tangent. An input without one gets None."""
        self._rules["jvp"] = f
        return f

    def vmap(self, f: Rule) -> Rule:
        """Sets the rule from `(inputs, axes)` to `(outputs, out_axes)`. The axis of an unmapped array is None."""
        self._rules["vmap"] = f
        return f

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = _Call(self._function, self._rules, _trees.skeleton(args), _trees.skeleton(kwargs))
        rules = (getattr(call, name) if name in self._rules else None for name in ("vjp", "jvp", "vmap"))
        constants = [stop_gradient(a) for a in _trees.arrays(kwargs)]
        values = _native._custom(_trees.arrays(args) + constants, call.function, *rules)
        return _trees.filled(call.output, values)


def _one_for_each(skeleton: Any, gradients: Any, primals: Iterator[array]) -> list[array]:
    """The arrays of `gradients`: by key, and with zeros for None, as far as it has the skeleton's structure."""
    if isinstance(skeleton, _trees.BRANCHES):
        keys = _trees.keys(skeleton)
        if isinstance(gradients, _trees.BRANCHES) and keys == _trees.keys(gradients):
            return [found for key in keys for found in _one_for_each(skeleton[key], gradients[key], primals)]
    own = [next(primals) for leaf in _trees.leaves(skeleton) if leaf is _trees.HOLE]
    return [zeros_like(primal) for primal in own] if gradients is None or not own else _trees.arrays(gradients)


class _Call:
    """The function and its rules over lists of arrays: the positional arguments', and then the keyword arguments'.

    The graph keeps this, so it has only skeletons.
    """

    def __init__(
        self, function: Callable[..., Any], rules: dict[str, Callable[..., Any]], args: Any, kwargs: dict[str, Any]
    ) -> None:
        self._function, self._rules, self._args, self._kwargs = function, rules, args, kwargs
        self._primals = args[0] if len(args) == 1 else args
        self._count = sum(leaf is _trees.HOLE for leaf in _trees.leaves(args))
        self.output: Any = None

    def _keywords(self, arrays: list[array]) -> Any:
        return _trees.filled(self._kwargs, arrays[self._count :])

    def function(self, arrays: list[array]) -> list[array]:
        output = self._function(*_trees.filled(self._args, arrays), **self._keywords(arrays))
        self.output = _trees.skeleton(output)
        return _trees.arrays(output)

    def vjp(self, arrays: list[array], cotangents: list[array], outputs: list[array]) -> list[array]:
        trees = (_trees.filled(self.output, values) for values in (cotangents, outputs))
        gradients = self._rules["vjp"](_trees.filled(self._primals, arrays), *trees, **self._keywords(arrays))
        return _one_for_each(self._primals, gradients, iter(arrays)) + [zeros_like(a) for a in arrays[self._count :]]

    def jvp(self, arrays: list[array], tangents: list[array | None]) -> list[array]:
        return _trees.arrays(self._apply("jvp", arrays, tangents))

    def vmap(self, arrays: list[array]) -> list[array]:
        is_batch_of_one = all(len(a) == 1 for a in arrays)
        axes = [0 if len(a) != 1 or is_batch_of_one else None for a in arrays]
        if any(len(a) != 1 for a in arrays[self._count :]):
            raise ValueError("[custom_function] the vmap rule cannot be given a keyword argument that is mapped")
        axes[self._count :] = [None] * (len(arrays) - self._count)
        answer = self._apply("vmap", [a if axis == 0 else a[0] for a, axis in zip(arrays, axes)], axes)
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise ValueError("[custom_function] the vmap rule must return (outputs, out_axes)")
        outputs, out_axes = map(_trees.leaves, answer)
        if len(outputs) != len(out_axes):
            raise ValueError(f"[custom_function] the vmap rule gave {len(out_axes)} axes for {len(outputs)} outputs")
        pairs = [(output, axis) for output, axis in zip(outputs, out_axes) if isinstance(output, array)]
        return [expand_dims(output, 0) if axis is None else moveaxis(output, axis, 0) for output, axis in pairs]

    def _apply(self, rule: str, arrays: list[array], beside: Sequence[object]) -> Any:
        """Calls a rule on the primals, and on a like tree with something for each array and None for other leaves."""
        remaining = iter(beside)
        second = _trees.map_leaves(lambda leaf: next(remaining) if leaf is _trees.HOLE else None, self._primals)
        return self._rules[rule](_trees.filled(self._primals, arrays), second, **self._keywords(arrays))


def checkpoint(fun: Callable[P, R]) -> Callable[P, R]:
    """The function that does what `fun` does, but keeps none of its intermediate values for the backward pass.

    That pass calls `fun` again, with the same random draws. Only arguments get gradients: an array that `fun` closes
    over gets zero.
    """
    recomputed = custom_function(lambda args, kwargs: fun(*args, **kwargs))

    @functools.wraps(fun, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = recomputed(args, kwargs)
        return result

    return call
