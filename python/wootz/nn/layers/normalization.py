"""Layers that normalise their input, then scale and shift each channel. Channels go last."""

from ... import core as mx
from ..._precision import widened
from ...core import _native
from .base import Module

__all__ = ["BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm"]


class _Norm(Module):
    def __init__(self, channels: int, eps: float, weight: bool, bias: bool) -> None:
        super().__init__()
        if eps <= 0:
            raise ValueError(f"[{type(self).__name__}] eps must be positive, not {eps}")
        self.eps = eps
        if weight:
            self.weight = mx.ones(channels)
        if bias:
            self.bias = mx.zeros(channels)

    def _standardised(self, x: mx.array, axes: tuple[int, ...]) -> mx.array:
        return _native._standardize(x, axes, None, None, self.eps)[0]

    def _affine(self, x: mx.array) -> mx.array:
        return x * self.weight + self.bias if "weight" in self else x


class LayerNorm(_Norm):
    """Gives each vector along the last axis a mean of 0 and a variance of 1."""

    def __init__(self, dims: int, eps: float = 1e-5, affine: bool = True, bias: bool = True) -> None:
        super().__init__(dims, eps, affine, affine and bias)
        self.dims = dims

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.layer_norm(x, self.get("weight"), self.get("bias"), self.eps)


class RMSNorm(_Norm):
    """Divides each vector along the last axis by its root mean square."""

    def __init__(self, dims: int, eps: float = 1e-5) -> None:
        super().__init__(dims, eps, weight=True, bias=False)

    def _extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.rms_norm(x, self["weight"], self.eps)


class InstanceNorm(_Norm):
    """Standardises each channel of each example of `[batch, *spatial, channels]`."""

    def __init__(self, dims: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(dims, eps, affine, affine)
        self.dims = dims

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        if x.ndim < 3:
            raise ValueError(f"[InstanceNorm] needs an input (batch, .., channels) with a spatial axis, not {x.shape}")
        return self._affine(self._standardised(x, tuple(range(1, x.ndim - 1))))


class GroupNorm(_Norm):
    """Standardises each group of channels of each example of `[batch, *spatial, channels]`.

    A group is every `num_groups`th channel, or if `pytorch_compatible` a run of neighbours.
    """

    def __init__(
        self, num_groups: int, dims: int, eps: float = 1e-5, affine: bool = True, pytorch_compatible: bool = False
    ) -> None:
        super().__init__(dims, eps, weight=False, bias=affine)
        if affine:
            self.weight = mx.ones(dims)  # after the bias, so that `apply` draws for them in MLX's order
        if num_groups < 1 or dims % num_groups:
            raise ValueError(f"[GroupNorm] {dims} channels do not make {num_groups} groups")
        self.num_groups = num_groups
        self.dims = dims
        self.pytorch_compatible = pytorch_compatible

    def _extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.dims}, eps={self.eps}, affine={'weight' in self}, "
            f"pytorch_compatible={self.pytorch_compatible}"
        )

    def __call__(self, x: mx.array) -> mx.array:
        split, within = ((self.num_groups, -1), -1) if self.pytorch_compatible else ((-1, self.num_groups), -2)
        grouped = self._standardised(mx.unflatten(x, -1, split), (*range(1, x.ndim - 1), within))
        return self._affine(grouped.reshape(x.shape))


class BatchNorm(_Norm):
    """Standardises each channel over a batch `[batch, *spatial, channels]`, which has up to two spatial axes.

    Training uses the batch's own mean and variance, and moves `running_mean` and `running_var` toward them by the
    fraction `momentum`. Evaluation uses those running values, if they are tracked.
    """

    _statistics = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, affine)
        self.num_features = num_features
        self.momentum = momentum
        self.track_running_stats = track_running_stats
        if track_running_stats:
            self.running_mean = mx.zeros(num_features)
            self.running_var = mx.ones(num_features)

    def _extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={'weight' in self}, "
            f"track_running_stats={self.track_running_stats}"
        )

    def __call__(self, x: mx.array) -> mx.array:
        if not 2 <= x.ndim <= 4:
            raise ValueError(f"[BatchNorm] needs an input of 2 to 4 axes, not {x.shape}")
        if self.track_running_stats and not self.training:
            return self._by_running_statistics(x)
        count = x.size // max(x.shape[-1], 1)
        if self.training and count < 2:
            raise ValueError(f"[BatchNorm] training needs more than one value for each channel, unlike {x.shape}")
        y, mean, variance = _native._standardize(x, range(x.ndim - 1), self.get("weight"), self.get("bias"), self.eps)
        if self.track_running_stats:
            self.running_mean = self._moved(self.running_mean, mean, self.momentum, x.dtype)
            self.running_var = self._moved(self.running_var, variance, self.momentum * count / (count - 1), x.dtype)
        return y

    def _moved(self, running: mx.array, seen: mx.array, share: float, dtype: mx.Dtype) -> mx.array:
        moved = (1 - self.momentum) * widened(running) + share * mx.stop_gradient(seen)
        return moved.astype(mx.result_type(running.dtype, dtype))

    def _by_running_statistics(self, x: mx.array) -> mx.array:
        """Elementwise, so it joins the kernel of a convolution before it."""
        scale = mx.rsqrt(widened(self.running_var) + self.eps)
        centred = widened(x) - self.running_mean
        y = centred * (scale * self.weight) + self.bias if "weight" in self else centred * scale
        return y.astype(mx.result_type(x.dtype, self.running_mean.dtype, self.get("weight", x).dtype))
