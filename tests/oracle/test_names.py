"""The names that MLX has and wootz lacks are exactly those that the manual lists."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import mlx.core
import mlx.nn
import mlx.optimizers
import mlx.utils
import wootz.core
import wootz.nn
import wootz.optimizers
import wootz.utils

MODULES = """
core core.config core.cuda core.distributed core.fast core.linalg core.metal core.random
nn nn.init nn.losses nn.utils optimizers utils
"""

# The members of these classes show only on an instance.
INSTANCES = {
    "core.finfo": wootz.core.finfo(wootz.core.float32),
    "core.iinfo": wootz.core.iinfo(wootz.core.int32),
    "core.DtypeCategory": wootz.core.floating,
}


def is_imported(path, name, value):
    if inspect.ismodule(value):
        return value.__name__ != f"mlx.{path}.{name}"
    package = f"mlx.{path.partition('.')[0]}"
    return not getattr(value, "__module__", package).startswith(package)


def absent(path, ours, theirs):
    for name, value in inspect.getmembers(theirs):
        if name.startswith("_") or (inspect.ismodule(theirs) and is_imported(path, name, value)):
            continue
        member = f"{path}.{name}"
        if not hasattr(ours, name):
            yield member
        elif inspect.isclass(value):
            yield from absent(member, INSTANCES.get(member, getattr(ours, name)), value)


def test_the_manual_lists_what_is_not_built():
    manual = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    rows = re.findall(r"^\| `(\S+)` \|(.*)", manual.split("\n## Not built\n")[1].split("\n## ")[0], re.MULTILINE)
    listed = {f"{module}.{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    pairs = {path: map(attrgetter(path), (wootz, mlx)) for path in MODULES.split()}
    assert {name for path, pair in pairs.items() for name in absent(path, *pair)} == listed
