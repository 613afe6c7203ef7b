"""Layers whose parameters are shared out among the members of a group."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from ... import core as mx
from ...utils import tree_flatten, tree_map_with_path, tree_unflatten
from ._settings import initial_weight
from .base import Module
from .linear import affine
from .quantized import Packed

__all__ = [
    "AllToShardedLinear",
    "FullyShardedModule",
    "QuantizedAllToShardedLinear",
    "QuantizedShardedToAllLinear",
    "ShardedToAllLinear",
    "fully_shard",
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


def _between_groups(layer: Packed, at: float) -> float:
    """A place among a layer's inputs as a fraction, which is the same for its codes and its scales."""
    inputs = layer._shape()[1]
    index = round(at * inputs) if isinstance(at, float) else at
    if index % layer.group_size:
        raise ValueError(f"cannot start a segment at input {index}, within a group of {layer.group_size}")
    return index / inputs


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
        _layers(sharding)
    if sharding == "sharded-to-all" and isinstance(module, Packed) and not isinstance(segments, int):
        segments = [_between_groups(module, at) for at in segments]
    shards: dict[str, Any] = tree_map_with_path(shard, module.parameters())
    return shards


class _Sharded(Module):
    _sharding: ClassVar[str]
    #: The axis of the weight that is sharded.
    _axis: ClassVar[int]

    def _own_weight(self, input_dims: int, output_dims: int, group: Group | None) -> mx.array:
        """Joins the group, and draws this member's part of the weight."""
        self.group = group or mx.distributed.init()
        shape = [output_dims, input_dims]
        shape[self._axis] = _share(shape[self._axis], self.group, ("the output", "the input")[self._axis])
        return initial_weight(input_dims, *shape)

    def _whole_repr(self, shape: list[int]) -> str:
        shape[self._axis] *= self.group.size()
        return f"input_dims={shape[1]}, output_dims={shape[0]}, bias={'bias' in self}"


class _ShardedLinear(_Sharded):
    def __init__(self, input_dims: int, output_dims: int, bias: bool = True, group: Group | None = None) -> None:
        super().__init__()
        self.weight = self._own_weight(input_dims, output_dims, group)
        if bias:
            # A bias that all members have must start the same in each.
            self.bias = mx.zeros(output_dims) if self._axis else initial_weight(input_dims, len(self.weight))

    @classmethod
    def from_linear(cls, linear_layer: Module, *, segments: Segments = 1, group: Group | None = None) -> Self:
        """This member's part of a `Linear`, which every member has the same of."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, "bias" in linear_layer, group)
        return layer.update(_sharded_parameters(linear_layer, cls._sharding, segments, layer.group))

    def _extra_repr(self) -> str:
        return self._whole_repr(list(self.weight.shape))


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


class _QuantizedShardedLinear(_Sharded, Packed):
    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int = 64,
        bits: int = 4,
        mode: str = "affine",
        group: Group | None = None,
    ) -> None:
        super().__init__()
        self._pack(self._own_weight(input_dims, output_dims, group), group_size, bits, mode)
        if bias:
            self.bias = mx.zeros(len(self.weight))
            self.freeze()

    @classmethod
    def from_quantized_linear(
        cls, quantized_linear_layer: Module, *, segments: Segments = 1, group: Group | None = None
    ) -> Self:
        """This member's part of a `QuantizedLinear`, which every member has the same of."""
        whole = quantized_linear_layer
        output_dims, input_dims = whole._shape()
        layer = cls(input_dims, output_dims, "bias" in whole, whole.group_size, whole.bits, whole.mode, group)
        return layer.update(_sharded_parameters(whole, cls._sharding, segments, layer.group))

    def unfreeze(self, *args: Any, **kwargs: Any) -> Self:
        """Unfreezes any modules within this one. Its own parameters stay frozen."""
        return super().unfreeze(*args, **kwargs).freeze(recurse=False)

    def _extra_repr(self) -> str:
        return f"{self._whole_repr(self._shape())}, {self._format_repr()}"


class QuantizedAllToShardedLinear(_QuantizedShardedLinear):
    """An `AllToShardedLinear` with a packed weight."""

    _sharding, _axis = "all-to-sharded", 0

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(self._product(sum_gradients(self.group)(x)))


class QuantizedShardedToAllLinear(_QuantizedShardedLinear):
    """A `ShardedToAllLinear` with a packed weight. Each member's inputs must be whole groups."""

    _sharding, _axis = "sharded-to-all", 1

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(mx.distributed.all_sum(self._product(x), group=self.group))


def _layers(sharding: str) -> tuple[type[_ShardedLinear], type[_QuantizedShardedLinear]]:
    for layers in (AllToShardedLinear, QuantizedAllToShardedLinear), (ShardedToAllLinear, QuantizedShardedToAllLinear):
        if layers[0]._sharding == sharding:
            return layers
    raise ValueError(f"sharding must be 'all-to-sharded' or 'sharded-to-all', not {sharding!r}")


def shard_linear(module: Module, sharding: str, *, segments: Segments = 1, group: Group | None = None) -> Module:
    """A new layer, "all-to-sharded" or "sharded-to-all", with this member's part of a `Linear` or `QuantizedLinear`.

    Each of the `segments` is sharded by itself: a fused query, key and value matrix has 3.
    """
    dense, packed = _layers(sharding)
    convert = packed.from_quantized_linear if isinstance(module, Packed) else dense.from_linear
    return convert(module, segments=segments, group=group)


def shard_inplace(module: Module, sharding: str | Rule, *, segments: Segments = 1, group: Group | None = None) -> None:
    """Replaces a module's parameters by this member's parts. Communicating is left to the module.

    `sharding` is as for `shard_linear`, or a function of a parameter's path and value that gives its axis, a pair of
    that and its segments, or None to leave it whole.
    """
    module.update(_sharded_parameters(module, sharding, segments, group or mx.distributed.init()))


def _unwrapped_parameters(module: Module) -> dict[str, mx.array]:
    """The parameters by path, without those that an inner `FullyShardedModule` looks after."""

    def is_kept(owner: Module, key: str, value: Any) -> bool:
        return Module.valid_parameter_filter(owner, key, value) and not isinstance(value, FullyShardedModule)

    return dict(tree_flatten(module.filter_and_map(is_kept)))


def _gathered(shards: list[mx.array], group: Group) -> list[mx.array]:
    """The wholes of shards of one dtype, in one exchange. A shard's gradient is the mean over the members."""

    @mx.custom_function
    def gather(row: mx.array) -> mx.array:
        return mx.distributed.all_gather(row, group=group)

    @gather.vjp
    def scatter(row: mx.array, cotangent: mx.array, rows: mx.array) -> mx.array:
        return mx.distributed.sum_scatter(cotangent / group.size(), group=group)

    rows, start, wholes = gather(mx.concatenate([shard.reshape(1, shard.size) for shard in shards], 1)), 0, []
    for shard in shards:
        wholes.append(rows[:, start : start + shard.size].reshape(group.size() * len(shard), *shard.shape[1:]))
        start += shard.size
    return wholes


class FullyShardedModule(Module):
    """A module of whose parameters each member keeps and trains a part, cut along the first axis.

    A call gathers them, with floats cast to `compute_dtype` if there is one. Their gradients come back sharded, and
    averaged over the group.
    """

    def __init__(self, module: Module, group: Group | None = None, compute_dtype: mx.Dtype | None = None) -> None:
        super().__init__()
        self.group = group or mx.distributed.init()
        self.compute_dtype = compute_dtype
        shards = {path: _shard(path, whole, 0, 1, self.group) for path, whole in _unwrapped_parameters(module).items()}
        self.module = module.update(tree_unflatten(shards))

    def _extra_repr(self) -> str:
        return f"num_sharded_params={len(_unwrapped_parameters(self.module))}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_wholes(self.module, args, kwargs)

    def as_linear(self, *args: Any, **kwargs: Any) -> Any:
        """The `as_linear` of a wrapped `Embedding`."""
        return self._with_wholes(self.module.as_linear, args, kwargs)

    def _with_wholes(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shards = _unwrapped_parameters(self.module)
        by_dtype: dict[mx.Dtype, dict[str, mx.array]] = {}
        for path, shard in shards.items():
            if self.compute_dtype is not None and mx.issubdtype(shard.dtype, mx.floating):
                shard = shard.astype(self.compute_dtype)
            by_dtype.setdefault(shard.dtype, {})[path] = shard
        wholes: dict[str, mx.array] = {}
        for alike in by_dtype.values():
            wholes.update(zip(alike, _gathered(list(alike.values()), self.group)))
        self.module.update(tree_unflatten(wholes))
        try:
            return method(*args, **kwargs)
        finally:
            # What the call replaced, such as a running mean, is sharded anew.
            now = _unwrapped_parameters(self.module)
            for path in [path for path in shards if now[path] is not wholes[path]]:
                shards[path] = _shard(path, now[path], 0, 1, self.group).astype(shards[path].dtype)
            self.module.update(tree_unflatten(shards))


def fully_shard(module: Module, *, group: Group | None = None, compute_dtype: mx.Dtype | None = None) -> Module:
    """`module` in a `FullyShardedModule`, or itself if it is one or there is nothing to shard."""
    if isinstance(module, FullyShardedModule) or not _unwrapped_parameters(module):
        return module
    return FullyShardedModule(module, group, compute_dtype)
