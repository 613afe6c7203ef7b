"""The activation functions as layers."""

from ... import core as mx
from . import activation_functions as functions
from .activation_functions import *  # MLX has the functions here too
from .base import Module

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "HardShrink",
    "HardTanh",
    "Hardswish",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "ReLU",
    "ReLU2",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Step",
    "Tanh",
]


class HardTanh(Module):
    """Applies `hard_tanh`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.hard_tanh(x)


class Hardswish(Module):
    """Applies `hardswish`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.hardswish(x)


class LogSigmoid(Module):
    """Applies `log_sigmoid`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.log_sigmoid(x)


class LogSoftmax(Module):
    """Applies `log_softmax`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.log_softmax(x)


class Mish(Module):
    """Applies `mish`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.mish(x)


class ReLU(Module):
    """Applies `relu`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.relu(x)


class ReLU2(Module):
    """Applies `relu2`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.relu2(x)


class ReLU6(Module):
    """Applies `relu6`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.relu6(x)


class SELU(Module):
    """Applies `selu`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.selu(x)


class SiLU(Module):
    """Applies `silu`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.silu(x)


class Sigmoid(Module):
    """Applies `sigmoid`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.sigmoid(x)


class Softmax(Module):
    """Applies `softmax`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softmax(x)


class Softmin(Module):
    """Applies `softmin`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softmin(x)


class Softplus(Module):
    """Applies `softplus`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softplus(x)


class Softsign(Module):
    """Applies `softsign`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softsign(x)


class Tanh(Module):
    """Applies `tanh`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.tanh(x)


class CELU(Module):
    """Applies `celu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return functions.celu(x, self._alpha)


class ELU(Module):
    """Applies `elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return functions.elu(x, self._alpha)


class GLU(Module):
    """Applies `glu`."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: mx.array) -> mx.array:
        return functions.glu(x, self.axis)


class HardShrink(Module):
    """Applies `hard_shrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return functions.hard_shrink(x, self.lambd)


class LeakyReLU(Module):
    """Applies `leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def __call__(self, x: mx.array) -> mx.array:
        return functions.leaky_relu(x, self._negative_slope)


class Softshrink(Module):
    """Applies `softshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softshrink(x, self.lambd)


class Step(Module):
    """Applies `step`."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def __call__(self, x: mx.array) -> mx.array:
        return functions.step(x, self.threshold)


class PReLU(Module):
    """Applies `prelu` with learned slopes: one, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = mx.full(num_parameters, init)

    def __call__(self, x: mx.array) -> mx.array:
        return functions.prelu(x, self.weight)


_GELUS = {
    "none": functions.gelu,
    "precise": functions.gelu_approx,
    "tanh": functions.gelu_approx,
    "fast": functions.gelu_fast_approx,
}


class GELU(Module):
    """Applies `gelu`; with `approx` "precise" or "tanh", `gelu_approx`; and with "fast", `gelu_fast_approx`."""

    def __init__(self, approx: str = "none") -> None:
        super().__init__()
        if approx not in _GELUS:
            raise ValueError(f"[GELU] approx must be one of {list(_GELUS)}, not {approx!r}")
        self._approx = approx

    def __call__(self, x: mx.array) -> mx.array:
        return _GELUS[self._approx](x)
