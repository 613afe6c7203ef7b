"""Optimizers that keep one running average of the gradient."""

from collections.abc import Sequence

from .. import core as mx
from .._precision import widened
from .base import Optimizer, Rate, State, blend, in_float32, remember

__all__ = ["SGD", "Lion"]


class SGD(Optimizer):
    """Gradient descent. With momentum it follows `v = momentum · v + (1 - dampening) · gradient`.

    `weight_decay` times the parameter is first added to the gradient.
    """

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__()
        if nesterov:
            self._require(momentum > 0, "nesterov needs a positive momentum", momentum)
            self._require(dampening == 0, "nesterov needs a dampening of 0", dampening)
        self._maybe_schedule("learning_rate", learning_rate)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.dampening = dampening
        self.nesterov = nesterov

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Starts the velocity `v` at zero. Without momentum it stays so."""
        state["v"] = mx.zeros_like(parameter)

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Steps by the gradient, or with momentum by `v`, or with `nesterov` by `gradient + momentum · v`."""
        if self.weight_decay:
            gradient = gradient + self.weight_decay * parameter
        if self.momentum > 0:
            v = self.momentum * widened(state["v"]) + (
                (1 - self.dampening) * gradient if self.dampening > 0 else gradient
            )
            v = remember(state, "v", v)
            gradient = gradient + self.momentum * v if self.nesterov else v
        return parameter - self.learning_rate * gradient


class Lion(Optimizer):
    """Steps by the sign of a blend of the gradient and its running average `m` (Chen and others, 2023)."""

    def __init__(self, learning_rate: Rate, betas: Sequence[float] = (0.9, 0.99), weight_decay: float = 0.0) -> None:
        super().__init__()
        self._require(all(0 <= beta < 1 for beta in betas), "betas must be at least 0 and less than 1", betas)
        self._maybe_schedule("learning_rate", learning_rate)
        self.betas = list(betas)
        self.weight_decay = weight_decay

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Starts `m`, the only array that is kept for a parameter, at zero."""
        state["m"] = mx.zeros_like(parameter)

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Moves each element by the learning rate. `betas[0]` blends the direction, and `betas[1]` the next `m`."""
        direction = mx.sign(blend(self.betas[0], state["m"], gradient))
        remember(state, "m", blend(self.betas[1], state["m"], gradient))
        if self.weight_decay > 0:
            parameter = self._decayed(parameter, self.weight_decay)
        return parameter - self.learning_rate * direction
