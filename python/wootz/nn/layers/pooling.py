"""Pooling layers. Channels go last, and the stride is by default the window's size."""

from collections.abc import Callable
from typing import ClassVar

from ... import core as mx
from ._settings import PerAxis, per_axis
from .base import Module

__all__ = ["AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d"]


class _Pool(Module):
    _rank: ClassVar[int]
    _pool: ClassVar[Callable[..., mx.array]]

    def __init__(self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0) -> None:
        super().__init__()
        self._kernel_size = per_axis(self, "kernel_size", kernel_size, self._rank)
        self._stride = self._kernel_size if stride is None else per_axis(self, "stride", stride, self._rank)
        self._padding = per_axis(self, "padding", padding, self._rank)

    def _extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"

    def __call__(self, x: mx.array) -> mx.array:
        if x.ndim != self._rank + 2:
            raise ValueError(f"[{type(self).__name__}] needs an input of {self._rank + 2} axes, not {x.shape}")
        return type(self)._pool(x, self._kernel_size, self._stride, self._padding)


class MaxPool1d(_Pool):
    """The greatest element of each window of `[batch, length, channels]`. Padding never wins."""

    _rank, _pool = 1, mx.max_pool


class MaxPool2d(_Pool):
    """The greatest element of each window of `[batch, height, width, channels]`. Padding never wins."""

    _rank, _pool = 2, mx.max_pool


class MaxPool3d(_Pool):
    """The greatest element of each window of `[batch, depth, height, width, channels]`. Padding never wins."""

    _rank, _pool = 3, mx.max_pool


class AvgPool1d(_Pool):
    """The mean of each window of `[batch, length, channels]`. Padding counts, as zeros."""

    _rank, _pool = 1, mx.avg_pool


class AvgPool2d(_Pool):
    """The mean of each window of `[batch, height, width, channels]`. Padding counts, as zeros."""

    _rank, _pool = 2, mx.avg_pool


class AvgPool3d(_Pool):
    """The mean of each window of `[batch, depth, height, width, channels]`. Padding counts, as zeros."""

    _rank, _pool = 3, mx.avg_pool
