"""The package as a whole: its import and its stubs."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import wootz.core as mx

ROOT = Path(__file__).parent.parent


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_import_loads_neither_numpy_nor_a_driver():
    modules = python("-c", "import sys, wootz.core.random, wootz.core.fast; print(*sys.modules)").split()
    assert "wootz.core.fast" in modules and "numpy" not in modules
    if sys.platform == "linux":
        libraries = python("-c", "import wootz.core; print(open('/proc/self/maps').read())")
        assert "libc" in libraries and not re.search("libcuda|libnvrtc|libvulkan", libraries)


def test_every_nvidia_folder_is_offered_as_a_place_for_nvrtc(tmp_path, monkeypatch):
    folders, offered = [tmp_path / site / "nvidia" for site in "ab"], []
    for folder in folders:
        folder.mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(folder.parent) for folder in folders])
    monkeypatch.setattr(mx._native, "_add_nvrtc_folder", offered.append)
    importlib.reload(mx)
    assert offered == [str(folder) for folder in folders]


def test_the_stubs_match_the_module(tmp_path):
    installed = Path(mx.__file__).parents[1]
    assert (installed / "py.typed").exists()
    path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
    python("-m", "mypy.stubtest", "wootz.core", cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
