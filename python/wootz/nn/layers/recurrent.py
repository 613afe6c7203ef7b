"""Recurrent layers.

Each takes `[batch, length, input_size]`, where the batch axis is optional, and returns its state after every step.
A state that is not given starts at zero. The inputs of all steps are projected in one product.
"""

from collections.abc import Callable

from ... import core as mx
from ._settings import initial_weight
from .activation_functions import tanh
from .base import Module
from .linear import affine

__all__ = ["GRU", "LSTM", "RNN"]


def _steps(x: mx.array, weight: mx.array, bias: mx.array | None) -> tuple[mx.array, ...]:
    return mx.unstack(affine(x, weight, bias), axis=-2)


class RNN(Module):
    """Elman's layer: `hidden = nonlinearity(x @ Wxh.T + hidden @ Whh.T + bias)`, by default with `tanh`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Callable[[mx.array], mx.array] | None = None,
    ) -> None:
        super().__init__()
        self.nonlinearity = tanh if nonlinearity is None else nonlinearity
        if not callable(self.nonlinearity):
            raise ValueError(f"[RNN] the nonlinearity must be callable, unlike {nonlinearity!r}")
        self.hidden_size = hidden_size
        self.Wxh = initial_weight(hidden_size, hidden_size, input_size)
        self.Whh = initial_weight(hidden_size, hidden_size, hidden_size)
        self.bias = initial_weight(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return (
            f"input_dims={self.Wxh.shape[1]}, hidden_size={self.hidden_size}, nonlinearity={self.nonlinearity}, "
            f"bias={self.bias is not None}"
        )

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        """The state after each step of `x`, which is `[batch, length, input_size]`, from `hidden` or else zeros."""
        states = []
        for step in _steps(x, self.Wxh, self.bias):
            hidden = self.nonlinearity(step if hidden is None else step + hidden @ self.Whh.T)
            states.append(hidden)
        return mx.stack(states, axis=-2)


class GRU(Module):
    """A gated recurrent unit. The rows of `Wx`, `Wh` and `b` are the reset gate, the update gate and the candidate.

    `bhn` is the bias of the hidden state's share of the candidate, which the reset gate scales.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = initial_weight(hidden_size, 3 * hidden_size, input_size)
        self.Wh = initial_weight(hidden_size, 3 * hidden_size, hidden_size)
        self.b = initial_weight(hidden_size, 3 * hidden_size) if bias else None
        self.bhn = initial_weight(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}, bias={self.b is not None}"

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        """The gated states `[batch, length, hidden_size]`. To go on from them, pass the last as `hidden`."""
        states = []
        for step in _steps(x, self.Wx, self.b):
            recalled = mx.zeros_like(step) if hidden is None else hidden @ self.Wh.T
            (reset, update, candidate), (old_reset, old_update, old) = step.split(3, -1), recalled.split(3, -1)
            reset, update = mx.sigmoid(reset + old_reset), mx.sigmoid(update + old_update)
            fresh = (1 - update) * mx.tanh(candidate + reset * (old if self.bhn is None else old + self.bhn))
            hidden = fresh if hidden is None else fresh + update * hidden
            states.append(hidden)
        return mx.stack(states, axis=-2)


class LSTM(Module):
    """Long short-term memory, which returns its hidden states and its cells.

    The rows of `Wx`, `Wh` and `bias` are the input gate, the forget gate, the candidate and the output gate.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = initial_weight(hidden_size, 4 * hidden_size, input_size)
        self.Wh = initial_weight(hidden_size, 4 * hidden_size, hidden_size)
        self.bias = initial_weight(hidden_size, 4 * hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}, bias={self.bias is not None}"

    def __call__(
        self, x: mx.array, hidden: mx.array | None = None, cell: mx.array | None = None
    ) -> tuple[mx.array, mx.array]:
        """The hidden states and the cells, each `[batch, length, hidden_size]`. One not given starts at zero."""
        states, cells = [], []
        for step in _steps(x, self.Wx, self.bias):
            admit, forget, candidate, emit = (step if hidden is None else step + hidden @ self.Wh.T).split(4, -1)
            fresh = mx.sigmoid(admit) * mx.tanh(candidate)
            cell = fresh if cell is None else mx.sigmoid(forget) * cell + fresh
            hidden = mx.sigmoid(emit) * mx.tanh(cell)
            states.append(hidden)
            cells.append(cell)
        return mx.stack(states, axis=-2), mx.stack(cells, axis=-2)
