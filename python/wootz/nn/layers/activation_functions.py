"""Activation functions. Each fuses into the product or convolution before it."""

from ... import core as mx
from ..._precision import rounded_like
from ...core import _native

__all__ = [
    "celu",
    "elu",
    "gelu",
    "gelu_approx",
    "gelu_fast_approx",
    "glu",
    "hard_shrink",
    "hard_tanh",
    "hardswish",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "prelu",
    "relu",
    "relu2",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "step",
    "tanh",
]


def relu(x: mx.array) -> mx.array:
    """`max(x, 0)`."""
    return _native._relu(x)


def relu2(x: mx.array) -> mx.array:
    """`max(x, 0)²`."""
    return mx.square(relu(x))


def relu6(x: mx.array) -> mx.array:
    """`x` kept between 0 and 6."""
    return hard_tanh(x, 0.0, 6.0)


def leaky_relu(x: mx.array, negative_slope: float = 0.01) -> mx.array:
    """`max(negative_slope · x, x)`."""
    return mx.maximum(negative_slope * x, x)


def prelu(x: mx.array, alpha: mx.array) -> mx.array:
    """`max(0, x) + alpha · min(0, x)`."""
    return mx.maximum(0, x) + alpha * mx.minimum(0, x)


def elu(x: mx.array, alpha: float = 1.0) -> mx.array:
    """`x` where it is positive, and elsewhere `alpha · (exp(x) - 1)`."""
    # The side not taken must stay finite, or its gradient of zero would become NaN.
    return mx.where(x > 0, x, alpha * mx.expm1(mx.minimum(0, x)))


def celu(x: mx.array, alpha: float = 1.0) -> mx.array:
    """`x` where it is positive, and elsewhere `alpha · (exp(x / alpha) - 1)`."""
    return relu(x) + alpha * mx.expm1(mx.minimum(x, 0) / alpha)


def selu(x: mx.array) -> mx.array:
    """`1.0507 · elu(x, 1.67326)`, which keeps a mean of 0 and a variance of 1."""
    return elu(x, 1.67326) * 1.0507


def sigmoid(x: mx.array) -> mx.array:
    """`1 / (1 + exp(-x))`."""
    return mx.sigmoid(x)


def log_sigmoid(x: mx.array) -> mx.array:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-x)


def tanh(x: mx.array) -> mx.array:
    """The hyperbolic tangent."""
    return mx.tanh(x)


def hard_tanh(x: mx.array, min_val: float = -1.0, max_val: float = 1.0) -> mx.array:
    """`x` kept between `min_val` and `max_val`."""
    return mx.minimum(mx.maximum(x, min_val), max_val)


def softplus(x: mx.array) -> mx.array:
    """`log(1 + exp(x))`, without overflow."""
    return mx.logaddexp(x, 0)


def softsign(x: mx.array) -> mx.array:
    """`x / (1 + |x|)`."""
    return x / (1 + mx.abs(x))


def silu(x: mx.array) -> mx.array:
    """`x · sigmoid(x)`, also called swish."""
    return _native._silu(x)


def hardswish(x: mx.array) -> mx.array:
    """`x · relu6(x + 3) / 6`."""
    return x * (relu6(x + 3) / 6)


def mish(x: mx.array) -> mx.array:
    """`x · tanh(softplus(x))`."""
    return x * mx.tanh(softplus(x))


def gelu(x: mx.array) -> mx.array:
    """`x · Φ(x)`, where Φ is the normal distribution function."""
    return _native._gelu(x)


def gelu_approx(x: mx.array) -> mx.array:
    """`gelu` with Φ approximated through `tanh`, as in GPT-2."""
    return _native._gelu_approx(x)


def gelu_fast_approx(x: mx.array) -> mx.array:
    """`x · sigmoid(1.702 · x)`, a rougher `gelu`."""
    return _native._gelu_fast_approx(x)


def glu(x: mx.array, axis: int = -1) -> mx.array:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    value, gate = mx.split(x, 2, axis)
    return value * mx.sigmoid(gate)


def hard_shrink(x: mx.array, lambd: float = 0.5) -> mx.array:
    """`x`, but 0 within `lambd` of zero."""
    return mx.where(mx.abs(x) > lambd, x, 0)


def softshrink(x: mx.array, lambd: float = 0.5) -> mx.array:
    """`x` moved toward zero by `lambd`, and no further than zero."""
    return mx.where(mx.abs(x) > lambd, x - mx.sign(x) * lambd, 0)


def step(x: mx.array, threshold: float = 0.0) -> mx.array:
    """The integer 1 where `x` reaches `threshold`, and 0 below it."""
    return mx.where(x >= threshold, 1, 0)


def softmax(x: mx.array, axis: int = -1) -> mx.array:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    return mx.softmax(x, axis)


def softmin(x: mx.array, axis: int = -1) -> mx.array:
    """`softmax(-x)`."""
    return mx.softmax(-x, axis)


def log_softmax(x: mx.array, axis: int = -1) -> mx.array:
    """`log(softmax(x))`, without underflow."""
    # Beside a large greatest element, the logarithm of the sum would lose its fraction.
    wide = x.astype(mx.result_type(x, mx.float32))
    shifted = wide - mx.stop_gradient(x.max(axis, keepdims=True))
    return rounded_like(shifted - mx.logsumexp(shifted, axis, keepdims=True), x)
