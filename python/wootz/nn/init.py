"""Initialisers. Each makes a function from an array to a fresh one of its shape, as `Module.apply` wants."""

import math
from collections.abc import Callable
from typing import Literal, Protocol

from .. import core as mx

Initializer = Callable[[mx.array], mx.array]
Fan = Literal["fan_in", "fan_out"]


class GlorotInitializer(Protocol):
    """An initialiser whose values are multiplied by `gain`."""

    def __call__(self, a: mx.array, gain: float = 1.0) -> mx.array: ...


class HeInitializer(Protocol):
    """An initialiser that counts the inputs or the outputs of a weight, and multiplies its values by `gain`."""

    def __call__(self, a: mx.array, mode: Fan = "fan_in", gain: float = 1.0) -> mx.array: ...


def constant(value: float, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Fills with `value`."""
    return lambda a: mx.full(a.shape, value, dtype)


def normal(mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Draws from a normal distribution."""
    return lambda a: mx.random.normal(a.shape, dtype, mean, std)


def uniform(low: float = 0.0, high: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Draws evenly from `low` up to `high`."""
    return lambda a: mx.random.uniform(low, high, a.shape, dtype)


def _matrix_shape(op: str, a: mx.array) -> tuple[int, ...]:
    if a.ndim != 2:
        raise ValueError(f"[{op}] needs a matrix, not shape {a.shape}")
    return a.shape


def identity(dtype: mx.Dtype = mx.float32) -> Initializer:
    """Makes a square matrix the identity."""

    def initializer(arr: mx.array) -> mx.array:
        rows, columns = _matrix_shape("identity", arr)
        if rows != columns:
            raise ValueError(f"[identity] needs a square matrix, not shape {arr.shape}")
        return mx.identity(rows, dtype)

    return initializer


def _fan(a: mx.array, mode: Fan) -> int:
    """How many inputs feed one output of a weight `[outputs, *taps, inputs]`, or the other way round."""
    if a.ndim < 2:
        raise ValueError(f"a Glorot or He initialiser needs a weight of at least 2 axes, not shape {a.shape}")
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return max(math.prod(a.shape[1:] if mode == "fan_in" else a.shape[:-1]), 1)


def _centred_normal(a: mx.array, std: float, dtype: mx.Dtype) -> mx.array:
    return mx.random.normal(a.shape, dtype, scale=std)


def _centred_uniform(a: mx.array, std: float, dtype: mx.Dtype) -> mx.array:
    return mx.random.uniform(-math.sqrt(3) * std, math.sqrt(3) * std, a.shape, dtype)


def _glorot_std(a: mx.array) -> float:
    return math.sqrt(2 / (_fan(a, "fan_in") + _fan(a, "fan_out")))


def glorot_normal(dtype: mx.Dtype = mx.float32) -> GlorotInitializer:
    """Normal draws of variance `2 / (fan_in + fan_out)`, after Glorot and Bengio."""
    return lambda a, gain=1.0: _centred_normal(a, gain * _glorot_std(a), dtype)


def glorot_uniform(dtype: mx.Dtype = mx.float32) -> GlorotInitializer:
    """Uniform draws of variance `2 / (fan_in + fan_out)`, after Glorot and Bengio."""
    return lambda a, gain=1.0: _centred_uniform(a, gain * _glorot_std(a), dtype)


def he_normal(dtype: mx.Dtype = mx.float32) -> HeInitializer:
    """Normal draws of variance `1 / fan`, after He and others. ReLU wants a gain of `sqrt(2)`."""
    return lambda a, mode="fan_in", gain=1.0: _centred_normal(a, gain / math.sqrt(_fan(a, mode)), dtype)


def he_uniform(dtype: mx.Dtype = mx.float32) -> HeInitializer:
    """Uniform draws of variance `1 / fan`, after He and others. ReLU wants a gain of `sqrt(2)`."""
    return lambda a, mode="fan_in", gain=1.0: _centred_uniform(a, gain / math.sqrt(_fan(a, mode)), dtype)


def sparse(sparsity: float, mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Normal draws for a matrix, with the fraction `sparsity` of each row, rounded up, set to zero."""

    def initializer(a: mx.array) -> mx.array:
        zeros = math.ceil(sparsity * _matrix_shape("sparse", a)[1])
        order = mx.argsort(mx.random.uniform(shape=a.shape), axis=1)
        return mx.put_along_axis(normal(mean, std, dtype)(a), order[:, :zeros], 0, axis=1)

    return initializer


def orthogonal(gain: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """A corner of a random orthogonal matrix, times `gain`: its rows or its columns are orthonormal."""

    def initializer(a: mx.array) -> mx.array:
        rows, columns = _matrix_shape("orthogonal", a)
        size = max(rows, columns)
        # Later columns do not affect the first, so they need not be factorised.
        q, r = mx.linalg.qr(mx.random.normal((size, size))[:, :columns])
        # The signs that QR chooses would favour some matrices.
        return (q[:rows] * mx.sign(mx.diag(r)) * gain).astype(dtype)

    return initializer
