"""What a call gave, in a form that belongs to neither library."""

from typing import NamedTuple

import numpy as np
from draws import to_numpy

# The spacing of each dtype's numbers at 1.
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "complex64": 2.0**-23, "float64": 2.0**-52}
MOST_ULPS_IN_HALVES = 8


class Values(NamedTuple):
    dtype: str
    numbers: np.ndarray

    def __repr__(self):
        return f"{self.dtype}{self.numbers.shape}"


class Raised(NamedTuple):
    kind: str
    message: str = ""


KILLED = Raised("the process died")
NOT_RUN = Raised("not run")


def attempt(mx, function):
    """The result of `function()` with its arrays evaluated, or what it raised."""
    try:
        return _plain(mx, function())
    except Exception as error:  # noqa: BLE001 (its type is what is compared)
        return Raised(type(error).__name__, str(error)[:160])


def _plain(mx, result):
    if isinstance(result, mx.array):
        mx.eval(result)
        return Values(_plain(mx, result.dtype), to_numpy(mx, result))
    if isinstance(result, np.ndarray):
        return Values(f"numpy.{result.dtype}", result.copy())
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(_plain(mx, item) for item in result)
    return str(result).rpartition(".")[2] if isinstance(result, mx.Dtype) else result


def difference(ours, theirs, ulps, dtypes=True):
    """In words, how two outcomes differ, or None. An ulp is that of the expected value, or of 1 if that is larger."""
    if isinstance(ours, Raised) and isinstance(theirs, Raised):
        same = ours.kind == theirs.kind
    elif type(ours) is not type(theirs):
        same = False
    elif isinstance(ours, Values):
        same = ours.numbers.shape == theirs.numbers.shape and (ours.dtype == theirs.dtype or not dtypes)
        if same and (wrong := mismatches(ours, theirs, ulps)).any():
            return f"{ours} has {ours.numbers[wrong][:4]} for {theirs.numbers[wrong][:4]}"
    elif isinstance(ours, list | tuple) and len(ours) == len(theirs):
        return next(filter(None, (difference(*pair, ulps, dtypes) for pair in zip(ours, theirs))), None)
    else:
        same = repr(ours) == repr(theirs)  # under which NaN equals itself
    return None if same else f"{ours!r} for {theirs!r}"


def mismatches(ours, theirs, ulps):
    """Where two arrays of one shape differ."""
    got, want = ours.numbers, theirs.numbers
    wrong = np.asarray((got != want) & ((got == got) | (want == want)))  # noqa: PLR0124
    if ulps and wrong.any():
        epsilon = max(EPSILON.get(ours.dtype, 0), EPSILON.get(theirs.dtype, 0))
        tolerance = epsilon * (min(ulps, MOST_ULPS_IN_HALVES) if epsilon >= EPSILON["float16"] else ulps)
        got, want = got.astype(complex), want.astype(complex)
        with np.errstate(all="ignore"):
            wrong &= ~((abs(got - want) <= tolerance * np.maximum(abs(want), 1)) & np.isfinite(want))
    return wrong
