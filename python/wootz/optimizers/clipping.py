"""Bounding gradients."""

from typing import Any

from .. import core as mx
from .._precision import rounded_like, widened
from ..utils import tree_flatten, tree_map

__all__ = ["clip_grad_norm"]


def clip_grad_norm(grads: Any, max_norm: float) -> tuple[Any, mx.array]:
    """The gradients, scaled down together so that their joint norm is at most `max_norm`; and that norm as it was."""
    return clipped(grads, max_norm, squared_norm(grads))


def squared_norm(grads: Any) -> mx.array:
    return sum((widened(gradient).square().sum() for _, gradient in tree_flatten(grads)), mx.array(0.0))


def clipped(grads: Any, max_norm: float, squares: mx.array) -> tuple[Any, mx.array]:
    if max_norm < 0:
        raise ValueError(f"[clip_grad_norm] max_norm must be at least 0, not {max_norm}")
    norm = mx.sqrt(squares)
    factor = mx.minimum(max_norm / (norm + 1e-6), 1.0)
    return tree_map(lambda gradient: rounded_like(gradient * factor, gradient), grads), norm
