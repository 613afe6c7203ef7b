"""Modules that only arrange others."""

from collections.abc import Callable
from typing import Any

from .base import Module

__all__ = ["Sequential"]


class Sequential(Module):
    """Passes its input through modules or plain functions, one after another."""

    def __init__(self, *modules: Callable[[Any], Any]) -> None:
        super().__init__()
        self.layers = list(modules)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x
