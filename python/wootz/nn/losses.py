"""Loss functions.

`reduction` is "none" for a loss per example, or "mean" or "sum" for one number. Its default differs, as in MLX.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, ParamSpec

from .. import core as mx
from .._precision import rounded_like, widened

Reduction = Literal["none", "mean", "sum"]
P = ParamSpec("P")


def _reduced(loss: mx.array, reduction: Reduction) -> mx.array:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    return loss if reduction == "none" else loss.mean() if reduction == "mean" else loss.sum()


def _check_shapes(op: str, **arrays: mx.array) -> None:
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = " and ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"[{op}] {shapes} must have one shape")


def _weighted(op: str, loss: mx.array, weights: mx.array | None) -> mx.array:
    if weights is None:
        return loss
    _check_shapes(op, losses=loss, weights=weights)
    return loss * weights


def _in_float32(loss: Callable[P, mx.array]) -> Callable[P, mx.array]:
    """Makes a loss compute half types in float32, where its squares have room, and round once."""

    def wide(argument: Any) -> Any:
        return widened(argument) if isinstance(argument, mx.array) else argument

    @functools.wraps(loss)
    def rounded(*args: P.args, **kwargs: P.kwargs) -> mx.array:
        result = loss(*map(wide, args), **{name: wide(argument) for name, argument in kwargs.items()})
        dtype = mx.result_type(*(a for a in (*args, *kwargs.values()) if isinstance(a, mx.array)), mx.bool_)
        return result.astype(dtype) if mx.issubdtype(dtype, mx.floating) else result

    return rounded


def _of_class(scores: mx.array, classes: mx.array, axis: int) -> mx.array:
    return mx.take_along_axis(scores, mx.expand_dims(classes, axis), axis).squeeze(axis)


def cross_entropy(
    logits: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: Reduction = "none",
) -> mx.array:
    """The cross entropy of `softmax(logits)` along `axis`.

    `targets` are class numbers, without that axis, or probabilities in the shape of `logits`. `label_smoothing` is the
    share of each target that is spread over all classes. `weights` has one factor for each example.
    """
    if not 0 <= label_smoothing < 1:
        raise ValueError(f"[cross_entropy] label_smoothing must be at least 0 and less than 1, not {label_smoothing}")
    if not mx.issubdtype(logits.dtype, mx.inexact):
        logits = logits.astype(mx.float32)
    rows = mx.moveaxis(logits, axis, -1)
    if targets.shape == logits.shape:
        shifted = logits - mx.stop_gradient(logits.max(axis, keepdims=True))  # or large logits would cancel
        loss = mx.logsumexp(shifted, axis) - (shifted * targets).sum(axis)
    elif targets.shape == rows.shape[:-1]:
        loss = rounded_like(mx.fast.cross_entropy(rows, targets), logits)
    else:
        raise ValueError(f"[cross_entropy] targets {targets.shape} do not fit logits {logits.shape} along axis {axis}")
    if label_smoothing:
        loss = (1 - label_smoothing) * loss + label_smoothing * (mx.logsumexp(rows, -1) - rows.mean(-1))
    return _reduced(_weighted("cross_entropy", loss, weights), reduction)


@_in_float32
def binary_cross_entropy(
    inputs: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    with_logits: bool = True,
    reduction: Reduction = "mean",
) -> mx.array:
    """The cross entropy of two classes, from logits or else from probabilities, whose logarithms stop at -100."""
    _check_shapes("binary_cross_entropy", inputs=inputs, targets=targets)
    if with_logits:
        # Unlike in `softplus(x) - x · target`, nothing cancels when a prediction is confident and right.
        loss = (1 - targets) * mx.logaddexp(0.0, inputs) + targets * mx.logaddexp(0.0, -1.0 * inputs)
    else:
        loss = -(targets * _bounded_log(inputs) + (1 - targets) * _bounded_log(1 - inputs))
    return _reduced(_weighted("binary_cross_entropy", loss, weights), reduction)


def _bounded_log(p: mx.array) -> mx.array:
    # Zeros are kept away from `log`, whose infinite slope would make the gradient NaN.
    return mx.where(p == 0, -100, mx.maximum(mx.log(mx.where(p == 0, 1, p)), -100))


def nll_loss(inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none") -> mx.array:
    """The negated entry of each target class in `inputs`, which are log-probabilities along `axis`."""
    return _reduced(-_of_class(inputs, targets, axis), reduction)


@_in_float32
def kl_div_loss(inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none") -> mx.array:
    """The Kullback-Leibler divergence of `targets` from `inputs`, both log-probabilities along `axis`."""
    return _reduced((mx.exp(targets) * (targets - inputs)).sum(axis), reduction)


@_in_float32
def gaussian_nll_loss(
    inputs: mx.array,
    targets: mx.array,
    vars: mx.array,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> mx.array:
    """The negative log-likelihood of `targets` under normals of means `inputs` and variances `max(vars, eps)`.

    Only `full` includes the constant term.
    """
    _check_shapes("gaussian_nll_loss", inputs=inputs, targets=targets, vars=vars)
    variance = mx.maximum(vars, eps)
    loss = 0.5 * (mx.log(variance) + mx.square(targets - inputs) / variance)
    return _reduced(loss + 0.5 * math.log(2 * math.pi) if full else loss, reduction)


@_in_float32
def l1_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The absolute error."""
    _check_shapes("l1_loss", predictions=predictions, targets=targets)
    return _reduced(mx.abs(predictions - targets), reduction)


@_in_float32
def mse_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The squared error."""
    _check_shapes("mse_loss", predictions=predictions, targets=targets)
    return _reduced(mx.square(predictions - targets), reduction)


@_in_float32
def smooth_l1_loss(
    predictions: mx.array, targets: mx.array, beta: float = 1.0, reduction: Reduction = "mean"
) -> mx.array:
    """`error² / (2 · beta)` for an error under `beta`, and `|error| - beta / 2` beyond."""
    if beta == 0:
        return l1_loss(predictions, targets, reduction)
    _check_shapes("smooth_l1_loss", predictions=predictions, targets=targets)
    error = mx.abs(predictions - targets)
    return _reduced(mx.where(error < beta, 0.5 * error.square() / beta, error - 0.5 * beta), reduction)


@_in_float32
def huber_loss(inputs: mx.array, targets: mx.array, delta: float = 1.0, reduction: Reduction = "none") -> mx.array:
    """`error² / 2` for an error up to `delta`, and `delta · (|error| - delta / 2)` beyond."""
    error = mx.abs(inputs - targets)
    near = mx.minimum(error, delta)
    return _reduced(near * (error - 0.5 * near), reduction)


@_in_float32
def log_cosh_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """`log(cosh(error))`, without overflow."""
    error = inputs - targets
    return _reduced(mx.logaddexp(error, -error) - math.log(2), reduction)


@_in_float32
def hinge_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """`max(1 - inputs · targets, 0)`, for targets of 1 and -1."""
    return _reduced(mx.maximum(1 - inputs * targets, 0), reduction)


@_in_float32
def margin_ranking_loss(
    inputs1: mx.array, inputs2: mx.array, targets: mx.array, margin: float = 0.0, reduction: Reduction = "none"
) -> mx.array:
    """By how much `inputs1` fails to lead `inputs2` by `margin`, or where the target is -1, to trail it."""
    _check_shapes("margin_ranking_loss", inputs1=inputs1, inputs2=inputs2, targets=targets)
    return _reduced(mx.maximum(0, margin - targets * (inputs1 - inputs2)), reduction)


@_in_float32
def triplet_loss(
    anchors: mx.array,
    positives: mx.array,
    negatives: mx.array,
    axis: int = -1,
    p: int = 2,
    margin: float = 1.0,
    eps: float = 1e-6,
    reduction: Reduction = "none",
) -> mx.array:
    """By how much each anchor fails to be `margin` nearer to its positive than to its negative, in the `p`-norm."""
    if p == 0:
        raise ValueError("[triplet_loss] p cannot be 0")

    def distance(others: mx.array) -> mx.array:
        return ((mx.abs(anchors - others) ** p).sum(axis) + eps) ** (1 / p)

    return _reduced(mx.maximum(distance(positives) - distance(negatives) + margin, 0), reduction)


@_in_float32
def cosine_similarity_loss(
    x1: mx.array, x2: mx.array, axis: int = 1, eps: float = 1e-8, reduction: Reduction = "none"
) -> mx.array:
    """The cosine of the angle between vectors along `axis`. The product of their lengths counts as at least `eps`."""
    lengths = mx.linalg.norm(x1, axis=axis) * mx.linalg.norm(x2, axis=axis)
    return _reduced((x1 * x2).sum(axis) / mx.maximum(lengths, eps), reduction)
