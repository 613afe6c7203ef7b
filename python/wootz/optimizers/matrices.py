"""Optimizers that treat a weight as a matrix, and not as separate elements."""

from .. import core as mx
from .._precision import widened
from .base import Optimizer, Rate, State, blend, in_float32, remember, zero_squares

__all__ = ["Adafactor", "Muon"]


def _root_mean_square(x: mx.array) -> mx.array:
    return x.square().mean().sqrt()


class Adafactor(Optimizer):
    """Like Adam, but keeps only the row and column means of a matrix's squared gradient (Shazeer and Stern, 2018).

    With `relative_step` the rate is `1 / sqrt(step)`, at most 0.01 or with `warmup_init` at most `1e-6 · step`.
    `scale_parameter` multiplies it by the parameter's root mean square, taken as at least `eps[1]`. `eps[0]` is added
    to the squared gradient. Momentum is kept only if `beta_1` is given.
    """

    def __init__(
        self,
        learning_rate: Rate | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta_1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
    ) -> None:
        super().__init__()
        if learning_rate is not None:
            self._maybe_schedule("learning_rate", learning_rate)
        self.eps = eps
        self.clip_threshold = clip_threshold
        self.decay_rate = decay_rate
        self.beta_1 = beta_1
        self.weight_decay = weight_decay
        self.scale_parameter = scale_parameter
        self.relative_step = relative_step
        self.warmup_init = warmup_init

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Starts the squared gradient's averages at zero: by row and column for a matrix, and in full otherwise."""
        if parameter.ndim >= 2:
            *batch, rows, columns = parameter.shape
            state["exp_avg_sq_row"] = zero_squares(parameter, (*batch, rows))
            state["exp_avg_sq_col"] = zero_squares(parameter, (*batch, columns))
        else:
            state["exp_avg_sq"] = zero_squares(parameter)
        if self.beta_1 is not None:
            state["exp_avg"] = mx.zeros_like(parameter)

    def _rate(self) -> mx.array:
        if not self.relative_step:
            return self.learning_rate
        return mx.minimum(1e-6 * self.step if self.warmup_init else 1e-2, mx.rsqrt(self.step))

    def _inverse_root(self, squares: mx.array, state: State) -> mx.array:
        """Advances the running average of `squares`, and estimates the reciprocal of its root."""
        kept = self._once_a_step("kept", lambda: 1 - self.step**self.decay_rate)
        if squares.ndim < 2:
            return mx.rsqrt(remember(state, "exp_avg_sq", blend(kept, state["exp_avg_sq"], squares)))
        rows = remember(state, "exp_avg_sq_row", blend(kept, state["exp_avg_sq_row"], squares.mean(-1)))
        columns = remember(state, "exp_avg_sq_col", blend(kept, state["exp_avg_sq_col"], squares.mean(-2)))
        return mx.rsqrt(rows / rows.mean(-1, keepdims=True))[..., None] * mx.rsqrt(columns)[..., None, :]

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Steps by the gradient over its estimated size, cut to a root mean square of `clip_threshold`."""
        rate = self._once_a_step("rate", self._rate)
        if self.scale_parameter:
            rate = rate * mx.maximum(self.eps[1], _root_mean_square(parameter))
        step = self._inverse_root(gradient.square() + self.eps[0], state) * gradient
        step = step * (rate / mx.maximum(1.0, _root_mean_square(step) / self.clip_threshold))
        if self.beta_1 is not None:
            step = remember(state, "exp_avg", blend(self.beta_1, state["exp_avg"], step))
        if self.weight_decay:
            parameter = parameter * (1 - rate * self.weight_decay)
        return parameter - step


class Muon(Optimizer):
    """Momentum whose step for a matrix is made nearly orthogonal (Jordan and others, 2024).

    A filter counts as a matrix with one row for each output. Vectors get plain momentum; they, embeddings and the
    output layer do better with `AdamW`, through a `MultiOptimizer`.
    """

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float = 0.95,
        weight_decay: float = 0.01,
        nesterov: bool = True,
        ns_steps: int = 5,
    ) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.nesterov = nesterov
        self.ns_steps = ns_steps

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Starts the gradient's running average `v` at zero."""
        state["v"] = mx.zeros_like(parameter)

    @in_float32
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Advances the momentum and steps by it, for a matrix after `ns_steps` Newton-Schulz iterations."""
        if self.weight_decay:
            gradient = gradient + self.weight_decay * parameter
        step = remember(state, "v", blend(self.momentum, state["v"], gradient))
        if self.nesterov:
            step = blend(self.momentum, step, gradient)
        if step.ndim >= 2:
            # The iteration is made for half types, and far faster in them.
            matrix = _orthogonalised(step.astype(state["v"].dtype).flatten(1), self.ns_steps)
            step = widened(matrix.reshape(step.shape)) * max(1, step.shape[-2] / max(step.shape[-1], 1)) ** 0.5
        return parameter - self.learning_rate * step


def _orthogonalised(matrix: mx.array, steps: int) -> mx.array:
    """Pushes the singular values toward 1 by Newton-Schulz iteration, with Jordan's quintic."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, steps).T  # whose Gram matrix is the smaller
    x = matrix / (mx.linalg.norm(matrix) + 1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = mx.addmm(x, mx.addmm(gram, gram, gram, alpha=2.0315, beta=-4.7750), x, beta=3.4445)
    return x
