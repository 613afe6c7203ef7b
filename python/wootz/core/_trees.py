"""Trees: nested lists, tuples and dicts, whose leaves are arrays or anything else."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

from ._native import array

BRANCHES = (list, tuple, dict)
#: Stands for an array in a skeleton.
HOLE = object()


def keys(tree: Any) -> Any:
    """What a branch is indexed by. Two dicts' keys are equal in any order."""
    return tree.keys() if isinstance(tree, dict) else range(len(tree))


def like(tree: Any, children: list[Any]) -> Any:
    """A branch of the same class and keys as `tree`, so that a module stays one, around other children."""
    if isinstance(tree, dict):
        other = {} if type(tree) is dict else copy.copy(tree)
        for key, child in zip(tree, children):
            other[key] = child
        return other
    if isinstance(tree, list):
        return children
    return getattr(tree, "_make", tuple)(children)  # a named tuple stays one


def map_leaves(visit: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, BRANCHES):
        return visit(tree)
    return like(tree, [map_leaves(visit, child) for child in (tree.values() if isinstance(tree, dict) else tree)])


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, BRANCHES):
        return [tree]
    return [leaf for child in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(child)]


def with_leaves(tree: Any, others: Iterable[Any]) -> Any:
    remaining = iter(others)
    return map_leaves(lambda _: next(remaining), tree)


def arrays(tree: Any) -> list[array]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, array)]


def skeleton(tree: Any) -> Any:
    """The tree with holes for its arrays. Unlike the tree, it keeps no memory alive."""
    return map_leaves(lambda leaf: HOLE if isinstance(leaf, array) else leaf, tree)


def filled(skeleton: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining) if leaf is HOLE else leaf, skeleton)
