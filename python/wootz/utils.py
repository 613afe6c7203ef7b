"""Trees: lists, tuples and dicts nested to any depth. Anything else is a leaf.

A leaf's path is the keys and positions that lead to it, joined by dots, such as `layers.0.weight`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any, overload

__all__ = ["tree_flatten", "tree_map", "tree_map_with_path", "tree_merge", "tree_reduce", "tree_unflatten"]

IsLeaf = Callable[[Any], bool] | None

_BRANCHES = (dict, list, tuple)
# Paths come from files, where one long number must not fill the memory.
_MOST_GAPS = 1 << 16


def _children(branch: Any) -> Iterable[tuple[Any, Any]]:
    return branch.items() if isinstance(branch, dict) else enumerate(branch)


def _like(branch: Any, children: list[Any]) -> Any:
    """A branch of the same kind, with the same keys, around other children."""
    if isinstance(branch, dict):
        return dict(zip(branch, children))
    return getattr(branch, "_make", type(branch))(children)  # a named tuple stays one


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `tree`, of `fn(leaf, *others)`, where the others are at the same place in each of `rest`.

    Those trees may hold more than `tree`. A branch for which `is_leaf` is true goes to `fn` whole.
    """
    if (is_leaf and is_leaf(tree)) or not isinstance(tree, _BRANCHES):
        return fn(tree, *rest)
    mapped = [tree_map(fn, child, *[other[key] for other in rest], is_leaf=is_leaf) for key, child in _children(tree)]
    return _like(tree, mapped)


def tree_map_with_path(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None, path: Any = None) -> Any:
    """As `tree_map`, but `fn` first gets the leaf's path, which starts with `path`."""
    if (is_leaf and is_leaf(tree)) or not isinstance(tree, _BRANCHES):
        return fn(path, tree, *rest)
    start = f"{path}." if path else ""
    mapped = [
        tree_map_with_path(fn, child, *[other[key] for other in rest], is_leaf=is_leaf, path=f"{start}{key}")
        for key, child in _children(tree)
    ]
    return _like(tree, mapped)


def _leaves(node: Any, path: str, is_leaf: IsLeaf) -> Iterator[tuple[str, Any]]:
    if (is_leaf and is_leaf(node)) or not isinstance(node, _BRANCHES):
        yield path[1:], node
    else:
        for key, child in _children(node):
            yield from _leaves(child, f"{path}.{key}", is_leaf)


@overload
def tree_flatten(
    tree: Any, prefix: str = "", is_leaf: IsLeaf = None, destination: list[tuple[str, Any]] | None = None
) -> list[tuple[str, Any]]: ...
@overload
def tree_flatten(
    tree: Any, prefix: str = "", is_leaf: IsLeaf = None, *, destination: dict[str, Any]
) -> dict[str, Any]: ...
def tree_flatten(tree: Any, prefix: str = "", is_leaf: IsLeaf = None, destination: Any = None) -> Any:
    """Each leaf with its path, as pairs in a new list or added to `destination`, a list or dict.

    `prefix` starts every path, without its first character: `".model"` gives `model.weight`.
    """
    pairs = list(_leaves(tree, prefix, is_leaf))
    if destination is None:
        return pairs
    if isinstance(destination, list):
        destination.extend(pairs)
    elif isinstance(destination, dict):
        destination.update(pairs)
    else:
        raise ValueError(f"[tree_flatten] the destination must be a list or a dict, not {type(destination).__name__}")
    return destination


def tree_unflatten(tree: Iterable[tuple[str, Any]] | Mapping[str, Any]) -> Any:
    """The tree that has these leaves at these paths. Keys that are all positions make a list, with `{}` in its gaps."""
    leaves = dict(tree)
    if leaves.keys() == {""}:
        return leaves[""]
    groups: dict[str, dict[str, Any]] = {}
    for path, leaf in leaves.items():
        key, _, below = path.partition(".")
        groups.setdefault(key, {})[below] = leaf
    children = {key: tree_unflatten(group) for key, group in groups.items()}
    if all(key.isdecimal() and key == str(int(key)) for key in children):
        last = max(map(int, children), default=-1)
        if last - len(children) >= _MOST_GAPS:
            raise ValueError(f"[tree_unflatten] the position {last} would leave more than {_MOST_GAPS} gaps in a list")
        return [children.get(str(position), {}) for position in range(last + 1)]
    return children


def tree_reduce(fn: Callable[[Any, Any], Any], tree: Any, initializer: Any = None, is_leaf: IsLeaf = None) -> Any:
    """The leaves folded by `fn(total, leaf)`, starting from `initializer` or else from the first of them."""
    total = initializer
    for _, leaf in tree_flatten(tree, is_leaf=is_leaf):
        total = leaf if total is None else fn(total, leaf)
    return total


def _is_vacant(node: Any) -> bool:
    return node is None or (isinstance(node, _BRANCHES) and not node)


def tree_merge(tree_a: Any, tree_b: Any, merge_fn: Callable[[Any, Any], Any] | None = None) -> Any:
    """One tree with the leaves of both. Where both have one, it is `merge_fn(a, b)`, or without that an error."""
    if _is_vacant(tree_b):
        return tree_b if tree_a is None else tree_a
    if _is_vacant(tree_a):
        return tree_b
    if isinstance(tree_a, dict) and isinstance(tree_b, dict):
        return {key: tree_merge(tree_a.get(key), tree_b.get(key), merge_fn) for key in tree_a | tree_b}
    if isinstance(tree_a, list | tuple) and isinstance(tree_b, list | tuple):
        return _like(tree_a, [tree_merge(a, b, merge_fn) for a, b in zip_longest(tree_a, tree_b)])
    if merge_fn is None:
        raise ValueError("[tree_merge] both trees have a leaf in the same place; pass a merge_fn")
    return merge_fn(tree_a, tree_b)
