"""The methods, properties and operators of `array`, and the methods of `array.at`."""

import numpy as np
from draws import DTYPES

from .common import MOSTLY_INTEGERS, anything, filled, operand, with_array
from .products import factors
from .reductions import scan, small
from .shapes import new_shape, order

METHODS = """abs all any argmax argmin astype conj cos cummax cummin cumprod cumsum diag diagonal exp flatten log log10
    log1p log2 logcumsumexp logsumexp max mean min moveaxis prod reciprocal round rsqrt sin split sqrt square squeeze
    std sum swapaxes var view"""
ARITHMETIC = dict(add="add", sub="subtract", mul="multiply", truediv="divide", floordiv="floor_divide")
ARITHMETIC |= dict(mod="remainder", pow="power")
BITWISE = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
BITWISE |= dict(lshift="left_shift", rshift="right_shift")
COMPARISONS = dict(eq="equal", ne="not_equal", lt="less", le="less_equal", gt="greater", ge="greater_equal")
UNARY = dict(abs="abs", neg="negative", pos="positive", invert="bitwise_invert")


def forms(operators):
    """Each operator plain, reflected and in place."""
    return {f"array.__{form}{name}__": op for name, op in operators.items() for form in ("", "r", "i")}


SAME_AS = {f"array.{name}": name for name in METHODS.split()}
SAME_AS |= forms(ARITHMETIC | BITWISE | {"matmul": "matmul"})
SAME_AS |= {f"array.__{name}__": op for name, op in (COMPARISONS | UNARY).items()}


def alone(d):
    return [anything(d)]


def beside(dtypes):
    def draw(d):
        a = anything(d, dtypes=dtypes)
        return a, operand(d, d.shape_beside(a.shape), dtypes)

    return draw


def spread_out(draw):
    """A sequence as one argument, or as one for each item."""

    def rest(d, a):
        items = draw(d, a)
        return items if isinstance(items, tuple | list) and d.random() < 0.5 else [items]

    return with_array(rest)


def subscript(d, a):
    """A subscript, and the shape that it selects."""
    if a.ndim and d.random() < 0.1:
        mask = d.array(a.shape[: d.randint(1, a.ndim)], ["bool_"])
        return mask, a.shape[mask.ndim :]
    if a.ndim and d.random() < 0.04:
        d.strays += 1
        return d.choice((a.shape[0], d.lib.array([-a.shape[0] - 1]))), ()
    key = d.subscript(a.shape)
    selected = np.empty(a.shape)[tuple(np.array(i) if isinstance(i, d.lib.array) else i for i in key)]
    return key[0] if len(key) == 1 and d.random() < 0.5 else key, selected.shape


def update(d):
    key, shape = subscript(d, a := filled(d))
    return a, key, operand(d, d.shape_beside(shape), d.dtypes[:1] if d.random() < 0.8 else DTYPES)


def lone_element(d):
    return [anything(d, d.one_of((), (), (), (1,), (1, 1), (2,), (0,)))]


MEMBERS = {
    "T mT real imag shape dtype ndim size itemsize nbytes tolist __len__ __iter__ __repr__ __bytes__ __copy__": alone,
    " ".join(f"__{name}__" for name in UNARY): alone,
    "abs conj cos exp log log10 log1p log2 reciprocal rsqrt sin sqrt square __array__ __deepcopy__": alone,
    "item __bool__ __int__ __float__ __complex__ __index__": lone_element,
    "__format__": lambda d: (*lone_element(d), d.one_of("", ".2f", "4d", ">9")),
    "__getitem__": with_array(lambda d, a: subscript(d, a)[:1]),
    "__setitem__": update,
    "cumsum": with_array(scan),
    "cumprod": with_array(scan, small),
    "reshape": spread_out(new_shape),
    "transpose": spread_out(order),
    "__matmul__ __imatmul__": factors,
    "__rmatmul__": lambda d: factors(d)[::-1],
}
TABLE = {f"array.{name}": draw for names, draw in MEMBERS.items() for name in names.split()}
TABLE |= dict.fromkeys([*forms(ARITHMETIC), *(f"array.__{name}__" for name in COMPARISONS)], beside(DTYPES))
TABLE |= dict.fromkeys(forms(BITWISE), beside(MOSTLY_INTEGERS))
TABLE |= {f"ArrayAt.{name}": update for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]}
