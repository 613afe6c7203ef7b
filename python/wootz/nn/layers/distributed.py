"""Layers whose parameters are shared out among the members of a group."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from ... import core as mx
from ...utils import tree_map_with_path
from ._settings import initial_weight
from .base import Module
from .linear import affine

__all__ = [
    "AllToShardedLinear",
    "ShardedToAllLinear",
    "shard_inplace",
    "shard_linear",
    "sum_gradients",
]

Group = mx.distributed.Group
#: The parts of an axis that are each sharded: their number, or the indices or fractions at which they meet.
Segments = int | list[int] | list[float]
#: Given a parameter's path and value: its axis, that and its segments, or None to leave it whole.
Rule = Callable[[str, mx.array], int | tuple[int, Segments] | None]


def sum_gradients(group: Group | None) -> Callable[[mx.array], mx.array]:
    """The function that returns its argument, and sums its gradient over the group."""
    return lambda x: mx.distributed._sum_gradients(x, group)


def _share(length: int, group: Group, what: str) -> int:
    if length % group.size():
        raise ValueError(f"cannot shard {what}, of length {length}, among {group.size()} members")
    return length // group.size()


def _shard(path: str, whole: mx.array, axis: int, segments: Segments, group: Group) -> mx.array:
    """This member's part of each segment."""
    if whole.ndim == 0:
        raise ValueError(f"cannot shard {path}, which is a scalar")
    if isinstance(segments, int):
        parts = mx.split(whole, segments, axis)
    else:
        parts = mx.split(
            whole, [round(at * whole.shape[axis]) if isinstance(at, float) else at for at in segments], axis
        )
    for part in parts:
        _share(part.shape[axis], group, f"{'a segment of ' if len(parts) > 1 else ''}axis {axis} of {path}")
    shard = mx.concatenate([mx.split(part, group.size(), axis)[group.rank()] for part in parts], axis)
    return mx.where(True, shard, shard)  # a copy, since a view would keep the whole alive


def _sharded_parameters(module: Module, sharding: str | Rule, segments: Segments, group: Group) -> dict[str, Any]:
    def by_name(path: str, whole: mx.array) -> tuple[int, Segments] | None:
        if sharding == "all-to-sharded":
            return -1 if path.endswith("bias") else max(whole.ndim - 2, 0), segments
        return None if path.endswith("bias") else (-1, segments)

    def shard(path: str, whole: mx.array) -> mx.array:
        cut = by_name(path, whole) if isinstance(sharding, str) else sharding(path, whole)
        if cut is None:
            return whole
        axis, parts = (cut, 1) if isinstance(cut, int) else cut
        return _shard(path, whole, axis, parts, group)

    if isinstance(sharding, str):
        _layer(sharding)
    shards: dict[str, Any] = tree_map_with_path(shard, module.parameters())
    return shards


class _ShardedLinear(Module):
    _sharding: ClassVar[str]
    #: The axis of the weight that is sharded.
    _axis: ClassVar[int]

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True, group: Group | None = None) -> None:
        super().__init__()
        self.group = group or mx.distributed.init()
        shape = [output_dims, input_dims]
        shape[self._axis] = _share(shape[self._axis], self.group, ("the output", "the input")[self._axis])
        self.weight = initial_weight(input_dims, *shape)
        if bias:
            # A bias that all members have must start the same in each.
            self.bias = mx.zeros(output_dims) if self._axis else initial_weight(input_dims, shape[0])

    @classmethod
    def from_linear(cls, linear_layer: Module, *, segments: Segments = 1, group: Group | None = None) -> Self:
        """This member's part of a `Linear`, which every member has the same of."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, "bias" in linear_layer, group)
        return layer.update(_sharded_parameters(linear_layer, cls._sharding, segments, layer.group))

    def _extra_repr(self) -> str:
        shape = list(self.weight.shape)
        shape[self._axis] *= self.group.size()
        return f"input_dims={shape[1]}, output_dims={shape[0]}, bias={'bias' in self}"


class AllToShardedLinear(_ShardedLinear):
    """A `Linear` whose input all members have, and of whose output each computes a part.

    The input's gradient is summed over the group.
    """

    _sharding, _axis = "all-to-sharded", 0

    def __call__(self, x: mx.array) -> mx.array:
        return affine(sum_gradients(self.group)(x), self["weight"], self.get("bias"))


class ShardedToAllLinear(_ShardedLinear):
    """A `Linear` of whose input each member has a part. All get the same output."""

    _sharding, _axis = "sharded-to-all", 1

    def __call__(self, x: mx.array) -> mx.array:
        y = mx.distributed.all_sum(x @ self.weight.T, group=self.group)
        return y + self.bias if "bias" in self else y


def _layer(sharding: str) -> type[_ShardedLinear]:
    for layer in AllToShardedLinear, ShardedToAllLinear:
        if layer._sharding == sharding:
            return layer
    raise ValueError(f"sharding must be 'all-to-sharded' or 'sharded-to-all', not {sharding!r}")


def shard_linear(module: Module, sharding: str, *, segments: Segments = 1, group: Group | None = None) -> Module:
    """A new layer, "all-to-sharded" or "sharded-to-all", with this member's part of a `Linear`.

    Each of the `segments` is sharded by itself: a fused query, key and value matrix has 3.
    """
    return _layer(sharding).from_linear(module, segments=segments, group=group)


def shard_inplace(module: Module, sharding: str | Rule, *, segments: Segments = 1, group: Group | None = None) -> None:
    """Replaces a module's parameters by this member's parts. Communicating is left to the module.

    `sharding` is as for `shard_linear`, or a function of a parameter's path and value that gives its axis, a pair of
    that and its segments, or None to leave it whole.
    """
    module.update(_sharded_parameters(module, sharding, segments, group or mx.distributed.init()))
