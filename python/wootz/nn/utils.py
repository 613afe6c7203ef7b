"""Transforms of functions that use a module's parameters without taking them as arguments."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .. import core as mx
from ._gradients import *
from .layers.base import Module

P = ParamSpec("P")
R = TypeVar("R")


def _taking_parameters(module: Module, fn: Callable[..., R]) -> Callable[..., R]:
    def with_parameters(parameters: dict[str, Any], /, *args: Any, **kwargs: Any) -> R:
        module.update(parameters)
        return fn(*args, **kwargs)

    return with_parameters


def value_and_grad(model: Module, fn: Callable[P, R]) -> Callable[P, tuple[R, dict[str, Any]]]:
    """The function that gives the value of `fn`, and its gradient by `model.trainable_parameters()`."""
    differentiated = mx.value_and_grad(_taking_parameters(model, fn))

    @functools.wraps(fn, updated=())
    def both(*args: P.args, **kwargs: P.kwargs) -> tuple[R, dict[str, Any]]:
        return differentiated(model.trainable_parameters(), *args, **kwargs)

    return both


def checkpoint(module: Module, fn: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`mx.checkpoint` of `fn`, by default the module itself, with gradients for the module's parameters too."""
    call = _taking_parameters(module, module if fn is None else fn)

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        is_repeat = False

        def without_second_effects(*args: Any, **kwargs: Any) -> Any:
            """The gradient's repeat must not move a batch norm's running statistics again."""
            nonlocal is_repeat
            kept, is_repeat = module.parameters() if is_repeat else {}, True
            result = call(*args, **kwargs)
            module.update(kept)
            return result

        return mx.checkpoint(without_second_effects)(module.trainable_parameters(), *args, **kwargs)

    return checkpointed
