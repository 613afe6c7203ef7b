"""Facts about dtypes: their categories, their limits and their promotion."""

import enum
import functools

from . import _native as mx
from ._native import Dtype, array

__all__ = [
    "DtypeCategory",
    "can_cast",
    "complexfloating",
    "finfo",
    "floating",
    "generic",
    "iinfo",
    "inexact",
    "integer",
    "isdtype",
    "issubdtype",
    "number",
    "result_type",
    "signedinteger",
    "unsignedinteger",
]


class DtypeCategory(enum.Enum):
    """A family of dtypes, for `issubdtype`."""

    complexfloating = frozenset({mx.complex64})
    floating = frozenset({mx.float16, mx.bfloat16, mx.float32, mx.float64})
    inexact = floating | complexfloating
    signedinteger = frozenset({mx.int8, mx.int16, mx.int32, mx.int64})
    unsignedinteger = frozenset({mx.uint8, mx.uint16, mx.uint32, mx.uint64})
    integer = signedinteger | unsignedinteger
    number = integer | inexact
    generic = number | {mx.bool_}

    def __repr__(self) -> str:
        return str(self)


complexfloating = DtypeCategory.complexfloating
floating = DtypeCategory.floating
inexact = DtypeCategory.inexact
signedinteger = DtypeCategory.signedinteger
unsignedinteger = DtypeCategory.unsignedinteger
integer = DtypeCategory.integer
number = DtypeCategory.number
generic = DtypeCategory.generic


def _members(kind: Dtype | DtypeCategory) -> frozenset[Dtype]:
    if isinstance(kind, Dtype):
        return frozenset({kind})
    if isinstance(kind, DtypeCategory):
        return kind.value
    raise ValueError(f"[issubdtype] expected a dtype or a category, not {type(kind).__name__}")


def issubdtype(arg1: Dtype | DtypeCategory, arg2: Dtype | DtypeCategory) -> bool:
    """Whether `arg1` is `arg2`, or lies within that category."""
    return _members(arg1) <= _members(arg2) and not (isinstance(arg1, DtypeCategory) and isinstance(arg2, Dtype))


def result_type(*arrays_and_dtypes: array | Dtype) -> Dtype:
    """The dtype of an operation on all of these."""
    dtypes = [item.dtype if isinstance(item, array) else item for item in arrays_and_dtypes]
    if not dtypes or not all(isinstance(dtype, Dtype) for dtype in dtypes):
        raise ValueError("[result_type] needs one or more arrays or dtypes")
    return functools.reduce(mx._promote, dtypes)


def can_cast(from_: array | Dtype, to: Dtype) -> bool:
    """Whether promoting `from_` with `to` gives `to`."""
    if not isinstance(to, Dtype):
        raise TypeError(f"[can_cast] expected a dtype to cast to, not {type(to).__name__}")
    if not isinstance(from_, array | Dtype):
        raise ValueError(f"[can_cast] expected an array or a dtype, not {type(from_).__name__}")
    return result_type(from_, to) == to


_KINDS: dict[str, Dtype | DtypeCategory] = {
    "bool": mx.bool_,
    "signed integer": signedinteger,
    "unsigned integer": unsignedinteger,
    "integral": integer,
    "real floating": floating,
    "complex floating": complexfloating,
    "numeric": number,
}


def isdtype(dtype: Dtype, kind: Dtype | str | tuple[Dtype | str, ...]) -> bool:
    """Whether `dtype` is of `kind`, or of any kind in a tuple.

    A kind is a dtype, "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating"
    or "numeric".
    """

    def is_of(one: Dtype | str) -> bool:
        if isinstance(one, Dtype):
            return dtype == one
        if isinstance(one, str) and one in _KINDS:
            return issubdtype(dtype, _KINDS[one])
        raise ValueError(f"[isdtype] a kind is a dtype or one of {list(_KINDS)}, not {one!r}")

    _require("isdtype", dtype, generic)
    return any(map(is_of, kind if isinstance(kind, tuple) else (kind,)))


def _require(op: str, dtype: Dtype, category: DtypeCategory) -> None:
    if not isinstance(dtype, Dtype):
        raise TypeError(f"[{op}] expected a dtype, not {type(dtype).__name__}")
    if dtype not in category.value:
        raise ValueError(f"[{op}] needs an {category.name} dtype, not {_name(dtype)}")


def _name(dtype: Dtype) -> str:
    return repr(dtype).rpartition(".")[2]


_FRACTION_BITS = {mx.float16: 10, mx.bfloat16: 7, mx.float32: 23, mx.float64: 52}


class finfo:
    """The limits of a floating-point dtype, or of each part of a complex one."""

    def __init__(self, dtype: Dtype, /) -> None:
        _require("finfo", dtype, inexact)
        self.dtype = mx.float32 if dtype == mx.complex64 else dtype
        self.bits = 8 * self.dtype.size
        fraction_bits = _FRACTION_BITS[self.dtype]
        greatest_exponent = (1 << (self.bits - fraction_bits - 2)) - 1
        self.eps = 2.0**-fraction_bits
        self.max = (2 - self.eps) * 2.0**greatest_exponent
        self.min = -self.max
        self.smallest_normal = 2.0 ** (1 - greatest_exponent)

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, dtype={_name(self.dtype)})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, dtype: Dtype, /) -> None:
        _require("iinfo", dtype, integer)
        self.dtype = dtype
        self.bits = 8 * dtype.size
        self.min = -(1 << (self.bits - 1)) if dtype in signedinteger.value else 0
        self.max = self.min + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={_name(self.dtype)})"
