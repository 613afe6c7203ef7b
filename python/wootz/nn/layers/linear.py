"""Dense layers."""

from typing import Any

from ... import core as mx
from ._settings import initial_weight
from .base import Module
from .quantized import QuantizedLinear, refuse_quantized_input

__all__ = ["Bilinear", "Identity", "Linear"]


def affine(x: mx.array, weight: mx.array, bias: mx.array | None) -> mx.array:
    """`x @ weight.T + bias`, rounded once."""
    return x @ weight.T if bias is None else mx.addmm(bias, x, weight.T)


class Identity(Module):
    """Returns its input. It ignores its settings, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, x: mx.array) -> mx.array:
        return x


class Linear(Module):
    """`x @ weight.T + bias`, with a weight `[output_dims, input_dims]`."""

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = initial_weight(input_dims, output_dims, input_dims)
        if bias:
            self.bias = initial_weight(input_dims, output_dims)

    def _extra_repr(self) -> str:
        return f"input_dims={self.weight.shape[1]}, output_dims={self.weight.shape[0]}, bias={'bias' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        return affine(x, self["weight"], self.get("bias"))

    def to_quantized(
        self, group_size: int | None = None, bits: int | None = None, mode: str = "affine", quantize_input: bool = False
    ) -> QuantizedLinear:
        """The nearest `QuantizedLinear`, with the settings of `mx.quantize`. `quantize_input` is refused."""
        refuse_quantized_input(quantize_input)
        return QuantizedLinear.from_linear(self, group_size, bits, mode)


class Bilinear(Module):
    """`y[i] = x2 @ weight[i] @ x1 + bias[i]`, with a weight `[output_dims, input2_dims, input1_dims]`."""

    def __init__(self, input1_dims: int, input2_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = initial_weight(input1_dims, output_dims, input2_dims, input1_dims)
        if bias:
            self.bias = initial_weight(input1_dims, output_dims)

    def _extra_repr(self) -> str:
        outputs, second, first = self.weight.shape
        return f"input1_dims={first}, input2_dims={second}, output_dims={outputs}, bias={'bias' in self}"

    def __call__(self, x1: mx.array, x2: mx.array) -> mx.array:
        """`[.., output_dims]`, from `x1` of `[.., input1_dims]` and `x2` of `[.., input2_dims]`."""
        matrices = mx.unflatten(x1 @ self.weight.flatten(0, 1).T, -1, self.weight.shape[:2])
        y = (matrices @ x2[..., None]).squeeze(-1)
        return y + self.bias if "bias" in self else y
