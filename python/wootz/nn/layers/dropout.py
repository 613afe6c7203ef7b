"""Layers that zero parts of their input at random, in training mode only."""

from typing import ClassVar

from ... import core as mx
from ..._precision import rounded_like, widened
from .base import Module

__all__ = ["Dropout", "Dropout2d", "Dropout3d"]


class _Dropout(Module):
    #: How many axes before the channels share one draw.
    _spatial_axes: ClassVar[int]

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"[{type(self).__name__}] p must be at least 0 and less than 1, not {p}")
        self._p_1 = 1 - p

    def _extra_repr(self) -> str:
        return f"p={1 - self._p_1}"

    def __call__(self, x: mx.array) -> mx.array:
        shared = self._spatial_axes
        if shared and x.ndim - shared not in (1, 2):
            raise ValueError(f"[{type(self).__name__}] needs {shared + 1} or {shared + 2} axes, not {x.shape}")
        if self._p_1 == 1 or not self.training:
            return x
        draws = (*x.shape[: -shared - 1], *[1] * shared, *x.shape[-1:])
        kept = mx.where(mx.random.bernoulli(self._p_1, draws), x, 0)
        return rounded_like(widened(kept) * (1 / self._p_1), x)


class Dropout(_Dropout):
    """Zeroes each element with probability `p`, and scales the rest so that the expected value stays."""

    _spatial_axes = 0


class Dropout2d(_Dropout):
    """As `Dropout`, for whole channels of `[batch, height, width, channels]`. The batch axis is optional."""

    _spatial_axes = 2


class Dropout3d(_Dropout):
    """As `Dropout`, for whole channels of `[batch, depth, height, width, channels]`. The batch axis is optional."""

    _spatial_axes = 3
