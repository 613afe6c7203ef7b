"""How many digits an array prints."""

import contextlib
import dataclasses
from collections.abc import Iterator

from . import _native

__all__ = ["PrintOptions", "get_printoptions", "printoptions", "set_printoptions"]


@dataclasses.dataclass
class PrintOptions:
    """`precision` counts the digits after the point. With -1, floats print six significant digits."""

    precision: int = -1


def set_printoptions(precision: int = -1) -> None:
    """Makes every thread print floats with `precision` digits after the point; -1 is the default form again."""
    _native._set_print_precision(precision)


def get_printoptions() -> PrintOptions:
    """A copy of what `set_printoptions` last set."""
    return PrintOptions(_native._print_precision())


@contextlib.contextmanager
def printoptions(precision: int = -1) -> Iterator[None]:
    """A context manager that calls `set_printoptions`, and undoes that at its end."""
    earlier = get_printoptions()
    set_printoptions(precision)
    try:
        yield
    finally:
        set_printoptions(earlier.precision)
