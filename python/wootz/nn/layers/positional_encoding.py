"""Ways to tell attention where each token is."""

import math

from ... import core as mx
from .base import Module

__all__ = ["ALiBi", "RoPE", "SinusoidalPositionalEncoding"]


class RoPE(Module):
    """Rotates pairs of the first `dims` features of `[batch, .., length, features]` by angles that grow with position.

    Pair `i` turns by `position · scale / freqs[i]`, where `freqs` is by default `base ** (2i / dims)`. The pairs are
    neighbours if `traditional`, and otherwise `dims / 2` apart. With `partial_rotary_factor`, only that share of the
    pairs turns.
    """

    def __init__(
        self,
        dims: int,
        traditional: bool = False,
        base: float = 10000,
        scale: float = 1.0,
        freqs: mx.array | None = None,
        partial_rotary_factor: float | None = None,
    ) -> None:
        super().__init__()
        if partial_rotary_factor is not None:
            if freqs is not None:
                raise ValueError("[RoPE] takes freqs or partial_rotary_factor, not both")
            if not 0 < partial_rotary_factor <= 1:
                raise ValueError(f"[RoPE] partial_rotary_factor must be above 0, up to 1, not {partial_rotary_factor}")
            turned = int(dims * partial_rotary_factor)
            features = mx.arange(0, dims // 2 * 2, 2)
            freqs = mx.where(features < turned, base ** (features / dims), math.inf)
        elif freqs is not None and freqs.shape != (dims // 2,):
            raise ValueError(f"[RoPE] {dims} features need freqs of shape ({dims // 2},), not {freqs.shape}")
        self.dims = dims
        self.traditional = traditional
        self.base = base
        self.scale = scale
        self._freqs = freqs
        self._partial_rotary_factor = partial_rotary_factor

    def _extra_repr(self) -> str:
        settings, factor = f"{self.dims}, traditional={self.traditional}", self._partial_rotary_factor
        return settings if factor is None else f"{settings}, partial_rotary_factor={factor}"

    def __call__(self, x: mx.array, offset: int | mx.array = 0) -> mx.array:
        """Rotates `x`, whose first token is at position `offset`: one number, or one for each of the batch."""
        base = self.base if self._freqs is None else None
        return mx.fast.rope(
            x, self.dims, traditional=self.traditional, base=base, scale=self.scale, offset=offset, freqs=self._freqs
        )


class SinusoidalPositionalEncoding(Module):
    """Turns each position into `dims` features: its sines and cosines at frequencies from `max_freq` to `min_freq`.

    `scale` multiplies them, and is by default `sqrt(2 / dims)`. With `full_turns`, frequencies count whole turns.
    """

    def __init__(
        self,
        dims: int,
        min_freq: float = 0.0001,
        max_freq: float = 1,
        scale: float | None = None,
        cos_first: bool = False,
        full_turns: bool = False,
    ) -> None:
        super().__init__()
        if dims < 2 or dims % 2:
            raise ValueError(f"[SinusoidalPositionalEncoding] dims must be positive and even, not {dims}")
        frequencies = mx.exp(mx.linspace(math.log(max_freq), math.log(min_freq), dims // 2))
        self._sigmas = frequencies * (2 * math.pi) if full_turns else frequencies
        self.scale = math.sqrt(2 / dims) if scale is None else scale
        self.cos_first = cos_first

    def __call__(self, x: mx.array) -> mx.array:
        angles = x[..., None] * self._sigmas
        waves = [mx.cos(angles), mx.sin(angles)] if self.cos_first else [mx.sin(angles), mx.cos(angles)]
        return mx.concatenate([wave * self.scale for wave in waves], axis=-1)


class ALiBi(Module):
    """Lowers attention scores `[batch, heads, queries, keys]` in proportion to the distance from query to key."""

    @staticmethod
    def create_alibi_slope(num_heads: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """The cost of one position for each head, as `[num_heads, 1, 1]`."""
        # A power of two of the heads gets a geometric series, and the others fall between its first terms.
        regular = 1 << (max(num_heads, 1).bit_length() - 1)
        heads = mx.arange(num_heads, dtype=mx.float64)
        terms = mx.where(heads < regular, heads + 1, heads - regular + 0.5)
        return (2 ** (-8 * terms / regular)).astype(dtype)[:, None, None]

    @staticmethod
    def create_alibi_matrix(
        q_sequence_length: int, k_sequence_length: int, num_heads: int, offset: int = 0, dtype: mx.Dtype = mx.float32
    ) -> mx.array:
        """The biases `[1, num_heads, queries, keys]`, for the queries from `offset` up to `q_sequence_length`."""
        distances = mx.abs(mx.arange(offset, q_sequence_length)[:, None] - mx.arange(k_sequence_length))
        return (-distances * ALiBi.create_alibi_slope(num_heads)).astype(dtype)[None]

    def __call__(self, attention_scores: mx.array, offset: int = 0, mask: mx.array | None = None) -> mx.array:
        """The lowered scores, with the first query at position `offset`. Any `mask` is added to them."""
        heads, (queries, keys) = attention_scores.shape[1], attention_scores.shape[-2:]
        biases = self.create_alibi_matrix(queries + offset, keys, heads, offset, attention_scores.dtype)
        return attention_scores + (biases if mask is None else biases + mask)
