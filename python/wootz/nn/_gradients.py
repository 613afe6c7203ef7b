"""Gradients across the members of a group. `wootz.nn.utils` has these names."""

from typing import Any

from .. import core as mx
from ..optimizers.clipping import clipped, squared_norm
from ..utils import tree_flatten, tree_map

__all__ = ["average_gradients", "clip_grad_norm_sharded"]


def average_gradients(
    gradients: Any,
    group: mx.distributed.Group | None = None,
    all_reduce_size: int = 32 * 1024**2,
    communication_stream: mx.Stream | None = None,
) -> Any:
    """The mean of every member's tree of gradients. Small arrays share an exchange until they hold `all_reduce_size`
    bytes."""
    arrays = [gradient for _, gradient in tree_flatten(gradients)]
    means = iter(mx.distributed._average(arrays, group, all_reduce_size, communication_stream))
    return tree_map(lambda _: next(means), gradients)


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: mx.distributed.Group | None = None
) -> tuple[Any, mx.array]:
    """As `optimizers.clip_grad_norm`, for gradients of which each member has a part: the norm is that of the whole."""
    return clipped(gradients, max_norm, mx.distributed.all_sum(squared_norm(gradients), group=group))
