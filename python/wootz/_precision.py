"""Layers and optimizers compute half types in float32, and round once. The casts fuse, so they cost no memory."""

from . import core as mx


def widened(x: mx.array) -> mx.array:
    """A half type as float32, and any other as it is."""
    return x.astype(mx.float32) if x.dtype in _HALVES else x


def rounded_like(result: mx.array, x: mx.array) -> mx.array:
    """A result that was computed from `widened(x)`, as narrow as `x` again."""
    return result.astype(x.dtype) if x.dtype in _HALVES else result


_HALVES = (mx.float16, mx.bfloat16)
