"""Convolution layers. Channels go last, and a weight is `[out_channels, *kernel_size, in_channels // groups]`."""

import math

from ... import core as mx
from ._settings import PerAxis, initial_weight, per_axis
from .base import Module

__all__ = ["Conv1d", "Conv2d", "Conv3d"]


class Convolution(Module):
    """The parameters and settings of a convolution over `rank` axes, transposed or not."""

    def __init__(
        self, rank: int, in_channels: int, out_channels: int, kernel_size: PerAxis, bias: bool, **settings: PerAxis
    ) -> None:
        super().__init__()
        (groups,) = per_axis(self, "groups", settings.get("groups", 1), 1)
        if groups < 1 or in_channels % groups:
            raise ValueError(f"[{type(self).__name__}] {in_channels} input channels do not make {groups} groups")
        one_filter = (*per_axis(self, "kernel_size", kernel_size, rank), in_channels // groups)
        self.weight = initial_weight(math.prod(one_filter), out_channels, *one_filter)
        if bias:
            self.bias = mx.zeros(out_channels)
        for name, setting in settings.items():
            as_given = rank == 1 or name in ("dilation", "groups")
            setattr(self, name, setting if as_given else per_axis(self, name, setting, rank))

    def _extra_repr(self) -> str:
        filters, *taps, channels = self.weight.shape
        names = [name for name in ("stride", "padding", "dilation", "output_padding", "groups") if hasattr(self, name)]
        return (
            f"{channels * getattr(self, 'groups', 1)}, {filters}, kernel_size={tuple(taps) if taps[1:] else taps[0]}, "
            + "".join(f"{name}={getattr(self, name)}, " for name in names)
            + f"bias={'bias' in self}"
        )

    def _biased(self, y: mx.array) -> mx.array:
        return y + self.bias if "bias" in self else y


class Conv1d(Convolution):
    """Convolves `[batch, length, channels]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        settings = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
        super().__init__(1, in_channels, out_channels, kernel_size, bias, **settings)

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(mx.conv1d(x, self.weight, self.stride, self.padding, self.dilation, self.groups))


class Conv2d(Convolution):
    """Convolves `[batch, height, width, channels]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        settings = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
        super().__init__(2, in_channels, out_channels, kernel_size, bias, **settings)

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(mx.conv2d(x, self.weight, self.stride, self.padding, self.dilation, self.groups))


class Conv3d(Convolution):
    """Convolves `[batch, depth, height, width, channels]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        bias: bool = True,
    ) -> None:
        settings = dict(stride=stride, padding=padding, dilation=dilation)
        super().__init__(3, in_channels, out_channels, kernel_size, bias, **settings)

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(mx.conv3d(x, self.weight, self.stride, self.padding, self.dilation))
