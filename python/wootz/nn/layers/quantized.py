"""Layers whose weights are packed into a few bits each."""

import math
from collections.abc import Callable
from typing import Any, Self

from ... import core as mx
from ...utils import tree_map_with_path
from ._settings import initial_weight
from .base import Module

__all__ = ["QuantizedEmbedding", "QuantizedLinear", "quantize"]


class Packed(Module):
    """A layer with the frozen results of `mx.quantize`: the codes as `weight`, `scales`, and `biases` or None."""

    def _pack(self, weight: mx.array, group_size: int | None, bits: int | None, mode: str) -> None:
        self.weight, self.scales, *biases = mx.quantize(weight, group_size, bits, mode)
        self.biases = biases[0] if biases else None
        if not (columns := weight.shape[-1]):
            raise ValueError(f"[{type(self).__name__}] a weight of shape {weight.shape} has no columns to pack")
        self.group_size = group_size or columns // self.scales.shape[-1]
        self.bits = bits or 32 * self.weight.shape[-1] // columns
        self.mode = mode
        self.freeze()

    def _shape(self) -> list[int]:
        return [self.weight.shape[0], self.weight.shape[1] * 32 // self.bits]

    def _format_repr(self) -> str:
        return f"group_size={self.group_size}, bits={self.bits}, mode={self.mode}"

    def _product(self, x: mx.array) -> mx.array:
        return mx.quantized_matmul(
            x, self["weight"], self["scales"], self.get("biases"), True, self.group_size, self.bits, self.mode
        )

    def _biased(self, y: mx.array) -> mx.array:
        return y + self["bias"] if "bias" in self else y


def refuse_quantized_input(quantize_input: bool) -> None:
    """Only weights are quantised."""
    if quantize_input:
        raise ValueError("[to_quantized] quantize_input needs QQLinear, which wootz does not have")


class QuantizedLinear(Packed):
    """A `Linear` with a packed weight. Its parameters start frozen. The settings are those of `mx.quantize`."""

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__()
        self._pack(initial_weight(input_dims, output_dims, input_dims), group_size, bits, mode)
        if bias:
            self.bias = mx.zeros(output_dims)
            self.freeze()

    @classmethod
    def from_linear(
        cls, linear_layer: Module, group_size: int | None = None, bits: int | None = None, mode: str = "affine"
    ) -> Self:
        """The nearest layer to a `Linear`. Its bias is kept, and is not frozen."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, False, group_size, bits, mode)
        layer._pack(linear_layer.weight, group_size, bits, mode)
        if "bias" in linear_layer:
            layer.bias = linear_layer.bias
        return layer

    def _extra_repr(self) -> str:
        output_dims, input_dims = self._shape()
        return f"input_dims={input_dims}, output_dims={output_dims}, bias={'bias' in self}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        return self._biased(self._product(x))


class QuantizedEmbedding(Packed):
    """An `Embedding` with a packed table, of which it unpacks only the rows that are looked up."""

    def __init__(
        self,
        num_embeddings: int,
        dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__()
        self.num_embeddings, self.dims = num_embeddings, dims
        self._pack(mx.random.normal((num_embeddings, dims), scale=math.sqrt(1 / max(dims, 1))), group_size, bits, mode)

    @classmethod
    def from_embedding(
        cls, embedding_layer: Module, group_size: int | None = None, bits: int | None = None, mode: str = "affine"
    ) -> Self:
        """The nearest table to an `Embedding`."""
        num_embeddings, dims = embedding_layer.weight.shape
        layer = cls(num_embeddings, dims, group_size, bits, mode)
        layer._pack(embedding_layer.weight, group_size, bits, mode)
        return layer

    def _extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.dims}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        # The extra axis makes a matrix even of a single row.
        rows = [self[name][x][None] for name in ("weight", "scales", "biases") if name in self]
        biases = rows[2] if len(rows) > 2 else None
        return mx.dequantize(rows[0], rows[1], biases, self.group_size, self.bits, self.mode).squeeze(0)

    def as_linear(self, x: mx.array) -> mx.array:
        """Scores `x` against every packed entry, for a model whose output layer is its embedding."""
        return self._product(x)


def quantize(
    model: Module,
    group_size: int | None = None,
    bits: int | None = None,
    *,
    mode: str = "affine",
    quantize_input: bool = False,
    class_predicate: Callable[[str, Module], bool | dict[str, Any]] | None = None,
) -> None:
    """Replaces leaf modules of `model` by their `to_quantized()`: by default, all that have that method.

    `class_predicate(path, module)` chooses them instead. It may give a dict of arguments for that module's method.
    """

    def converted(path: str, module: Module) -> Any:
        choice = class_predicate(path, module) if class_predicate else hasattr(module, "to_quantized")
        if not choice:
            return module
        if not hasattr(module, "to_quantized"):
            raise ValueError(f"[quantize] {path} is a {type(module).__name__}, which has no to_quantized")
        if choice is True:
            choice = {"group_size": group_size, "bits": bits, "mode": mode, "quantize_input": quantize_input}
        elif not isinstance(choice, dict):
            raise ValueError(f"[quantize] class_predicate must give a bool or a dict, not {choice!r}")
        # Layers of other packages need not know of `quantize_input`.
        return module.to_quantized(**{key: value for key, value in choice.items() if value or key != "quantize_input"})

    model.update_modules(tree_map_with_path(converted, model.leaf_modules(), is_leaf=Module.is_module))
