"""Arrays to and from NumPy and other users of the buffer protocol."""

import array
import ctypes
import hashlib
import io

import numpy as np
import pytest
import wootz.core as mx
from draws import DTYPES

NUMPY_DTYPES = [name for name in DTYPES if name != "bfloat16"]
VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1, 1::2],
    lambda x: x[1, 2, ...],
    lambda x: x[:0],
    lambda x: x[None, :, 2:3],
]


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("order", "<>")
def test_any_view_comes_in_and_goes_out(dtype, order):
    native = (np.arange(20).reshape(4, 5) * (1 - 2j if dtype == "complex64" else 1)).astype(dtype)
    source = native.astype(native.dtype.newbyteorder(order))
    source.flags.writeable = False
    for view in VIEWS:
        for a in mx.array(view(source), getattr(mx, dtype)), view(mx.array(source, getattr(mx, dtype))):
            np.testing.assert_array_equal(np.asarray(a), view(native), strict=True)


def test_doubles_narrow_unless_asked_for():
    x = np.array([0.1, 0.2])
    assert (mx.array(x).dtype, mx.array(x[0]).dtype) == (mx.float32, mx.float32)
    assert mx.array(x, mx.float64).tolist() == (mx.zeros(2, mx.float64) + x).tolist() == [0.1, 0.2]
    for z in np.array([1 + 2j, 3j], ">c16"), np.array(1 + 2j), np.ones((0, 2), complex), 1j * np.tri(2, 3).T:
        np.testing.assert_array_equal(np.asarray(mx.array(z)), z.astype(np.complex64), strict=True)


def test_other_sources():
    unaligned = np.frombuffer(b"\0" + np.arange(2, dtype=np.int32).tobytes(), np.int32, offset=1)
    for source, dtype, values in [
        (np.int8(-3), mx.int8, -3),
        (np.True_, mx.bool_, True),
        (np.broadcast_to(np.float16(2), (2,)), mx.float16, [2, 2]),
        (np.array([0, 7], np.uint8).view(bool), mx.bool_, [False, True]),
        (unaligned, mx.int32, [0, 1]),
        (array.array("h", [1, -2]), mx.int16, [1, -2]),
        ((ctypes.c_uint32 * 2 * 1)((1, 2)), mx.uint32, [[1, 2]]),
        (memoryview(mx.ones(1, mx.bfloat16)), mx.bfloat16, [1]),
        ([np.arange(2, dtype=np.int8), [np.int16(2), np.int8(3)]], mx.int16, [[0, 1], [2, 3]]),
    ]:
        assert (mx.array(source).dtype, mx.array(source).tolist()) == (dtype, values)


@pytest.mark.parametrize("dtype", [str, object, "i4,i4"])
def test_buffers_of_no_dtype_are_refused(dtype):
    with pytest.raises(ValueError, match="format"):
        mx.array(np.zeros(2, dtype))


def test_imports_copy():
    x = np.ones(3, np.float32)
    a = mx.array(x)
    x[:] = 0
    assert a.tolist() == [1, 1, 1]


def test_numpy_operands_keep_their_dtype():
    a = mx.ones(2, mx.int32)
    assert (a * np.array([0.5, 1.5])).tolist() == [0.5, 1.5]
    assert (a * np.float16(2)).dtype == mx.float16
    assert isinstance(np.ones(2) + a, np.ndarray)


def test_exports_have_true_strides():
    a = mx.array(np.ones((4, 6), np.float32))
    assert np.asarray(a.T[::-2]).strides == (-8, 24)
    assert np.asarray(mx.broadcast_to(a[0], (10**9, 6))).strides == (0, 4)


def test_exports_are_read_only():
    a = mx.arange(3)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(a)[0] = 5
    with pytest.raises(TypeError):
        io.BytesIO(b"1234").readinto(a)
    np.array(a)[0] = 5
    assert a.tolist() == [0, 1, 2]


def test_an_export_outlives_updates_of_its_array():
    a = mx.arange(1000) + 1
    lent = np.asarray(a)
    for _ in range(3):
        a[0] = 0
        a *= 2
        mx.eval(a)
    del a
    mx.eval(mx.arange(1000) * 3)
    np.testing.assert_array_equal(lent, np.arange(1, 1001))


def test_a_consumer_of_plain_bytes_gets_them_in_order():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert hashlib.sha256(mx.array(x).T).digest() == hashlib.sha256(x.T.copy()).digest()


@pytest.mark.parametrize("convert", [np.array, np.asarray, memoryview, bytes])
def test_an_evaluation_error_reaches_the_caller(convert):
    with pytest.raises(IndexError, match="index 5"):
        convert(mx.arange(3)[mx.array([5])])


def test_numpy_refuses_bfloat16():
    with pytest.raises(ValueError, match="bfloat16"):
        np.array(mx.ones(2, mx.bfloat16))
