"""Named integer settings, for programs that keep theirs here. None of them changes what wootz does."""

import operator
import os
import re
import threading
from typing import Self

__all__ = ["ScopedUpdate", "get", "scoped_update", "update"]


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.open: list[dict[str, int]] = []


_scopes = _Scopes()
_settings: dict[str, int] = {}


def get(name: str, default_value: int) -> int:
    """The value from `scoped_update`, else from `update`, else from the environment, else `default_value`."""
    for settings in (*reversed(_scopes.open), _settings):
        if name in settings:
            return settings[name]
    if name not in os.environ:
        return operator.index(default_value)
    digits = re.match(r"\s*[+-]?[0-9]+", os.environ[name])  # as C's `atoi` reads it
    return int(digits[0]) if digits else 0


def update(name: str, value: int) -> None:
    """Sets a value for every thread."""
    _settings[name] = operator.index(value)


class ScopedUpdate:
    """The context manager that `scoped_update` returns."""

    def __init__(self, settings: dict[str, int]) -> None:
        self._settings = settings

    def __enter__(self) -> Self:
        _scopes.open.append(self._settings)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.open.pop()


def scoped_update(**configs: int) -> ScopedUpdate:
    """A context manager that sets values for this thread."""
    return ScopedUpdate({name: operator.index(value) for name, value in configs.items()})
