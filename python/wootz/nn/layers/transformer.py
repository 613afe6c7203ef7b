"""Attention, and the encoder and decoder of "Attention Is All You Need". Inputs are `[batch, length, features]`."""

from collections.abc import Callable
from typing import Any, ClassVar

from ... import core as mx
from .. import utils
from .activation_functions import relu
from .base import Module
from .dropout import Dropout
from .linear import Linear
from .normalization import LayerNorm

__all__ = [
    "MultiHeadAttention",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Activation = Callable[[mx.array], mx.array]
Mask = mx.array | str | None


class MultiHeadAttention(Module):
    """Projects queries, keys and values, attends with each head, and projects the result.

    Every width is by default `dims`, except that the values' input is as wide as the keys'. A mask is as for
    `mx.fast.scaled_dot_product_attention`; the string "causal" is the fastest.
    """

    def __init__(
        self,
        dims: int,
        num_heads: int,
        query_input_dims: int | None = None,
        key_input_dims: int | None = None,
        value_input_dims: int | None = None,
        value_dims: int | None = None,
        value_output_dims: int | None = None,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if num_heads < 1 or dims % num_heads:
            raise ValueError(f"[MultiHeadAttention] {dims} features do not make {num_heads} heads")
        self.num_heads = num_heads
        self.query_proj = Linear(query_input_dims or dims, dims, bias)
        self.key_proj = Linear(key_input_dims or dims, dims, bias)
        self.value_proj = Linear(value_input_dims or key_input_dims or dims, value_dims or dims, bias)
        self.out_proj = Linear(value_dims or dims, value_output_dims or dims, bias)

    def __call__(self, queries: mx.array, keys: mx.array, values: mx.array, mask: Mask = None) -> mx.array:
        """A mixture of `values` for each query. All three are `[batch, length, features]`, with a value for each key."""
        projected = self.query_proj(queries), self.key_proj(keys), self.value_proj(values)
        q, k, v = (mx.unflatten(x, -1, (self.num_heads, -1)).swapaxes(-3, -2) for x in projected)
        heads = mx.fast.scaled_dot_product_attention(q, k, v, scale=max(q.shape[-1], 1) ** -0.5, mask=mask)
        return self.out_proj(heads.swapaxes(-3, -2).flatten(-2))

    @staticmethod
    def create_additive_causal_mask(N: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """`[N, N]`, with the least number of `dtype` where a key comes after its query, and elsewhere zero."""
        return mx.triu(mx.full((N, N), mx.finfo(dtype).min, dtype), 1)


class _Layer(Module):
    """Attention and a two-layer network, each added to its input. `norm_first` normalises before them, else after."""

    #: The names of the attentions, in order.
    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        branches = range(1, len(self._attentions) + 2)
        self |= {name: MultiHeadAttention(dims, num_heads) for name in self._attentions}
        self |= {f"ln{branch}": LayerNorm(dims) for branch in branches}
        self.linear1 = Linear(dims, mlp_dims or 4 * dims)
        self.linear2 = Linear(mlp_dims or 4 * dims, dims)
        self |= {f"dropout{branch}": Dropout(dropout) for branch in branches}
        self.activation = activation
        self.norm_first = norm_first

    def _residual(self, x: mx.array, norm: LayerNorm, branch: Activation) -> mx.array:
        return x + branch(norm(x)) if self.norm_first else norm(x + branch(x))

    def _network(self, x: mx.array, dropout: Dropout) -> mx.array:
        return self.linear2(dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Attends to its own input, then applies a network `mlp_dims` wide, by default `4 · dims`."""

    _attentions = ("attention",)

    def __call__(self, x: mx.array, mask: Mask) -> mx.array:
        """The next features of `x`, whose tokens see those of each other that `mask` allows."""
        x = self._residual(x, self.ln1, lambda y: self.dropout1(self.attention(y, y, y, mask)))
        return self._residual(x, self.ln2, lambda y: self._network(y, self.dropout2))


class TransformerDecoderLayer(_Layer):
    """As `TransformerEncoderLayer`, but between its two parts it attends to `memory`, an encoder's output."""

    _attentions = ("self_attention", "cross_attention")

    def __call__(self, x: mx.array, memory: mx.array, x_mask: Mask, memory_mask: Mask) -> mx.array:
        """The next features of `x`. `x_mask` limits what it sees of itself, and `memory_mask` of `memory`."""
        x = self._residual(x, self.ln1, lambda y: self.dropout1(self.self_attention(y, y, y, x_mask)))
        x = self._residual(x, self.ln2, lambda y: self.dropout2(self.cross_attention(y, memory, memory, memory_mask)))
        return self._residual(x, self.ln3, lambda y: self._network(y, self.dropout3))


class _Stack(Module):
    _layer: ClassVar[type[_Layer]]

    def __init__(
        self,
        num_layers: int,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self.layers = [
            self._layer(dims, num_heads, mlp_dims, dropout, activation, norm_first) for _ in range(num_layers)
        ]
        self.ln = LayerNorm(dims)
        self.checkpoint = checkpoint

    def _through_layers(self, x: mx.array, *others: mx.array | Mask) -> mx.array:
        for layer in self.layers:
            x = (utils.checkpoint(layer) if self.checkpoint else layer)(x, *others)
        return self.ln(x)


class TransformerEncoder(_Stack):
    """Encoder layers, then a layer norm. With `checkpoint`, the gradient computes each layer again, to save memory."""

    _layer = TransformerEncoderLayer

    def __call__(self, x: mx.array, mask: Mask) -> mx.array:
        """Encodes `x`, which is `[batch, length, dims]`, under the same `mask` in every layer."""
        return self._through_layers(x, mask)


class TransformerDecoder(_Stack):
    """As `TransformerEncoder`, with decoder layers."""

    _layer = TransformerDecoderLayer

    def __call__(self, x: mx.array, memory: mx.array, x_mask: Mask, memory_mask: Mask) -> mx.array:
        """Decodes `x`. Every layer attends to it under `x_mask`, and to `memory` under `memory_mask`."""
        return self._through_layers(x, memory, x_mask, memory_mask)


class Transformer(Module):
    """An encoder of `src`, and a decoder of `tgt` that attends to its output. Either may be one's own."""

    def __init__(
        self,
        dims: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        settings = dims, num_heads, mlp_dims, dropout, activation, norm_first, checkpoint
        self.encoder = TransformerEncoder(num_encoder_layers, *settings) if custom_encoder is None else custom_encoder
        self.decoder = TransformerDecoder(num_decoder_layers, *settings) if custom_decoder is None else custom_decoder

    def __call__(self, src: mx.array, tgt: mx.array, src_mask: Mask, tgt_mask: Mask, memory_mask: Mask) -> mx.array:
        """The decoded `tgt`. The masks are for `src` on itself, `tgt` on itself, and `tgt` on the encoded `src`."""
        return self.decoder(tgt, self.encoder(src, src_mask), tgt_mask, memory_mask)
