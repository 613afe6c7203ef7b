"""Transposed convolution layers, which enlarge by their stride. Weights are laid out as for plain convolution."""

from ... import core as mx
from ._settings import PerAxis
from .convolution import Convolution

__all__ = ["ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class ConvTranspose1d(Convolution):
    """The transposed convolution of `[batch, length, channels]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        output_padding: int = 0,
        bias: bool = True,
    ) -> None:
        settings = dict(stride=stride, padding=padding, dilation=dilation, output_padding=output_padding)
        super().__init__(1, in_channels, out_channels, kernel_size, bias, **settings)

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(
            mx.conv_transpose1d(x, self.weight, self.stride, self.padding, self.dilation, self.output_padding)
        )


class ConvTranspose2d(Convolution):
    """The transposed convolution of `[batch, height, width, channels]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        output_padding: PerAxis = 0,
        bias: bool = True,
    ) -> None:
        settings = dict(stride=stride, padding=padding, dilation=dilation, output_padding=output_padding)
        super().__init__(2, in_channels, out_channels, kernel_size, bias, **settings)

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(
            mx.conv_transpose2d(x, self.weight, self.stride, self.padding, self.dilation, self.output_padding)
        )


class ConvTranspose3d(Convolution):
    """The transposed convolution of `[batch, depth, height, width, channels]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        output_padding: PerAxis = 0,
        bias: bool = True,
    ) -> None:
        settings = dict(stride=stride, padding=padding, dilation=dilation, output_padding=output_padding)
        super().__init__(3, in_channels, out_channels, kernel_size, bias, **settings)

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(
            mx.conv_transpose3d(x, self.weight, self.stride, self.padding, self.dilation, self.output_padding)
        )
