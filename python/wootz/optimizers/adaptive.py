"""Optimizers that scale each element's step by the size of its recent gradients."""

import math
from collections.abc import Sequence

from .. import core as mx
from .._precision import widened
from .base import Optimizer, Rate, State, blend, in_float32, remember, zero_squares

__all__ = ["AdaDelta", "Adagrad", "Adam", "AdamW", "Adamax", "RMSprop"]


class _Scaled(Optimizer):
    """An optimizer whose state has `v`, a measure of the squared gradient, and which adds `eps` to a divisor."""

    def __init__(self, learning_rate: Rate, eps: float) -> None:
        super().__init__()
        self._require(eps > 0, "eps must be positive", eps)
        self._maybe_schedule("learning_rate", learning_rate)
        self.eps = eps

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Starts the measure `v` of the squared gradient at zero."""
        state["v"] = zero_squares(parameter)


class Adagrad(_Scaled):
    """Divides the gradient by the root of `v`, the sum of all its squares so far (Duchi and others, 2011)."""

    def __init__(self, learning_rate: Rate, eps: float = 1e-8) -> None:
        super().__init__(learning_rate, eps)

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Adds the squared gradient to `v`, and steps by `gradient / (sqrt(v) + eps)`."""
        v = remember(state, "v", state["v"] + gradient.square())
        return parameter - self.learning_rate * gradient / (mx.sqrt(v) + self.eps)


class RMSprop(_Scaled):
    """Divides the gradient by the root of `v`, a running average of its square (Tieleman and Hinton, 2012)."""

    def __init__(self, learning_rate: Rate, alpha: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__(learning_rate, eps)
        self._require(alpha >= 0, "alpha must be at least 0", alpha)
        self.alpha = alpha

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Keeps the share `alpha` of the average `v`, and steps by `gradient / (sqrt(v) + eps)`."""
        v = remember(state, "v", blend(self.alpha, state["v"], gradient.square()))
        return parameter - self.learning_rate * gradient / (v.sqrt() + self.eps)


class AdaDelta(_Scaled):
    """Scales the gradient by `sqrt(u / v)`: running averages of the squared steps and gradients (Zeiler, 2012)."""

    def __init__(self, learning_rate: Rate, rho: float = 0.9, eps: float = 1e-6) -> None:
        super().__init__(learning_rate, eps)
        self._require(rho >= 0, "rho must be at least 0", rho)
        self.rho = rho

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Starts the averages of the squared gradient, `v`, and of the squared step, `u`, at zero."""
        state.update(v=zero_squares(parameter), u=zero_squares(parameter))

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Advances `v`, steps by `gradient · sqrt((u + eps) / (v + eps))`, and then advances `u` by that step."""
        v = remember(state, "v", blend(self.rho, state["v"], gradient.square()))
        step = mx.sqrt(widened(state["u"]) + self.eps) / mx.sqrt(v + self.eps) * gradient
        remember(state, "u", blend(self.rho, state["u"], step.square()))
        return parameter - self.learning_rate * step


class Adam(Optimizer):
    """Steps by `m / sqrt(v)`: running averages of the gradient and of its square (Kingma and Ba, 2015).

    Both start at zero. `bias_correction` makes up for that, as PyTorch always does.
    """

    def __init__(
        self,
        learning_rate: Rate,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        bias_correction: bool = False,
    ) -> None:
        super().__init__()
        self._require(all(0 <= beta < 1 for beta in betas), "betas must be at least 0 and less than 1", betas)
        self._require(eps >= 0, "eps must be at least 0", eps)
        self._maybe_schedule("learning_rate", learning_rate)
        self.betas = list(betas)
        self.eps = eps
        self.bias_correction = bias_correction

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Starts the moments `m` and `v` at zero."""
        state.update(m=mx.zeros_like(parameter), v=zero_squares(parameter))

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Advances both moments by `betas`, and steps by `m / (sqrt(v) + eps)`."""
        m = remember(state, "m", blend(self.betas[0], state["m"], gradient))
        v = remember(state, "v", blend(self.betas[1], state["v"], gradient.square()))
        if not self.bias_correction:
            return parameter - self.learning_rate * m / (v.sqrt() + self.eps)
        rate, root_scale = self._once_a_step("corrections", self._corrections)
        return parameter - rate * m / (v.sqrt() * root_scale + self.eps)

    def _corrections(self) -> tuple[mx.array, mx.array]:
        """The rate for `m`, and the factor for the root of `v`, that undo their start at zero."""
        # In float32, `1 - beta ** step` would lose most of its digits in the first steps.
        first, second = (-mx.expm1(self.step * math.log(beta)) if beta else mx.array(1.0) for beta in self.betas)
        return self.learning_rate / first, mx.rsqrt(second)


class AdamW(Adam):
    """`Adam`, after shrinking each parameter by `learning_rate · weight_decay` (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        learning_rate: Rate,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(learning_rate, betas, eps, bias_correction)
        self.weight_decay = weight_decay

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Shrinks the parameter and then takes Adam's step, so the decay never enters the moments."""
        return super().apply_single(gradient, self._decayed(parameter, self.weight_decay), state)


class Adamax(Adam):
    """`Adam` with a fading maximum of the gradient's magnitude as its divisor `v`."""

    def __init__(self, learning_rate: Rate, betas: Sequence[float] = (0.9, 0.999), eps: float = 1e-8) -> None:
        super().__init__(learning_rate, betas, eps)

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Takes `max(betas[1] · v, |gradient|)` as the next `v`, and steps by `m / (v + eps)`."""
        m = remember(state, "m", blend(self.betas[0], state["m"], gradient))
        v = remember(state, "v", mx.maximum(self.betas[1] * widened(state["v"]), gradient.abs()))
        return parameter - self.learning_rate * m / (v + self.eps)
