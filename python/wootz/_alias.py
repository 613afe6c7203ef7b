"""The import hook that answers for `mlx` with wootz."""

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

#: The release of MLX whose interface wootz has.
MLX_VERSION = "0.32.5"


def _target(name: str) -> str:
    return "wootz" + name.removeprefix("mlx")


class _Distribution(importlib.metadata.Distribution):
    """What a program finds when it checks that its MLX is new enough."""

    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: mlx\nVersion: {MLX_VERSION}\nSummary: An alias of wootz\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[1] / path


class _Alias(importlib.metadata.DistributionFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != "mlx":
            return None
        if module := sys.modules.get(_target(fullname)):  # the native submodules have no spec
            return ModuleSpec(fullname, self, is_package=hasattr(module, "__path__"))
        spec = importlib.util.find_spec(_target(fullname))
        return spec and ModuleSpec(fullname, self, is_package=spec.submodule_search_locations is not None)

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever is in `sys.modules` afterwards. A module from `create_module` would be renamed.
        sys.modules[module.__name__] = importlib.import_module(_target(module.__name__))

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> list[importlib.metadata.Distribution]:
        # Only when asked by name: a list of what is installed stays true.
        return [_Distribution()] if context and context.name == "mlx" else []


_ALIAS = _Alias()


def install() -> None:
    if sys.modules.get("mlx") not in (None, sys.modules["wootz"]):
        raise RuntimeError(
            "[alias_mlx] the real mlx has been imported already; call wootz.alias_mlx() before anything imports it, "
            "or run the program with `python -m wootz`"
        )
    if _ALIAS not in sys.meta_path:
        sys.meta_path.insert(0, _ALIAS)
