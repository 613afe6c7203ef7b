"""What the constructors of several layers share."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral

from ... import core as mx

PerAxis = int | Sequence[int]


def per_axis(layer: object, name: str, setting: PerAxis, rank: int) -> tuple[int, ...]:
    """A setting for each of `rank` spatial axes."""
    if isinstance(setting, Integral):  # NumPy's too
        return (int(setting),) * rank
    if not isinstance(setting, Collection) or len(setting) != rank:
        raise ValueError(f"[{type(layer).__name__}] {name} must be one integer or {rank}, not {setting!r}")
    return tuple(setting)


def initial_weight(fan_in: int, *shape: int) -> mx.array:
    """Uniform draws within 1 / sqrt(fan_in) of zero."""
    bound = math.sqrt(1 / max(fan_in, 1))
    return mx.random.uniform(-bound, bound, shape)
