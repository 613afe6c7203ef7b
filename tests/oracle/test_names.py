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


def public(owner):
    """The members of a module or class, without what it imports from other packages."""
    for name, value in inspect.getmembers(owner):
        home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or "mlx"
        if not name.startswith("_") and (inspect.isclass(owner) or home.startswith("mlx")):
            yield name, value


def absent(path, ours, theirs):
    for name, value in public(theirs):
        if inspect.ismodule(value) and value.__name__ != f"mlx.{path}.{name}":
            continue  # another of its own modules, which this one imports
        if not hasattr(ours, name):
            yield f"{path}.{name}"
        elif inspect.isclass(value) and inspect.ismodule(theirs):
            yield from absent(f"{path}.{name}", getattr(ours, name), value)


def test_the_manual_lists_what_is_not_built():
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    rows = re.findall(r"^\| `(\S+)` \|(.*)", manual.split("\n## Not built\n")[1].split("\n## ")[0], re.MULTILINE)
    listed = {f"{module}.{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    pairs = {path: map(attrgetter(path), (wootz, mlx)) for path in MODULES.split()}
    assert {name for path, pair in pairs.items() for name in absent(path, *pair)} == listed
