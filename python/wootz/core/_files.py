"""Loading and saving arrays as npy, npz and safetensors."""

import os
from typing import IO, Any

from . import _native
from ._native import Device, DeviceType, Stream, array

__all__ = ["load", "save", "save_safetensors", "savez", "savez_compressed"]

File = str | os.PathLike[str] | IO[bytes]


def _path_or_file(op: str, file: File, method: str) -> str | IO[bytes]:
    if isinstance(file, str | os.PathLike):
        return os.fsdecode(file)
    if not hasattr(file, method):
        raise ValueError(f"[{op}] expected a path or a binary file, not {type(file).__name__}")
    return file


def _destination(file: File, extension: str) -> str | IO[bytes]:
    file = _path_or_file("save", file, "write")
    return file + extension if isinstance(file, str) and not file.endswith(extension) else file


def load(
    file: File,
    /,
    format: str | None = None,
    return_metadata: bool = False,
    *,
    stream: Stream | Device | DeviceType | None = None,
) -> Any:
    """The array of an npy file, or the dict of arrays of an npz or safetensors file.

    `file` is a path or a binary file object, and is read whole at once. `format` is by default the extension of its
    name. With `return_metadata`, a safetensors file gives `(arrays, metadata)`. Any device can use the arrays, so
    `stream` changes nothing.
    """
    file = _path_or_file("load", file, "read")
    if format is None:
        name = file if isinstance(file, str) else str(getattr(file, "name", ""))
        format = os.path.splitext(name)[1].removeprefix(".")
        if not format:
            raise ValueError("[load] the file's name has no extension; pass format='npy', 'npz' or 'safetensors'")
    if return_metadata and format != "safetensors":
        raise ValueError(f"[load] only safetensors has metadata, not {format}")
    arrays, metadata = _native._load(file, format)
    return (arrays, metadata) if return_metadata else arrays


def save(file: File, arr: array) -> None:
    """Saves one array in NumPy's format. A path gets the extension .npy if it lacks it."""
    _native._save(_destination(file, ".npy"), "npy", arr)


def _named(args: tuple[array, ...], kwargs: dict[str, array]) -> dict[str, array]:
    numbered = {f"arr_{number}": value for number, value in enumerate(args)}
    if taken := numbered.keys() & kwargs.keys():
        raise ValueError(f"[savez] the name {min(taken)} belongs to a positional array")
    return numbered | kwargs


def savez(file: File, *args: array, **kwargs: array) -> None:
    """Saves arrays in an npz archive, the positional ones as arr_0, arr_1 and so on. A path gets the extension."""
    _native._save(_destination(file, ".npz"), "npz", _named(args, kwargs))


def savez_compressed(file: File, *args: array, **kwargs: array) -> None:
    """As `savez`, but the archive is deflated."""
    _native._save(_destination(file, ".npz"), "npz", _named(args, kwargs), compress=True)


def save_safetensors(file: File, arrays: dict[str, array], metadata: dict[str, str] | None = None) -> None:
    """Saves named arrays, and free text. A path gets the extension .safetensors if it lacks it."""
    _native._save(_destination(file, ".safetensors"), "safetensors", arrays, metadata=metadata)
