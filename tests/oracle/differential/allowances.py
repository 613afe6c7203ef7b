"""The differences that are allowed. Each names its row in docs/from-mlx.md.

Where it can, an allowance still holds wootz to something: what MLX computes in another dtype, or an exception's type.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import wootz.core as mx
from draws import FLOATS, INTEGERS, to_numpy

from .outcomes import KILLED, NOT_RUN, Raised, Values, difference, mismatches
from .tolerances import ULPS


class Allowance(NamedTuple):
    row: str
    ops: str  # a pattern for the whole name
    applies: Callable
    example: tuple[str, int] | None = None  # a name and a seed, if it is too rare for the usual seeds

    def covers(self, trial):
        return re.fullmatch(self.ops, trial.op) and self.applies(trial)


def raised(outcome, pattern=""):
    """Whether it is an exception, whose type and message have the pattern."""
    return isinstance(outcome, Raised) and re.search(pattern, f"{outcome.kind}: {outcome.message}")


def refused(pattern):
    """MLX refuses with this message, and wootz answers, or goes on to find another fault."""
    return lambda t: raised(t.theirs, pattern)


def arrays(t):
    return [value for value in t.call.named.values() if isinstance(value, mx.array)]


def has(t, dtypes):
    return any(a.dtype == getattr(mx, name) for a in arrays(t) for name in dtypes)


def answered(t):
    return not raised(t.ours) and not raised(t.theirs)


def same_but_for_values(t):
    return answered(t) and repr(t.ours) == repr(t.theirs)


def as_in_float32(dtypes):
    return lambda t: has(t, dtypes) and not raised(t.ours) and t.agrees_with(**dict.fromkeys(dtypes, "float32"))


def narrows_to_theirs(t):
    if t.ours.dtype != "float64":
        return False
    return not difference(t.ours._replace(dtype="float32"), t.theirs, ULPS[t.op], dtypes=False)


def as_in_single_precision(t):
    return same_but_for_values(t) and narrows_to_theirs(t)


def has_bad_index(t):
    """The draw must have given cause: a stray index, an empty array, or an argument that is not the one it meant."""
    call = t.call
    is_empty = any(a.size == 0 for a in arrays(t))
    return t.theirs is NOT_RUN and (call.draw.strays or call.spoiled is not None or call.left_out or is_empty)


def casts_out_of_range(t):
    if not (same_but_for_values(t) and isinstance(t.ours, Values) and t.ours.dtype in INTEGERS):
        return False
    given = [to_numpy(mx, v) if isinstance(v, mx.array) else v for v in t.call.named.values()]
    floats = [np.real(v) for v in given if np.asarray(v, object if isinstance(v, tuple) else None).dtype.kind in "fc"]
    limits = np.iinfo(t.ours.dtype)
    return any(not np.all((v > limits.min - 1) & (v < limits.max)) for v in map(np.float64, floats))


def has_numpy_operand(t):
    return isinstance(t.call.named.get(t.call.spoiled), np.ndarray) and not raised(t.theirs, "^(Type|Index)")


def has_wide_or_wrapping_bounds(t):
    low, high = (np.asarray(t.call.named[end], float) for end in ("low", "high"))
    return same_but_for_values(t) and (
        np.any(high > 2**24) or (np.any(low < 0) and t.ours.dtype in ["bool", *UNSIGNED])
    )


def is_an_integer_off_by_one(t):
    is_integer = same_but_for_values(t) and t.ours.dtype in INTEGERS
    return is_integer and np.all(abs(t.ours.numbers.astype(float) - t.theirs.numbers) <= 1)


def has_no_index(t):
    key = t.call.named[1]
    return all(entry is None or entry is ... for entry in (key if isinstance(key, tuple) else [key]))


def has_new_axis(t):
    key = t.call.named[1]
    return any(entry is None for entry in (key if isinstance(key, tuple) else [key]))


def has_right_real_part(t):
    return t.ours.dtype == "complex64" and np.array_equal(t.ours.numbers.real, t.theirs.numbers)


def keeps_the_dtype_asked_for(t):
    named = t.call.named
    is_scaled = answered(t) and named.get("global_scale") is not None and named.get("dtype") is not None
    return is_scaled and not difference(t.ours, t.theirs, 0.5, dtypes=False)


def has_large_number_beside_bool(t):
    return answered(t) and has(t, ["bool_"]) and any(type(v) is int and v >= 2**31 for v in t.call.named.values())


def differs_only_by_nan(t):
    return same_but_for_values(t) and np.isnan(t.ours.numbers[mismatches(t.ours, t.theirs, 0)]).all()


def differs_at_complex_limits(t):
    """Where either result is not finite, or in a logarithm by whole turns."""
    if not (same_but_for_values(t) and t.ours.dtype == "complex64"):
        return False
    wrong = mismatches(t.ours, t.theirs, ULPS[t.op])
    got, want = t.ours.numbers[wrong], t.theirs.numbers[wrong]
    with np.errstate(all="ignore"):
        return np.all(~np.isfinite(got + want) | (("log" in t.op) & np.isclose(np.exp(got - want), 1, atol=1e-4)))


def is_spoiled_and_refused(t):
    """MLX finds no signature, where wootz may take a number for an array; or each finds its own fault."""
    if t.call.spoiled is None:
        return False
    may_be_a_shape = isinstance(t.call.named[t.call.spoiled], mx.array) or t.op == "broadcast_shapes"
    ours = "^(Value|Index|Type)" if may_be_a_shape else "^(Value|Index)"
    return raised(t.theirs, "^TypeError") or (raised(t.ours, ours) and raised(t.theirs, "^(Value|Index)"))


def subtracts_in_the_dtype_of_the_array(t):
    return answered(t) and t.ours.dtype != "bool" and t.agrees_with(**dict.fromkeys(UNSIGNED, t.ours.dtype))


def masks_a_shared_operand(t):
    """The first entry of the batch, which no other has spoiled, must still agree."""
    masks = [t.call.named.get(name) for name in ("mask_lhs", "mask_rhs")]
    has_batched_mask = same_but_for_values(t) and any(mask is not None and mask.ndim == 3 for mask in masks)
    return has_batched_mask and not mismatches(t.ours, t.theirs, 0)[0].any()


def keeps_the_batch(t):
    """MLX's result is then the first entry of ours."""
    extra = t.ours.numbers.ndim - t.theirs.numbers.ndim if answered(t) else 0
    return extra > 0 and not difference(t.ours._replace(numbers=t.ours.numbers[(0,) * extra]), t.theirs, 0)


def has_mask(t):
    return isinstance(key := t.call.named[1], mx.array) and key.dtype == mx.bool_


def parts_an_integer_from_an_array(t):
    key = t.call.named[1] if isinstance(t.call.named[1], tuple) else ()
    kinds = "".join("i" if isinstance(k, int) else "a" if isinstance(k, mx.array | list) else ":" for k in key)
    return re.search("^[^a]*i:+[^a]*a", kinds)


def casts_a_lone_element(t):
    is_lone = answered(t) and t.ours.numbers.shape[-1:] in ((), (1,))
    return is_lone and t.ours.dtype == "float32" and t.theirs.dtype not in FLOATS


def has_minus_one_beside_uint64(t):
    return has(t, ["uint64"]) and any(type(v) is int and v == -1 for v in t.call.named.values())


def raises(ours, theirs):
    return lambda t: raised(t.ours, ours) and raised(t.theirs, theirs)


def let_through(pattern):
    """wootz refuses with this message what MLX takes, or does not look at before it finds another fault."""
    return lambda t: raised(t.ours, pattern)


HALVES, UNSIGNED, INEXACT = FLOATS[:2], INTEGERS[:4], [*FLOATS, "complex64"]
SPARSE, UPDATES = "block_masked_mm|gather_mm|segmented_mm", "ArrayAt.*|array.__setitem__"
BITWISE = "bitwise_(and|or|xor)|(left|right)_shift"

ALLOWANCES = [
    # MLX is undefined, or crashes.
    Allowance("Index out of range", ".*", has_bad_index),
    Allowance(
        "Float to integer",
        f"astype|asarray|full.*|cum.*|trace|pad|slice_update|put_along_axis|{UPDATES}",
        casts_out_of_range,
    ),
    Allowance("Crashes", "divmod|segmented_mm|conv.*|array.__format__|array.reshape", lambda t: t.theirs is KILLED),
    Allowance(
        "Crashes",
        "divmod",
        lambda t: answered(t) and t.ours[0].dtype == "bool" and not np.asarray(t.call.named["b"]).all(),
        ("divmod", 133),
    ),
    Allowance("Filter longer than its input", "conv.*", let_through("^ValueError.*the filter spans")),
    # Precision
    Allowance("Half types", "fast.cross_entropy|ArrayAt.*|cumsum|cumprod|mean|median", as_in_float32(HALVES)),
    Allowance("float64", "erfinv|round|softmax|fast.*|random.(normal|laplace)", as_in_single_precision),
    Allowance("`linspace` of integers", "linspace", is_an_integer_off_by_one),
    Allowance("`randint`", "random.randint", has_wide_or_wrapping_bounds),
    Allowance("float64", "fast.cross_entropy", lambda t: has(t, ["float64"]) and answered(t) and narrows_to_theirs(t)),
    Allowance("float64", "from_dlpack", lambda t: has(t, ["float64"]) and t.agrees_with(float64="float32")),
    # MLX's answer is wrong.
    Allowance("NumPy operands", ".*", has_numpy_operand),
    Allowance("`a == [1, 2]`", "equal|not_equal", lambda t: isinstance(t.theirs, bool) and t.call.named[1] == [1, 2]),
    Allowance("Unsigned differences", "isclose|allclose|logsumexp", as_in_float32(["bool_", *INTEGERS])),
    Allowance("Unsigned differences", "ArrayAt.subtract", subtracts_in_the_dtype_of_the_array),
    Allowance("Negative numbers beside uint64", ".*", let_through("^ValueError.*integer -1 does not fit uint64")),
    Allowance("Large numbers beside bool", ".*", has_large_number_beside_bool, ("array.__imul__", 136)),
    Allowance("NaN in `a.at[i].maximum`", "ArrayAt.(max|min)imum", differs_only_by_nan),
    Allowance("Complex limits", "power|logaddexp|logsumexp|logcumsumexp", differs_at_complex_limits),
    Allowance("`softmax` of integers", "softmax", as_in_float32(["bool_", *INTEGERS])),
    Allowance("Complex filters", "conv.*", lambda t: same_but_for_values(t) and has_right_real_part(t)),
    Allowance("`a.at[i].divide`", "ArrayAt.divide", lambda t: answered(t) and t.ours.dtype not in INEXACT),
    Allowance("`a.at[...]`", UPDATES, lambda t: answered(t) and has_no_index(t) and t.ours.dtype != t.theirs.dtype),
    Allowance("An operand that a batch shares", "block_masked_mm", masks_a_shared_operand, ("block_masked_mm", 598)),
    Allowance("A matrix times a batch of packed weights", "quantized_matmul|gather_qmm", keeps_the_batch),
    Allowance("Writing to `a[1, :, i]`", UPDATES, parts_an_integer_from_an_array, ("ArrayAt.divide", 762)),
    Allowance(
        "`a.at[...]`",
        "ArrayAt.subtract",
        lambda t: has_no_index(t) and raised(t.ours, "not bool"),
        ("ArrayAt.subtract", 609),
    ),
    Allowance("Negative numbers beside uint64", "divide", has_minus_one_beside_uint64, ("array.__truediv__", 1050)),
    Allowance(
        "`a.at[i].divide`",
        "ArrayAt.divide",
        lambda t: t.agrees_with(**dict.fromkeys(FLOATS, "float64")),
        ("ArrayAt.divide", 1059),
    ),
    Allowance("`dequantize`", "dequantize", keeps_the_dtype_asked_for, ("dequantize", 466)),
    Allowance(
        "`hadamard_transform`",
        "hadamard_transform",
        casts_a_lone_element,
    ),
    # MLX refuses, though there is an answer.
    Allowance("More dtypes", SPARSE, lambda t: raised(t.theirs, "only supports float32") and as_in_float32(FLOATS)(t)),
    Allowance("More dtypes", "conv.*", refused("unsupported data type")),
    Allowance("More dtypes", "convolve", refused("Invalid input array with type")),
    Allowance("More dtypes", ".*matmul|.*mm|inner|tensordot|einsum", refused("Only inexact types")),
    Allowance("More dtypes", "expm1|sigmoid|nan_to_num", refused("Not supported for complex64|not yet support")),
    Allowance("More dtypes", "fast.(rms|layer)_norm", refused("unsupported type")),
    Allowance("More dtypes", "quantize", refused("Only supports floating point inputs")),
    Allowance("More dtypes", "ArrayAt.subtract", refused("Not supported for bool"), ("ArrayAt.subtract", 211)),
    Allowance("More dtypes", "hadamard_transform", refused("Unsupported type")),
    Allowance("More shapes", "vecdot|median", refused("axis is out of bounds|start_axis must be")),
    Allowance("More shapes", "conv.*", refused("groups != 1 in 1D or 2D")),
    Allowance("More shapes", "(de)?quantize", refused("Cannot reshape array")),
    Allowance("More shapes", "linalg.norm|unflatten", refused("too many axes|cannot be empty")),
    Allowance(
        "More shapes", "addmm", refused(r"Cannot broadcast array of shape .* into shape \(.*,1\)"), ("addmm", 225)
    ),
    Allowance("Empty arrays", ".*", refused("reduce zero size array|Received empty array|shape of an empty array")),
    Allowance(
        "Empty arrays",
        UPDATES,
        refused("Negative dimensions|Shapes .*\\b0.* cannot|too large for array with shape .*\\b0"),
    ),
    Allowance("More subscripts", "array.__getitem__|ArrayAt.*", refused("boolean indices|^SystemError")),
    Allowance("More subscripts", "ArrayAt.*", lambda t: has_mask(t) and raised(t.theirs), ("ArrayAt.maximum", 600)),
    Allowance("Empty arrays", "einsum", refused(r"Cannot broadcast array of shape \S*\b0"), ("einsum", 1029)),
    Allowance("More subscripts", UPDATES, lambda t: has_new_axis(t) and raised(t.theirs, "broadcast|reshape")),
    Allowance("More operands", f"{BITWISE}|equal|not_equal", refused("unsupported operand|incompatible function")),
    Allowance("More operands", "trunc|stop_gradient|contiguous|put_along_axis|reshape", refused("incompatible")),
    Allowance(
        "More operands",
        UPDATES,
        lambda t: t.call.spoiled == 2 and raised(t.theirs),
        ("ArrayAt.add", 182),
    ),
    Allowance("More operands", "divide|arctan2|logaddexp|pad", refused("would result in overflow")),
    Allowance("Sharing", "asarray|from_dlpack", refused("without a copy|Unable to avoid copy|negative strides")),
    # Calls that are wrong in either library.
    Allowance("Wrong type of argument", ".*", refused("std::bad_cast")),
    Allowance("Wrong type of argument", ".*", is_spoiled_and_refused),
    Allowance("Wrong type of argument", "(take|put)_along_axis", raises("integer indices", "^RuntimeError")),
    Allowance("Meaningless arguments", "linalg.norm", let_through("out of range|named twice")),
    Allowance(
        "Meaningless arguments",
        "pad|tri|repeat|split|diff|broadcast_shapes",
        let_through("^ValueError.*cannot be negative"),
    ),
    Allowance(
        "Meaningless arguments",
        "pad|full_like",
        let_through("nothing to repeat|cannot be broadcast to"),
        ("full_like", 101),
    ),
    Allowance(
        "Wrong type of argument", "slice.*", lambda t: t.call.named["axes"] == [] and raised(t.theirs, "integers")
    ),
    Allowance(
        "Meaningless arguments",
        "as_strided|einsum_path|segmented_mm",
        let_through("strides for|no input has|cannot multiply"),
    ),
    Allowance(
        "Meaningless arguments", "searchsorted", lambda t: t.call.spoiled == "sorted_sequence", ("searchsorted", 304)
    ),
    Allowance("Two faults at once", "random.*", raises("not float64", "Cannot generate|cannot be broadcast")),
    Allowance("Two faults at once", BITWISE, raises("cannot be broadcast", "Only allowed on integer")),
    Allowance("Orders of `linalg.norm`", "linalg.norm", let_through("^ValueError.*singular values")),
]
