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
    """Keeps each element between -1 and 1."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.hard_tanh(x)


class Hardswish(Module):
    """`x · relu6(x + 3) / 6`: a `SiLU` that needs no exponential."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.hardswish(x)


class LogSigmoid(Module):
    """The logarithm of each element's sigmoid, without underflow."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.log_sigmoid(x)


class LogSoftmax(Module):
    """Turns the scores along the last axis into logarithms of probabilities."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.log_softmax(x)


class Mish(Module):
    """`x · tanh(softplus(x))`: a smooth rectifier that dips a little below zero."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.mish(x)


class ReLU(Module):
    """The rectifier: negative elements become 0."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.relu(x)


class ReLU2(Module):
    """Squares the positive elements, and makes the others 0."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.relu2(x)


class ReLU6(Module):
    """A rectifier whose result stops growing at 6."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.relu6(x)


class SELU(Module):
    """An `ELU` that is scaled to keep a mean of 0 and a variance of 1."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.selu(x)


class SiLU(Module):
    """Multiplies each element by its own sigmoid, which is also called swish."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.silu(x)


class Sigmoid(Module):
    """Squeezes each element between 0 and 1, as `1 / (1 + exp(-x))`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.sigmoid(x)


class Softmax(Module):
    """Turns the scores along the last axis into probabilities."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softmax(x)


class Softmin(Module):
    """Probabilities along the last axis, of which the least score gets the most."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softmin(x)


class Softplus(Module):
    """`log(1 + exp(x))`: a smooth rectifier that is always positive."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softplus(x)


class Softsign(Module):
    """Squeezes each element between -1 and 1, as `x / (1 + |x|)`."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softsign(x)


class Tanh(Module):
    """Squeezes each element between -1 and 1, by the hyperbolic tangent."""

    def __call__(self, x: mx.array) -> mx.array:
        return functions.tanh(x)


class CELU(Module):
    """Turns a negative `x` into `alpha · (exp(x / alpha) - 1)`, so that the slope has no jump at zero."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return functions.celu(x, self._alpha)


class ELU(Module):
    """Turns a negative `x` into `alpha · (exp(x) - 1)`, and leaves the others."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return functions.elu(x, self._alpha)


class GLU(Module):
    """A gate that halves `axis`: the first half is multiplied by the sigmoid of the second."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: mx.array) -> mx.array:
        return functions.glu(x, self.axis)


class HardShrink(Module):
    """Makes the elements within `lambd` of zero 0, and leaves the others."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return functions.hard_shrink(x, self.lambd)


class LeakyReLU(Module):
    """A rectifier that multiplies negative elements by `negative_slope`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def __call__(self, x: mx.array) -> mx.array:
        return functions.leaky_relu(x, self._negative_slope)


class Softshrink(Module):
    """Moves each element toward zero by `lambd`, and stops there."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return functions.softshrink(x, self.lambd)


class Step(Module):
    """Gives the integer 1 for an element that reaches `threshold`, and 0 for any other."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def __call__(self, x: mx.array) -> mx.array:
        return functions.step(x, self.threshold)


class PReLU(Module):
    """A rectifier that learns its slope below zero: one for all channels, or one for each."""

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
