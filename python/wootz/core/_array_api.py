"""What code that is written for any array library asks about this one."""

from typing import Any

from . import _native as mx
from ._dtypes import _KINDS, _name, isdtype
from ._native import Device, Dtype

__all__ = ["ArrayLike", "__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2025.12"

# The standard has no half types.
_STANDARD = (
    *(mx.bool_, mx.int8, mx.int16, mx.int32, mx.int64, mx.uint8, mx.uint16, mx.uint32, mx.uint64),
    *(mx.float32, mx.complex64, mx.float64),
)


class ArrayNamespaceInfo:
    """The inspection functions of the array API standard. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, bool | int]:
        """Which optional parts of the standard there are."""
        return {"boolean indexing": True, "data-dependent shapes": False, "max dimensions": 32}

    def default_device(self) -> Device:
        """The device that ops run on now."""
        return mx.default_device()

    def devices(self) -> tuple[Device, ...]:
        """The CPU, then each GPU."""
        return tuple(Device(kind, index) for kind in (mx.cpu, mx.gpu) for index in range(mx.device_count(kind)))

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, Dtype]:
        """The dtype that each kind of Python number becomes."""
        return {
            "real floating": mx.float32,
            "complex floating": mx.complex64,
            "integral": mx.int32,
            "indexing": mx.int32,
        }

    def dtypes(self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, Dtype]:
        """The standard's dtypes by name: all, or those of one or more kinds, such as `"integral"`."""
        kinds = tuple(_KINDS) if kind is None else (kind,) if isinstance(kind, str) else kind
        if unknown := [name for name in kinds if name not in _KINDS]:
            raise ValueError(f"[dtypes] the kind {unknown[0]!r} is none of {', '.join(_KINDS)}")
        return {_name(dtype): dtype for dtype in _STANDARD if isdtype(dtype, tuple(kinds))}


def __array_namespace_info__() -> ArrayNamespaceInfo:
    """The object that tells which devices, dtypes and optional features there are."""
    return ArrayNamespaceInfo()


class ArrayLike:
    """Wraps an object whose `__mlx_array__` method gives an array. Elementwise ops take either."""

    def __init__(self, obj: Any, /) -> None:
        self._wrapped = obj

    def __mlx_array__(self) -> mx.array:
        return mx.asarray(self._wrapped)
