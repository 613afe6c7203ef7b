"""Printing, the facts about dtypes, and what unusual calls give."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import mlx.core
import numpy as np
import pytest
import wootz.core
from draws import DTYPES
from oracle.layer_calls import table

CATEGORIES = [
    "generic",
    "number",
    "inexact",
    "floating",
    "complexfloating",
    "integer",
    "signedinteger",
    "unsignedinteger",
]


def both(function):
    return [function(mx) for mx in (wootz.core, mlx.core)]


def test_dtype_facts():
    def facts(mx):
        dtypes = [getattr(mx, name) for name in DTYPES]
        kinds = dtypes + [getattr(mx, name) for name in CATEGORIES]
        floats = [mx.finfo(dtype) for dtype in dtypes if mx.issubdtype(dtype, mx.inexact)]
        integers = [mx.iinfo(dtype) for dtype in dtypes if mx.issubdtype(dtype, mx.integer)]
        return (
            [(str(dtype).rpartition(".")[2], dtype.size) for dtype in dtypes],
            [mx.issubdtype(a, b) for a in kinds for b in kinds],
            [dtypes.index(mx.result_type(a, b)) for a in dtypes for b in dtypes],
            [(repr(info), info.bits, info.min, info.max) for info in floats + integers],
            [(info.eps, info.smallest_normal) for info in floats],
            (mx.e, mx.pi, mx.inf, mx.euler_gamma, mx.newaxis),
        )

    ours, theirs = both(facts)
    assert ours == theirs


def test_promotion_of_every_pair_of_dtypes_and_scalars(agree):
    def products(mx, _):
        arrays = [mx.ones((), getattr(mx, name)) for name in DTYPES]
        return [a * b for a in arrays for b in [*arrays, True, 2, 0.5, 1j]]

    agree(products, count=1)


@pytest.mark.parametrize("precision", [0, 2, 12])
def test_printing_with_a_precision(precision):
    def texts(mx):
        arrays = [
            mx.array([0.5, -1.2345, 1e20, mx.nan, -mx.inf]),
            mx.array(1 - 2.5j),
            mx.arange(2),
            mx.ones(1, mx.float16),
        ]
        with mx.printoptions(precision=precision):
            inside = repr(arrays), mx.get_printoptions().precision
        return inside, repr(arrays)

    ours, theirs = both(texts)
    assert ours == theirs


def test_where_config_looks(monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "12x")

    def values(mx):
        def get():
            return mx.config.get("SOME_SETTING", 1)

        found = [mx.config.get("NO_SETTING", 1), get()]
        mx.config.update("SOME_SETTING", 2)
        with mx.config.scoped_update(SOME_SETTING=3), ThreadPoolExecutor(1) as other_thread:
            found += [get(), other_thread.submit(get).result()]
        return [*found, get()]

    assert both(values) == [[1, 12, 3, 2, 2]] * 2


CALLS = """
mx.array(300, mx.uint8); mx.array([2**40, 1.5]); mx.array([True, 2]); mx.array([2**40]); mx.array([]); mx.array(1j)
mx.array([a, [1.5, 2, 3]]); mx.array([mx.array(1, mx.int8), 2]); mx.array(np.int8(2)); mx.array(np.float64(2))
mx.array(b"ab"); mx.array([0.1], mx.float64).item(); mx.array([[1], [1, 2]]); mx.array([1, [2]]); mx.array([[], []])
mx.array("a"); mx.array(None); mx.array(["a"]); mx.array(range(3)); mx.array(np.ones(2, np.complex128))
mx.exp(1); mx.exp([1]); mx.exp(np.ones(2)); mx.sum(1); mx.add(1, 2.5); mx.add(2**40, 1); mx.add(None, a)
a + [1]; a + "a"; a + None; a == "a"; a != "a"; a < "a"; a @ 2; a.astype(mx.float16) * np.float64(2)
mx.zeros(-1); mx.zeros(2**31); mx.zeros(None); a.reshape(-2); a.sum(1.0); a.sum(1); a.sum((0, 0)); a[:0].max()
mx.sum(mx.array(True)); mx.arange(3, step=2); mx.arange(stop=3); mx.arange(2**40, 2**40 + 2); mx.arange(True)
mx.full(2, 300, mx.uint8); mx.eye(-1); mx.repeat(a, -1); mx.concatenate([]); mx.concatenate([1]); mx.take(m, 1, 1)
mx.var(m, ddof=1); mx.std(m, correction=1); mx.var(m, ddof=1, correction=1); mx.cumsum(a, dtype=mx.float16)
float(a); int(mx.array([2.5])); int(mx.array(1j)); complex(mx.array(2)); bool(a); bool(a[:1]); a.item(); m.tolist()
[5, 6][mx.array(1)]; [5, 6][mx.array(1.0)]; [5, 6][mx.array([1])]; len(m); len(a[0]); list(m); list(a[0]); 2 in a
f"{mx.array(2.5):.3f}"; f"{f:.3f}"; f"{f}"; f"{mx.array(2.5)}"; bytes(m.T); (m.nbytes, m.itemsize, m.size, m.ndim)
a[1.0]; a["a"]; a[True]; a[[0, 1.0]]; a[[[0], [1]]]; a[a[0] :]; a[1.0:]; a[0, 0]; a[..., ...]; a[np.int8(1)]
m[(0, 1), 0]; a[range(2)]; m.transpose(1, 0); m.transpose(); m.reshape(3, 2); mx.broadcast_shapes((2, 1), (3,))
mx.finfo(mx.int8); mx.iinfo(mx.bool_); mx.result_type(); mx.result_type(a, 1.0); mx.unstack(a); mx.divmod(a, 2)
mx.Device(mx.cpu) == mx.cpu; mx.cpu == mx.Device(mx.cpu, 0); mx.cpu == mx.gpu; mx.Device(mx.cpu); mx.cpu
mx.default_stream(mx.cpu).device; mx.device_count(mx.cpu); mx.is_available(mx.cpu); mx.floating
mx.device_info(mx.cpu)["architecture"]; sorted(mx.device_info(mx.cpu)); mx.device_info(mx.Device(mx.gpu, 99))
mx.__version__; mx.__array_api_version__; a.__array_namespace__() is mx; a.__array_namespace__(api_version="1")
mx.metal.is_available(); mx.get_printoptions().precision; mx.PrintOptions(3).precision; mx.exp(mx.ArrayLike(like))
list(info.dtypes()); list(info.dtypes(kind="integral")); list(info.dtypes(kind=("bool", "real floating")))
info.dtypes(kind="a"); list(info.default_dtypes()); list(info.capabilities()); info.devices()[0]; mx.array(like); a + like
mx.asarray([1, 2]); mx.asarray(a, mx.int8); mx.asarray([1], copy=False); mx.asarray(a, mx.int8, copy=False)
mx.from_dlpack([1]); mx.from_dlpack(np.ones(2)); mx.from_dlpack(np.ones(2, "D")); mx.array(m.T.__dlpack__())
mx.random.key(-1); mx.random.key(2**64); mx.random.uniform(f); mx.random.bernoulli(1); mx.random.normal(key=a)
mx.random.uniform(dtype=mx.int32); mx.random.categorical(f, shape=(2,), num_samples=4); len(mx.random.state)
mx.grad(mx.sum)(1.0); mx.grad(lambda x: 1.0)(f); mx.grad(lambda x: x[:1])(f); mx.grad(lambda x: (x.sum(), x))(f)
mx.grad(mx.sum, 1)(f); mx.grad(mx.sum, -1)(f); mx.grad(mx.sum, (0,))(f); mx.grad(mx.sum, (0, 0)); mx.grad(mx.sum, ())
mx.grad(lambda x, y: (2 * x + y).sum(), (1, 0))(f, f); mx.grad(lambda x: x.sum(), argnames="x")(x=f)
mx.grad(lambda x, y: (x * y).sum(), 0, ["y"])(f, y=2 * f); mx.grad(lambda x: x.sum(), argnames="y")(x=f)
mx.value_and_grad(lambda x: (x.sum(), {"x": x}, "a"))(f); mx.value_and_grad(lambda x: [x.sum()])(f)
mx.vjp(mx.sum, [f], [f]); mx.jvp(mx.sum, [f], []); mx.vmap(mx.add)(f, 2); mx.vmap(mx.add)(f, a); mx.vmap(abs, 3)(f)
mx.vmap(abs, 0, 3)(f); mx.vmap(lambda x: (x, 1))(f); mx.vmap(lambda x: x["a"], {"a": 0})({"a": f}); mx.vmap(abs, "a")(f)
mx.vmap(lambda x: x[0], (0, None))((f, f)); mx.vmap(abs, (0, 0))(f); mx.vmap(abs, (0,), (0,))(f)
mx.vmap(abs, None); mx.vmap(abs, 0, None); mx.vmap(lambda x: (x, m), 0, (0, None))(f)
mx.vmap(lambda x: [x], 0, [None])(f)
mx.grad(lambda x: (x * x).sum())(a); mx.grad(lambda x: (x[1:] * 1.5 * f).sum())(a); mx.jvp(lambda x: x * x, [a], [a])
mx.grad(lambda x: m[0][x].sum())(a - 1); mx.grad(lambda x, i: x[mx.stop_gradient(i)], (0, 1))(f, mx.array(1))
mx.grad(lambda x, i: mx.where(i > 1, x, 0).sum(), (0, 1))(f, a[:2]); mx.grad(lambda x, on: x.sum(), (0, 1))(f, f > 1)
mx.concatenate(m); mx.stack(m, 1); mx.grad(lambda x, y: (x * y).sum(), np.int64(1))(f, 2 * f)
mx.fast.cross_entropy(mx.array([[mx.inf, 1.0]]), a[:1]); mx.array([complex("inf+1j"), 2]).at[a[:1]].divide(2)
mx.vmap(lambda x: mx.array(x.item()))(f); mx.vmap(lambda x: (x, f))(a)
callable(mx.fast.metal_kernel("k", ["x"], ["y"], ""))
mx.fast.metal_kernel("k", ["x"], ["y"], "")(inputs=[f], output_shapes=[[2]], output_dtypes=[f.dtype], grid=(2, 1, 1), threadgroup=(2, 1, 1))
mx.load("missing.npy"); mx.load("missing.x"); mx.load(3); mx.save("missing/folder", f); mx.save(3, f)
"""


@pytest.mark.parametrize("call", table(CALLS))
def test_call(call, tmp_path, monkeypatch):
    def result(mx):
        names = dict(mx=mx, np=np, a=mx.array([1, 2, 3]), f=mx.array([1.0, 2.0]), m=mx.arange(6).reshape(2, 3))
        names.update(info=mx.__array_namespace_info__(), like=SimpleNamespace(__mlx_array__=lambda: mx.arange(3)))
        try:
            return repr(eval(call, names))
        except (ValueError, IndexError, TypeError, OverflowError, RuntimeError) as error:
            return type(error)

    monkeypatch.chdir(tmp_path)
    ours, theirs = both(result)
    assert ours == theirs


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors"])
def test_each_library_reads_the_files_of_the_other(extension, tmp_path):
    path = str(tmp_path / f"file.{extension}")
    for writer, reader in (wootz.core, mlx.core), (mlx.core, wootz.core):
        for name in set(DTYPES) - {"float64"}:
            a = writer.arange(6).reshape(2, 3).T.astype(getattr(writer, name))
            save = {"npy": writer.save, "npz": writer.savez, "safetensors": writer.save_safetensors}[extension]
            save(path, {"arr_0": a} if extension == "safetensors" else a)
            loaded = reader.load(path)
            assert repr(loaded if extension == "npy" else loaded["arr_0"]) == repr(a)
