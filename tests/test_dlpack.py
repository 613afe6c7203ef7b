"""Sharing memory with NumPy and PyTorch through DLPack, on the CPU and on CUDA."""

import copy
import ctypes
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
import wootz.core as mx
from draws import DTYPES

needs_cuda = pytest.mark.skipif(not (mx.cuda.is_available() and torch.cuda.is_available()), reason="needs a CUDA GPU")

VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, 1::2],
    lambda x: x[1, 2],
    lambda x: x[:0],
    lambda x: x[None, :, 2:3],
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    """PyTorch's name for the device that wootz computes on."""
    with mx.stream(mx.cpu if request.param == "cpu" else mx.gpu):
        yield request.param


@pytest.fixture
def on_cpu():
    with mx.stream(mx.cpu):
        yield


def flush():
    """An import that was let go outside a call is released by the next one."""
    mx.synchronize()


class Producer:
    """NumPy's tensor, with some fields of its struct overwritten: `(byte, ctypes value)`."""

    VERSION, DATA, DEVICE, NDIM, LANES, STRIDES, BYTE_OFFSET = 0, 32, 40, 48, 54, 64, 72

    def __init__(self, values, *fields):
        self.values, self.fields = values, fields

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        capsule = self.values.__dlpack__(**options)
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        struct = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        for byte, value in self.fields:
            ctypes.memmove(struct + byte, ctypes.byref(value), ctypes.sizeof(value))
        return capsule


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_and_view_goes_both_ways_in_place(name, device):
    whole = (torch.arange(20).reshape(4, 5) % 7).to(getattr(torch, name.rstrip("_"))).to(device)
    dtype = getattr(mx, name)
    for view in VIEWS:
        t = view(whole)
        for a in mx.asarray(t, dtype, copy=False), view(mx.asarray(whole, dtype, copy=False)):
            back = torch.from_dlpack(a)
            assert (a.dtype, a.shape, a.tolist()) == (dtype, t.shape, t.tolist())
            assert (back.dtype, back.shape, back.device, back.tolist()) == (t.dtype, t.shape, t.device, t.tolist())
            assert back.data_ptr() == t.data_ptr() or t.numel() == 0
    t = VIEWS[2](whole)
    copied = torch.from_dlpack(mx.array(t, dtype))
    assert copied.tolist() == t.tolist() and copied.device == t.device and copied.data_ptr() != t.data_ptr()


def test_imports_copy_unless_told_not_to(device):
    t = torch.zeros(4, device=device)
    shared = mx.from_dlpack(t, copy=False)
    copies = [mx.array(t), mx.asarray(t), mx.from_dlpack(t), mx.from_dlpack(t, copy=True), mx.array([t, t])]
    copies += [mx.zeros(4) + t, mx.array(shared), mx.asarray(shared, copy=True), copy.deepcopy(shared)]
    mx.synchronize()
    t += 1
    assert t.sum().item() == shared.sum().item() == 4
    assert [a.sum().item() for a in copies] == [0] * len(copies)


def test_wide_dtypes_are_narrowed_by_a_copy_only(device):
    doubles = torch.tensor([[0.1, 2], [3, 4]], dtype=torch.float64, device=device).T
    for t, dtype in (doubles, torch.float32), (doubles * (1 + 2j), torch.complex64):
        assert mx.from_dlpack(t).tolist() == t.to(dtype).tolist()
        with pytest.raises(ValueError, match="needs a copy"):
            mx.from_dlpack(t, copy=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("start", [0, 1, 8])
def test_kernels_read_imports_that_start_anywhere(dtype, start, device):
    t = torch.randint(-1, 2, (start + 128 * 128,), device=device).to(dtype)[start:].reshape(128, 128)
    a = mx.from_dlpack(t, copy=False)
    for f in (lambda x: x @ x.T, lambda x: x[:1] @ x, lambda x: x * x + x, lambda x: x.sum(1)):
        assert torch.equal(torch.from_dlpack(f(a)), f(t))


def test_bytes_at_an_odd_address_can_be_viewed_as_words(device):
    t = torch.arange(35, dtype=torch.uint8, device=device)[3:]
    assert (mx.from_dlpack(t, copy=False).view(mx.int64) + 0).tolist() == t.clone().view(torch.int64).tolist()


def test_shared_memory_is_never_written_or_reused(device):
    def step(x):
        for _ in range(4):  # enough kernels for a recording
            x = x + x.max() * 0 + 1
        return x

    def update(x):
        x[0] = 7
        return x

    compiled = mx.compile(step)
    for f in [lambda x: x + 1, update, lambda x: x.at[mx.array([0])].add(1), *[compiled] * 4]:
        imported, own = torch.ones(1000, device=device), mx.arange(1000.0) * 0 + 1
        exported = torch.from_dlpack(own)
        results = [f(mx.from_dlpack(imported, copy=False)), f(own)]
        del own
        mx.eval(results)
        mx.eval([mx.arange(1000.0) + i for i in range(4)])
        assert results[0].tolist() == results[1].tolist() != [1] * 1000
        assert imported.tolist() == exported.tolist() == [1] * 1000


def test_an_export_holds_its_memory_until_it_is_deleted(device):
    for consume in (torch.from_dlpack, lambda a: a.__dlpack__(), lambda a: a.__dlpack__(max_version=(1, 0))):
        holder = consume(mx.arange(1 << 18) + 1)
        held = mx.get_active_memory()
        del holder
        assert held - mx.get_active_memory() >= 1 << 20


def test_an_import_holds_its_source_until_its_last_use():
    source = np.ones(8, np.float32)
    alive, result = weakref.ref(source), mx.from_dlpack(source, copy=False) + 1
    del source
    assert alive() is not None and result.tolist() == [2] * 8
    flush()
    assert alive() is None


def test_a_deleter_may_use_the_array_that_is_being_evaluated():
    script = """
import weakref, numpy as np, wootz.core as mx
source = np.ones((8, 8), np.float32)
weakref.finalize(source, lambda: print(result.item()))
result = (mx.from_dlpack(source, copy=False).sum(0) @ mx.ones((8, 8))).sum()
del source
mx.eval(result)

source = np.ones(1, np.float32)
a = mx.from_dlpack(source, copy=False)
weakref.finalize(source, lambda: print(a.item()))
del source
a.__setstate__(mx.array(2).__getstate__())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout.split() == ["512.0", "2"]


def test_numpy_gets_a_read_only_view_or_a_copy_of_its_own(on_cpu):
    a = mx.broadcast_to(mx.arange(3), (2, 3))
    view, copied = np.from_dlpack(a), np.from_dlpack(a, copy=True)
    assert view.strides == (0, 4) and not view.flags.writeable and np.shares_memory(view, np.asarray(a))
    copied += 1
    assert (a + 1).tolist() == copied.tolist()


def test_negative_strides_are_exported_only_if_a_copy_is_forbidden(on_cpu):
    source = np.arange(12, dtype=np.int32).reshape(3, 4)[::-1, ::-2]
    a = mx.from_dlpack(source, copy=False)
    assert torch.from_dlpack(a).tolist() == (a + 0).tolist() == mx.from_dlpack(Producer(source)).tolist()
    view = np.from_dlpack(a, copy=False)
    assert view.tolist() == source.tolist() and view.strides == source.strides and np.shares_memory(view, source)


def test_both_kinds_of_capsule_can_be_used_once(device):
    for version, name in (None, '"dltensor"'), ((0, 8), '"dltensor"'), ((2, 0), '"dltensor_versioned"'):
        capsule = mx.arange(3).__dlpack__(max_version=version)
        assert name in repr(capsule) and mx.from_dlpack(capsule, copy=False).tolist() == [0, 1, 2]
        with pytest.raises(ValueError, match="not yet used"):
            mx.from_dlpack(capsule)


def test_a_producer_may_know_only_the_first_protocol():
    class Early(Producer):
        def __dlpack__(self, stream=None):
            return self.values.__dlpack__()

    assert mx.from_dlpack(Early(np.arange(3)), copy=False).tolist() == [0, 1, 2]


def test_memory_on_an_unknown_device_comes_by_way_of_the_host():
    class Remote(Producer):
        def __dlpack_device__(self):
            return 8, 0

        def __dlpack__(self, *, dl_device, max_version):
            return self.values.__dlpack__(dl_device=dl_device)

    assert mx.from_dlpack(Remote(np.arange(3))).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="needs a copy"):
        mx.from_dlpack(Remote(np.arange(3)), copy=False)


def test_byte_offsets_missing_strides_and_loose_bools():
    words = np.arange(8, dtype=np.int32)
    moved = Producer(words[:6].reshape(2, 3), (Producer.BYTE_OFFSET, ctypes.c_uint64(8)))
    moved.fields += ((Producer.STRIDES, ctypes.c_void_p()),)
    assert mx.from_dlpack(moved, copy=False).tolist() == [[2, 3, 4], [5, 6, 7]]

    misaligned = Producer(words[:4], (Producer.BYTE_OFFSET, ctypes.c_uint64(3)))
    assert mx.from_dlpack(misaligned).tolist() == np.frombuffer(words.tobytes()[3:19], np.int32).tolist()
    with pytest.raises(ValueError, match="aligned"):
        mx.from_dlpack(misaligned, copy=False)

    assert (~mx.from_dlpack(Producer(np.array([0, 2], np.uint8).view(bool)))).tolist() == [True, False]


@pytest.mark.parametrize(
    ("byte", "value", "cause"),
    [
        (Producer.VERSION, ctypes.c_uint32(2), "needs version 1"),
        (Producer.DATA, ctypes.c_void_p(), "no memory"),
        (Producer.DEVICE, ctypes.c_int32(7), "device of type 7"),
        (Producer.NDIM, ctypes.c_int32(-1), "-1 axes"),
        (Producer.LANES, ctypes.c_uint16(4), "4 lanes"),
    ],
)
def test_a_tensor_that_cannot_be_read_is_refused_and_deleted(byte, value, cause):
    source = np.ones(4, np.float32)
    references = sys.getrefcount(source)
    for copies in True, False:
        with pytest.raises(ValueError, match=cause):
            mx.from_dlpack(Producer(source, (byte, value)), copy=copies)
    assert sys.getrefcount(source) == references


def test_requests_that_cannot_be_met(device):
    a = mx.arange(3)
    assert a.__dlpack_device__() == (1 if device == "cpu" else 2, 0)
    for missing in (2, 99), (8, 0):
        with pytest.raises(BufferError, match="no DLPack device"):
            a.__dlpack__(dl_device=missing)
    for stream in 0, -2:
        with pytest.raises(ValueError, match="not a stream"):
            a.__dlpack__(stream=stream)
    with pytest.raises(IndexError):
        torch.from_dlpack(a[a + 1])


@needs_cuda
def test_another_device_needs_a_copy():
    a = mx.arange(4, stream=mx.gpu)[1:]
    assert np.from_dlpack(a, device="cpu").tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="needs a copy"):
        a.__dlpack__(dl_device=(1, 0), copy=False)
    moved = torch.from_dlpack(mx.array([1, 2]).__dlpack__(dl_device=(2, 0)))
    assert moved.is_cuda and moved.tolist() == [1, 2]
    assert mx.from_dlpack(torch.ones(2).pin_memory(), copy=False).sum().item() == 2


@needs_cuda
@pytest.mark.parametrize(("home", "other"), [(mx.cpu, mx.gpu), (mx.gpu, mx.cpu)])
def test_a_write_leaves_no_stale_copy_on_another_device(home, other):
    a = mx.arange(4, stream=home)
    mx.eval(a)
    assert mx.sum(a, stream=other).item() == 6
    t = torch.from_dlpack(a)
    for total in 10, 14:
        t += 1
        torch.cuda.synchronize()
        assert mx.sum(a, stream=other).item() == total


# Each race is run several times, with new values: the first compiles and allocates, which hides it.
ROUNDS = [100.0, 200.0, 300.0]
SIDE = 4096


def stall():
    """Keeps PyTorch's current stream busy for about 50 ms."""
    torch.cuda._sleep(100_000_000)


def slowly(value):
    """A matrix that is full of `value` only after about 50 ms of products, all of them exact."""
    result, mean = mx.full((SIDE, SIDE), value - 16), mx.full((SIDE, SIDE), 1 / SIDE)
    for _ in range(16):
        result = result @ mean + 1
    return result


@needs_cuda
@pytest.mark.parametrize("on_side_stream", [False, True])
class TestRaces:
    @pytest.fixture(autouse=True)
    def streams(self, on_side_stream):
        with mx.stream(mx.gpu), torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
            yield
        torch.cuda.synchronize()

    def test_a_consumer_waits_for_wootz(self):
        for value in ROUNDS:
            t = torch.from_dlpack(slowly(value))
            assert (t == value).all().item()

    @pytest.mark.parametrize("copies", [False, True])
    @pytest.mark.parametrize("as_capsule", [False, True])
    def test_wootz_waits_for_a_producer(self, copies, as_capsule):
        t = torch.zeros(1024, device="cuda")
        for value in ROUNDS:
            stall()
            t.fill_(value)
            a = mx.from_dlpack(torch.utils.dlpack.to_dlpack(t) if as_capsule else t, copy=copies)
            assert a.min().item() == value

    def test_memory_is_not_reused_while_a_consumer_reads_it(self):
        for value in ROUNDS:
            t = torch.from_dlpack(mx.arange(1 << 20) * 0 + value)
            stall()
            read = t.clone()
            del t
            mx.eval(mx.arange(1 << 20) * 0 - value)
            assert (read == value).all().item()

    @pytest.mark.parametrize("copies", [False, True])
    def test_a_producer_does_not_reuse_memory_that_wootz_reads(self, copies):
        for value in ROUNDS:
            t, busy = torch.full((SIDE,), value, device="cuda"), slowly(0.0)
            mx.async_eval(busy)
            total = busy[0] + mx.from_dlpack(t, copy=copies)
            mx.async_eval(total)
            del t
            reused = [torch.full((SIDE,), -1.0, device="cuda") for _ in range(4)]
            assert total.tolist() == [value] * len(reused[0])


def poke(view, value):
    """Writes as PyTorch would, whatever the export's flags say."""
    ctypes.c_float.from_address(view.ctypes.data).value = value


@pytest.mark.parametrize("backup", [mx.array, copy.deepcopy, mx.from_dlpack, lambda a: mx.asarray(a, copy=True)])
def test_a_copy_keeps_its_values_whenever_the_memory_is_shared(on_cpu, backup):
    theirs = np.ones(4, np.float32)
    of_a_lazy_view = backup(mx.from_dlpack(theirs, copy=False)[1:])
    theirs += 1
    assert of_a_lazy_view.tolist() == [1, 1, 1]

    ours = mx.arange(3.0) + 1
    mx.eval(ours)
    before_the_export = backup(ours)
    poke(np.from_dlpack(ours), 9)
    assert (ours.tolist(), before_the_export.tolist()) == ([9, 2, 3], [1, 2, 3])


def test_rope_remembers_no_divisors_that_were_lent_or_that_hold_much_memory(on_cpu):
    def turned(freqs):
        x = mx.ones((1, 1, 2, 4))
        return mx.fast.rope(x, 4, traditional=False, base=None, scale=1.0, offset=3, freqs=freqs).tolist()

    freqs = mx.array([1.0, 2.0])
    turned(freqs)
    poke(np.from_dlpack(freqs), 5)
    assert turned(freqs) == turned(mx.array([5.0, 2.0]))

    before, large = mx.get_active_memory(), mx.arange(2**20) + 1.0
    freqs = large[:2]
    mx.eval(large, freqs)
    turned(freqs)
    del large, freqs
    assert mx.get_active_memory() - before < 2**20
