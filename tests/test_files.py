"""Loading and saving, by path and through file objects."""

import io
import os

import numpy as np
import pytest
import wootz.core as mx

VALUES = np.arange(6, dtype=np.int16).reshape(2, 3)


def test_numpy_and_wootz_read_each_other(tmp_path):
    mx.save(tmp_path / "ours", mx.array(VALUES).T)
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), VALUES.T, strict=True)
    np.savez_compressed(tmp_path / "theirs", x=np.asfortranarray(VALUES.astype(">f8")))
    loaded = mx.load(str(tmp_path / "theirs.npz"))["x"]
    assert (loaded.dtype, loaded.tolist()) == (mx.float64, VALUES.tolist())


def test_a_dtype_may_be_spelt_in_any_way_that_numpy_reads():
    codes = [order + code for code in {*np.typecodes["All"], "b1", "u2", "f8", "c8"} for order in ["", *"<>=|"]]
    for spelling in [*codes, *(name for name in np.sctypeDict if name != "a")]:  # which is deprecated
        dtype, file = np.dtype(spelling), io.BytesIO()
        np.lib.format.write_array_header_1_0(file, {"descr": spelling, "fortran_order": False, "shape": (2, 3)})
        file.write(VALUES.astype(dtype).tobytes())
        file.seek(0)
        if dtype.kind in "biufc" and dtype.itemsize <= 8:
            want = VALUES.astype(dtype.newbyteorder("="))
            np.testing.assert_array_equal(np.array(mx.load(file, "npy")), want, spelling, strict=True)
        else:
            with pytest.raises(RuntimeError, match="not supported"):
                mx.load(file, "npy")


def test_archives_name_their_arrays_and_compress_on_request(tmp_path):
    for save in mx.savez, mx.savez_compressed:
        save(tmp_path / save.__name__, mx.zeros(10_000), named=mx.array(VALUES))
        with np.load(tmp_path / f"{save.__name__}.npz") as archive:
            assert sorted(archive) == ["arr_0", "named"] and archive["named"].tolist() == VALUES.tolist()
    assert (tmp_path / "savez_compressed.npz").stat().st_size < 4000 < (tmp_path / "savez.npz").stat().st_size
    with pytest.raises(ValueError, match="arr_0"):
        mx.savez(tmp_path / "clash", mx.zeros(1), arr_0=mx.ones(1))


def test_an_open_file_gives_its_format_by_its_name(tmp_path):
    with open(tmp_path / "model.safetensors", "w+b") as file:
        mx.save_safetensors(file, {"w": mx.ones(2, mx.bfloat16)}, {"step": "7"})
        file.seek(0)
        arrays, metadata = mx.load(file, return_metadata=True)
    assert (repr(arrays), metadata) == ("{'w': array([1, 1], dtype=bfloat16)}", {"step": "7"})


def test_arrays_follow_each_other_in_one_stream():
    stream, arrays = io.BytesIO(), [mx.arange(3_000_000), mx.array(1.5)]
    for a in arrays:
        mx.save(stream, a)
    stream.seek(0)
    assert all(mx.array_equal(mx.load(stream, "npy"), a) for a in arrays)
    with pytest.raises(ValueError, match="format="):
        mx.load(stream)


def test_a_loaded_array_does_not_follow_its_file(tmp_path):
    mx.save(tmp_path / "a.npy", mx.ones(2))
    loaded = mx.load(tmp_path / "a.npy")
    mx.save(tmp_path / "a.npy", loaded + 1)
    assert (loaded.tolist(), mx.load(tmp_path / "a.npy").tolist()) == ([1, 1], [2, 2])


def test_a_failed_save_keeps_the_old_file(tmp_path):
    mx.save(tmp_path / "a.npy", mx.ones(2))
    with pytest.raises(IndexError):
        mx.save(tmp_path / "a.npy", mx.ones(2)[mx.array([9])])
    assert mx.load(tmp_path / "a.npy").tolist() == [1, 1]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("extension", ["npz", "safetensors"])
def test_a_pipe_is_written_and_not_replaced(extension, tmp_path):
    save = {"npz": lambda path, arrays: mx.savez(path, **arrays), "safetensors": mx.save_safetensors}[extension]
    os.mkfifo(path := tmp_path / f"pipe.{extension}")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        save(path, {"a": mx.arange(3)})
        assert path.is_fifo() and mx.load(io.BytesIO(pipe.read()), extension)["a"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("save, extension", [(mx.save, "npy"), (mx.savez, "npz")])
def test_a_file_cut_short_anywhere_is_refused_by_name(save, extension, tmp_path):
    path = tmp_path / f"damaged.{extension}"
    save(path, mx.array(VALUES))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(RuntimeError, match="damaged"):
            mx.load(path)


def test_what_a_file_object_raises_comes_out_unchanged():
    class Full(io.BytesIO):
        def write(self, data):
            raise BlockingIOError("no room")

    with pytest.raises(BlockingIOError, match="no room"):
        mx.savez(Full(), mx.ones(2))
    with pytest.raises(ValueError, match="binary"):
        mx.load(io.StringIO("text" * 9), "npy")
