"""The base class of layers and models."""

import os
import textwrap
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar, Self

from ... import core as mx
from ...core import _native
from ...utils import tree_flatten, tree_unflatten

__all__ = ["Module"]

Filter = Callable[["Module", str, Any], bool]
Keys = str | list[str] | None

_WALKED = (dict, list)
_PARAMETERS = (mx.array, dict, list)
_MEMBERS = (mx.array, dict, list, tuple)


def _is_floating(dtype: mx.Dtype) -> bool:
    return mx.issubdtype(dtype, mx.floating)


class Module(dict[str, Any]):
    """A layer or a model: a dict of its arrays and of other modules, which are also its attributes.

    A subclass calls `super().__init__()`, assigns its members, and defines `__call__`. Members may sit in lists and
    dicts. Every array is a parameter, unless its attribute's name starts with an underscore, and is trained unless it
    is frozen.
    """

    __call__: Callable[..., Any]

    #: Parameters that the layer keeps up to date by itself, and that therefore always stay frozen.
    _statistics: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self._no_grad = set(self._statistics)
        self._training = True

    def __getattr__(self, key: str) -> Any:
        if key in self:
            return self[key]
        return super().__getattribute__(key)  # raises, and says why if it was a property that failed

    def __setattr__(self, key: str, val: Any) -> None:
        if isinstance(val, _MEMBERS):
            self.__dict__.pop(key, None)
            self[key] = val
        else:
            super().__setattr__(key, val)
            self.pop(key, None)

    def __delattr__(self, name: str) -> None:
        if name in self:
            del self[name]
        else:
            super().__delattr__(name)

    def _extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = [textwrap.indent(f"({path}): {child!r}", "  ") for path, child in self._named_children()]
        inside = "\n".join([self._extra_repr(), *lines, ""]) if lines else self._extra_repr()
        return f"{type(self).__name__}({inside})"

    @property
    def training(self) -> bool:
        """Whether layers such as dropout and batch norm act as in training."""
        return self._training

    @property
    def state(self) -> Self:
        """All members, private ones too, and not a copy: for `mx.eval`, and for the captures of `mx.compile`."""
        return self

    def train(self, mode: bool = True) -> Self:
        """Puts this module and those within it into training mode, or out of it."""
        return self.apply_to_modules(lambda _, module: module._set_training_mode(mode))

    def eval(self) -> Self:
        """Puts this module and those within it into evaluation mode."""
        return self.train(False)

    def _set_training_mode(self, mode: bool) -> None:
        self._training = mode

    def _describe_mode(self) -> Hashable:
        """What a compiled function that captures this module is traced again for."""
        return self.__dict__.get("_training"), *self.__dict__.get("_no_grad", ())

    # Selecting members

    @staticmethod
    def is_module(value: Any) -> bool:
        """Whether `value` is a module."""
        return isinstance(value, Module)

    @staticmethod
    def valid_child_filter(module: "Module", key: str, value: Any) -> bool:
        """The filter that keeps whatever is or may hold a module."""
        return isinstance(value, _WALKED)

    @staticmethod
    def valid_parameter_filter(module: "Module", key: str, value: Any) -> bool:
        """The filter that keeps whatever is or may hold a parameter."""
        return isinstance(value, _PARAMETERS) and not key.startswith("_")

    @staticmethod
    def trainable_parameter_filter(module: "Module", key: str, value: Any) -> bool:
        """The filter that keeps whatever is or may hold a parameter that is not frozen."""
        return key not in module._no_grad and Module.valid_parameter_filter(module, key, value)

    def filter_and_map(
        self, filter_fn: Filter, map_fn: Callable[[Any], Any] | None = None, is_leaf_fn: Filter | None = None
    ) -> dict[str, Any]:
        """A tree of the members that `filter_fn(module, path, value)` keeps, with `map_fn` applied to its leaves.

        The path starts at the nearest module. In a list or a plain dict, `{}` stands for what was left out.
        `is_leaf_fn`, called like the filter, stops the descent.
        """
        return {
            key: self._selected(key, value, filter_fn, map_fn, is_leaf_fn)
            for key, value in self.items()
            if filter_fn(self, key, value)
        }

    def _selected(
        self, path: str, value: Any, keep: Filter, map_fn: Callable[[Any], Any] | None, is_leaf: Filter | None
    ) -> Any:
        if is_leaf(self, path, value) if is_leaf else not isinstance(value, _WALKED):
            return map_fn(value) if map_fn else value
        if isinstance(value, Module):
            return value.filter_and_map(keep, map_fn, is_leaf)
        if not isinstance(value, _WALKED):
            raise RuntimeError(f"[filter_and_map] {path} is no leaf, but a {type(value).__name__} has no members")
        selected = {}
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            below = f"{path}.{key}"
            selected[key] = self._selected(below, item, keep, map_fn, is_leaf) if keep(self, below, item) else {}
        return selected if isinstance(value, dict) else list(selected.values())

    def parameters(self) -> dict[str, Any]:
        """The tree of all parameters, those of inner modules included."""
        return self.filter_and_map(self.valid_parameter_filter)

    def trainable_parameters(self) -> dict[str, Any]:
        """The tree of the parameters that are not frozen."""
        return self.filter_and_map(self.trainable_parameter_filter)

    def children(self) -> dict[str, Any]:
        """The tree of the modules directly within this one."""
        return self.filter_and_map(self.valid_child_filter, is_leaf_fn=lambda _, __, value: isinstance(value, Module))

    def leaf_modules(self) -> dict[str, Any]:
        """The tree of the inner modules that hold no others."""
        return self.filter_and_map(
            self.valid_child_filter,
            is_leaf_fn=lambda _, __, value: isinstance(value, Module) and not value._named_children(),
        )

    def _named_children(self) -> list[tuple[str, "Module"]]:
        return tree_flatten(self.children(), is_leaf=self.is_module)

    def apply_to_modules(self, apply_fn: Callable[[str, "Module"], Any]) -> Self:
        """Calls `apply_fn(path, module)` on this module, whose path is empty, and on all within it."""
        waiting: list[tuple[str, Module]] = [("", self)]
        while waiting:
            path, module = waiting.pop()
            apply_fn(path, module)
            waiting += [(f"{path}.{key}" if path else key, child) for key, child in module._named_children()]
        return self

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module and all within it, each with its path."""
        found: list[tuple[str, Module]] = []
        self.apply_to_modules(lambda path, module: found.append((path, module)))
        return found

    def modules(self) -> list["Module"]:
        """This module and all within it."""
        return [module for _, module in self.named_modules()]

    # Replacing members

    def update(self, parameters: dict[str, Any], strict: bool = True) -> Self:  # type: ignore[override]
        """Replaces the parameters that the tree has. If `strict`, any other leaf in it is an error."""
        _replace(self, parameters, mx.array, strict)
        return self

    def update_modules(self, modules: dict[str, Any], strict: bool = True) -> Self:
        """Replaces the inner modules that the tree has. If `strict`, any other leaf in it is an error."""
        _replace(self, modules, Module, strict)
        return self

    def apply(self, map_fn: Callable[[mx.array], mx.array], filter_fn: Filter | None = None) -> Self:
        """Replaces each parameter, or each array that `filter_fn` keeps, by `map_fn` of it."""
        return self.update(self.filter_and_map(filter_fn or self.valid_parameter_filter, map_fn))

    def set_dtype(self, dtype: mx.Dtype, predicate: Callable[[mx.Dtype], bool] | None = _is_floating) -> None:
        """Casts the parameters whose dtype meets `predicate`: by default the floats, and with None all."""
        self.apply(lambda x: x.astype(dtype) if predicate is None or predicate(x.dtype) else x)

    # Freezing

    def freeze(self, *, recurse: bool = True, keys: Keys = None, strict: bool = False) -> Self:
        """Takes parameters out of training: all, or those named by `keys`, in inner modules too if `recurse`.

        If `strict`, a key that none of those modules has is a `KeyError`.
        """
        modules, names = self._chosen(recurse, keys, strict)
        for module in modules:
            module._no_grad.update(module._own_parameter_paths() if names is None else names)
        return self

    def unfreeze(self, *, recurse: bool = True, keys: Keys = None, strict: bool = False) -> Self:
        """Undoes `freeze`, for the parameters that the same arguments choose."""
        modules, names = self._chosen(recurse, keys, strict)
        for module in modules:
            module._no_grad -= module._no_grad if names is None else set(names)
            module._no_grad.update(module._statistics)
        return self

    def _chosen(self, recurse: bool, keys: Keys, strict: bool) -> tuple[list["Module"], list[str] | None]:
        modules = self.modules() if recurse else [self]
        names = [keys] if isinstance(keys, str) else keys
        for name in names if names and strict else ():
            if not any(name in module for module in modules):
                raise KeyError(f"{type(self).__name__} has no member {name!r}")
        return list(modules), names

    def _own_parameter_paths(self) -> list[str]:
        own = self.filter_and_map(
            lambda module, key, value: not isinstance(value, Module) and self.valid_parameter_filter(module, key, value)
        )
        return [path for path, _ in tree_flatten(own)]

    # Files

    def save_weights(self, file: str | os.PathLike[str]) -> None:
        """Saves the parameters by their paths, in an npz or safetensors file, which is replaced atomically."""
        weights, name = tree_flatten(self.parameters(), destination={}), os.fspath(file)
        if name.endswith(".safetensors"):
            mx.save_safetensors(name, weights)
        elif name.endswith(".npz"):
            _native._save(name, "npz", weights)  # `savez` cannot take the name "file"
        else:
            raise ValueError(f"[save_weights] {name} must end in .npz or .safetensors")

    def load_weights(
        self,
        file_or_weights: str | os.PathLike[str] | Iterable[tuple[str, mx.array]] | Mapping[str, mx.array],
        strict: bool = True,
    ) -> Self:
        """Sets parameters from an npz or safetensors file, or from pairs of a path and an array.

        If `strict`, paths and shapes must be exactly this module's, or nothing is changed. Otherwise paths that
        name no parameter are passed over.
        """
        weights = mx.load(file_or_weights) if isinstance(file_or_weights, str | os.PathLike) else dict(file_or_weights)
        if not isinstance(weights, dict):
            raise ValueError(f"[load_weights] {file_or_weights} holds one array, and no names")
        _check_weights(weights, tree_flatten(self.parameters(), destination={}), strict)
        return self.update(tree_unflatten(weights), strict=False)


def _check_weights(weights: dict[str, Any], parameters: dict[str, mx.array], strict: bool) -> None:
    for path, weight in weights.items():
        if path in parameters and not isinstance(weight, mx.array):
            raise ValueError(f"[load_weights] {path} must be an array, not a {type(weight).__name__}; use mx.array")
    if not strict:
        return
    if surplus := weights.keys() - parameters.keys():
        raise ValueError(f"[load_weights] the model has no {', '.join(sorted(surplus))}")
    if missing := parameters.keys() - weights.keys():
        raise ValueError(f"[load_weights] the weights lack {', '.join(sorted(missing))}")
    for path, parameter in parameters.items():
        if (found := weights[path].shape) != parameter.shape:
            raise ValueError(f"[load_weights] {path} must be an array of shape {parameter.shape}, not {found}")


def _replace(members: Any, tree: Any, kind: type, strict: bool) -> None:
    """Replaces those of `members`, a dict or list, that are of this `kind` and have a counterpart in `tree`."""
    named = isinstance(members, dict)
    for key, new in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if named and isinstance(key, int) and key not in members:
            key = str(key)  # `tree_unflatten` makes a list of a dict whose keys are numerals
        old = members.get(key) if named else members[key] if key in range(len(members)) else None
        if isinstance(old, kind) and isinstance(new, kind):
            members[key] = new
        elif isinstance(old, _WALKED) and isinstance(new, _WALKED):
            _replace(old, new, kind, strict)
        elif strict and not (type(new) is dict and not new):  # `{}` stands for what a filter left out
            there = "nothing" if old is None else f"a {type(old).__name__}"
            raise ValueError(f"[update] got a {type(new).__name__} for {key!r}, where the module has {there}")
