"""Changed files are refused by name, or load as NumPy and `safetensors` load them. None takes much memory."""

import contextlib
import io
import mmap
import random
import re
import struct
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import wootz.core as mx
from draws import chosen_seeds

ARRAYS = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b/é": np.ones((0, 4), np.int8), "c": np.array(7, "u2")}
NUMBERS = [0, 1, 3, -1, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1, 10**30]
TEXTS = ["(", ")", "[", "{", "'", '"', ",", "\\", "\0", "L", ".5", "e9", "/*", "null", "True", "-" * 3000, "[" * 3000]


def written(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def npy(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


def changed_text(rng, text):
    """A header with another number, or with a token put in or taken out."""
    token = rng.choice(list(re.finditer(rb"\d+" if rng.random() < 0.6 else rb"\w+|\S", text)))
    new = str(rng.choice(NUMBERS)) if token[0].isdigit() else rng.choice([*TEXTS, ""])
    return text[: token.start()] + new.encode() + text[rng.choice([token.start(), token.end(), token.end()]) :]


def changed_bytes(rng, data):
    """A file with an extreme field, or with a piece that is left out or repeated."""
    at, width = rng.randrange(len(data)), rng.choice([1, 2, 4, 8])
    field = (rng.choice(NUMBERS) % 256**width).to_bytes(width, "little")
    return data[:at] + rng.choice([field, field, field, b"", data[at : at + 60] * 2]) + data[at + width :]


def changed_npy(rng):
    data = written(np.save, rng.choice(list(ARRAYS.values())).T)
    end = data.index(b"\n") + 1
    return npy(changed_text(rng, data[10:end]), data[end:]) if rng.random() < 0.7 else changed_bytes(rng, data)


def changed_npz(rng):
    if rng.random() < 0.3:
        return zipped({"a.npy": changed_npy(rng)})
    return changed_bytes(rng, written(rng.choice([np.savez, np.savez_compressed]), **ARRAYS))


def changed_safetensors(rng):
    data = safetensors.numpy.save(ARRAYS, {"step": "7"})
    end = 8 + int.from_bytes(data[:8], "little")
    header = changed_text(rng, data[8:end])
    return struct.pack("<Q", len(header)) + header + data[end:] if rng.random() < 0.7 else changed_bytes(rng, data)


FORMATS = {
    "npy": (changed_npy, lambda data: {"": np.load(io.BytesIO(data))}),
    "npz": (changed_npz, lambda data: dict(np.load(io.BytesIO(data)))),
    "safetensors": (changed_safetensors, safetensors.numpy.load),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", FORMATS)
def test_a_changed_file(format):
    (change, their_load), compared = FORMATS[format], 0
    for seed in chosen_seeds(1500):
        data = change(random.Random(seed))
        try:
            ours = mx.load(io.BytesIO(data), format)
        except RuntimeError as error:
            assert str(error).startswith("the file object: ") and len(str(error)) < 10_000
            continue
        ours = ours if isinstance(ours, dict) else {"": ours}
        assert sum(array.nbytes for array in ours.values()) <= len(data)
        try:
            theirs = their_load(data)
        except Exception:  # noqa: BLE001, S112 (they raise all sorts)
            continue
        for name, wanted in theirs.items():
            assert name in ours and np.array_equal(np.array(ours[name]), wanted, equal_nan=True), seed
        compared += 1
    assert compared


def test_damage_to_a_directory_neither_drops_nor_renames_an_array():
    data = written(np.savez, **ARRAYS)
    changes = [(at, bytes([byte])) for at in range(data.index(b"PK\x01\x02"), len(data)) for byte in b"\0/c"]
    for at, new in changes + [(len(data) - 14, struct.pack("<HH", count, count)) for count in range(3)]:
        with contextlib.suppress(RuntimeError):
            assert list(mx.load(io.BytesIO(data[:at] + new + data[at + len(new) :]), "npz")) == list(ARRAYS)


def claiming(count):
    return npy(b"{'descr': '|u1', 'fortran_order': False, 'shape': (%d, %d)}" % (count, count))


def sharing_bytes(copies):
    """An archive whose directory lists one member of 10 MB many times."""
    data = zipped({"00000.npy": written(np.save, np.zeros(10**7, np.uint8))})
    start, end = data.index(b"PK\x01\x02"), data.index(b"PK\x05\x06")
    entries = b"".join(data[start:end].replace(b"00000", b"%05d" % number) for number in range(copies))
    return data[:start] + entries + struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, copies, copies, len(entries), start, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_member_that_could_unpack_to_what_it_claims_takes_no_memory_for_what_it_lacks():
    side, resident = 25_000, []  # within the allowance of `conftest.py`, so that the memory is granted

    class Watched(io.BytesIO):
        def read(self, *size):
            resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
            return super().read(*size)

    data = bytearray(zipped({"a.npy": claiming(side) + random.Random(0).randbytes(1 << 20)}))
    for size in 22, data.rindex(b"PK\x01\x02") + 24:  # in the member's header, and in the directory
        struct.pack_into("<I", data, size, len(claiming(side)) + side**2)
    with pytest.raises(RuntimeError, match="fill whole buffer"):
        mx.load(Watched(data), "npz")
    assert max(resident) - resident[0] < side**2 / 10


def with_length(header):
    return struct.pack("<Q", len(header)) + header


@pytest.mark.parametrize(
    "format, make",
    [
        ("npy", lambda: claiming(2**29)),
        ("npy", lambda: npy(b"{'shape': " + b"-" * 9000 + b"1}")),
        ("npy", lambda: npy(b"(" * 9000)),
        ("npz", lambda: zipped({"a.npy": claiming(2**29)})),
        ("npz", lambda: zipped({"a.npy": claiming(0) + bytes(10**7)})),
        ("npz", lambda: zipped({"a.npy": claiming(0), "a": claiming(0)})),
        ("npz", lambda: zipped({"a.npy": zipped({"a.npy": claiming(0)})})),
        ("npz", lambda: sharing_bytes(1000)),
        ("npz", lambda: struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, 9, 9, 99, 0, 0) * 5000),
        ("safetensors", lambda: struct.pack("<Q", 99_000_000)),
        ("safetensors", lambda: with_length(b'{"a":' * 100_000)),
        ("safetensors", lambda: with_length(b'{"a":' + b"[" * 100_000)),
    ],
)
def test_a_bomb_is_refused_at_once(format, make):
    file, start = io.BytesIO(make()), time.process_time()
    with pytest.raises(RuntimeError, match="the file object"):
        mx.load(file, format)
    assert time.process_time() - start < 5
