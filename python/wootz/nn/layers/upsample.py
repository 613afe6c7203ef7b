"""Resizing, one spatial axis at a time."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal

from ... import core as mx
from .base import Module

__all__ = ["Upsample"]


class Upsample(Module):
    """Resizes `[batch, *spatial, channels]` by `scale_factor`: one number, or one for each spatial axis.

    With `align_corners`, interpolation maps the first and last samples onto each other; otherwise it maps the centres.
    `antialias` widens the filter when shrinking, and makes the cubic one Pillow's in place of OpenCV's.
    """

    def __init__(
        self,
        scale_factor: float | Sequence[float],
        mode: Literal["nearest", "linear", "cubic"] = "nearest",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        if mode not in ("nearest", "linear", "cubic"):
            raise ValueError(f"[Upsample] mode must be 'nearest', 'linear' or 'cubic', not {mode!r}")
        if antialias and (mode == "nearest" or align_corners):
            raise ValueError("[Upsample] antialias needs the mode 'linear' or 'cubic', and no align_corners")
        self.scale_factor = (
            tuple(map(float, scale_factor)) if isinstance(scale_factor, Sequence) else float(scale_factor)
        )
        scales = self.scale_factor if isinstance(self.scale_factor, tuple) else [self.scale_factor]
        if not all(0 < scale < math.inf for scale in scales):
            raise ValueError(f"[Upsample] scale_factor must be positive and finite, not {scale_factor}")
        self.mode = mode
        self.align_corners = align_corners
        self.antialias = antialias

    def _extra_repr(self) -> str:
        settings = f"scale_factor={self.scale_factor}, mode={self.mode!r}, align_corners={self.align_corners}"
        return f"{settings}, antialias=True" if self.antialias else settings

    def __call__(self, x: mx.array) -> mx.array:
        scales = self.scale_factor if isinstance(self.scale_factor, tuple) else (self.scale_factor,) * (x.ndim - 2)
        if x.ndim < 3 or len(scales) != x.ndim - 2:
            raise ValueError(f"[Upsample] scale_factor {self.scale_factor} does not fit the spatial axes of {x.shape}")
        if self.mode == "nearest" and all(scale.is_integer() for scale in scales):
            return _repeated(x, [int(scale) for scale in scales])
        for axis, scale in enumerate(scales, start=1):
            x = _nearest(x, axis, scale) if self.mode == "nearest" else self._interpolated(x, axis, scale)
        return x

    def _places(self, length: int, scale: float) -> mx.array:
        """Where each sample of the result lies in the input."""
        count = int(length * scale)
        samples = mx.arange(count, dtype=mx.float32)
        if self.align_corners:
            return samples * ((length - 1) / max(count - 1, 1))
        return (samples - (count - 1) / 2) / scale + (length - 1) / 2

    def _filter(self, distance: mx.array) -> mx.array:
        if self.mode == "linear":
            return mx.maximum(1 - distance, 0)
        a = -0.5 if self.antialias else -0.75  # Keys' cubic convolution
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * a
        return mx.where(distance <= 1, near, mx.where(distance < 2, far, 0))

    def _interpolated(self, x: mx.array, axis: int, scale: float) -> mx.array:
        length, shrink = x.shape[axis], min(scale, 1) if self.antialias else 1
        reach = math.ceil(min((1 if self.mode == "linear" else 2) / shrink, length + 2))  # no tap past that counts
        places = self._places(length, scale)
        taps = mx.floor(places) + mx.arange(1 - reach, reach + 1)[:, None]
        inside = mx.clip(taps, 0, length - 1)
        weights = self._filter(mx.abs(taps - places) * shrink)
        if self.antialias:  # taps past an edge are dropped, where otherwise they repeat it
            weights = weights * (taps == inside)
            weights = weights / weights.sum(0)
        weights = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
        pairs = zip(mx.unstack(inside.astype(mx.int32)), mx.unstack(weights))
        terms = [mx.take(x, tap, axis) * weight for tap, weight in pairs]
        return functools.reduce(operator.add, terms)


def _repeated(x: mx.array, repeats: list[int]) -> mx.array:
    """Every sample repeated along all spatial axes, in one copy."""
    batch, *lengths, channels = x.shape
    spaced = mx.expand_dims(x, range(2, 2 * len(lengths) + 1, 2))
    spread = mx.broadcast_to(spaced, (batch, *(size for pair in zip(lengths, repeats) for size in pair), channels))
    return spread.reshape(batch, *map(operator.mul, lengths, repeats), channels)


def _nearest(x: mx.array, axis: int, scale: float) -> mx.array:
    length = x.shape[axis]
    count = int(length * scale)
    samples, step = mx.arange(count, dtype=mx.float32), length / max(count, 1)
    places = mx.round((samples + 0.5) * step - 0.5) if count > length else samples * step
    return mx.take(x, places.astype(mx.int32), axis)
