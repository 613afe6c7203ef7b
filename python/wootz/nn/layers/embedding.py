"""A table of learned vectors."""

import math

from ... import core as mx
from .base import Module
from .quantized import QuantizedEmbedding, refuse_quantized_input

__all__ = ["Embedding"]


class Embedding(Module):
    """Looks up a row of `weight`, `[num_embeddings, dims]`, for each integer of its input."""

    def __init__(self, num_embeddings: int, dims: int) -> None:
        super().__init__()
        self.weight = mx.random.normal((num_embeddings, dims), scale=math.sqrt(1 / max(dims, 1)))

    def _extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}"

    def __call__(self, x: mx.array) -> mx.array:
        return self.weight[x]

    def as_linear(self, x: mx.array) -> mx.array:
        """The product of `x` with every row: an output layer that shares this table."""
        return x @ self.weight.T

    def to_quantized(
        self, group_size: int | None = None, bits: int | None = None, mode: str = "affine", quantize_input: bool = False
    ) -> QuantizedEmbedding:
        """The nearest `QuantizedEmbedding`, with the settings of `mx.quantize`. `quantize_input` is refused."""
        refuse_quantized_input(quantize_input)
        return QuantizedEmbedding.from_embedding(self, group_size, bits, mode)
