"""`python -m wootz` and `wootz.alias_mlx`."""

import os
import subprocess
import sys

import pytest

REPORT = """
import atexit, pickle, sys

class Mine: ...

atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine())))))
print(sys.argv, sys.path[:2], __name__, __package__, __spec__ and __spec__.name, globals().get("__file__"), __doc__)
print(sorted(globals().keys() - {"__annotations__"}), sys.modules["__main__"].__dict__ is globals())
if sys.argv[1:] == ["raise"]:
    {}["missing"]
if sys.argv[1:] == ["interrupt"]:
    raise KeyboardInterrupt
sys.exit(3 if sys.argv[1:] else "a message")
"""

IDENTITIES = """
import importlib.metadata, importlib.util, pickle, sys

assert importlib.util.find_spec("mlx").submodule_search_locations is not None
assert importlib.util.find_spec("mlx.nn") and not importlib.util.find_spec("mlx.unheard_of")
assert importlib.metadata.version("mlx").startswith("0.32.")

import mlx.nn.layers.distributed, mlx.core.random, mlx.optimizers.optimizers, mlx.utils
from mlx.core.fast import rope
from mlx.nn.layers.activations import silu
from mlx.optimizers.optimizers import Adam
from mlx import nn
import wootz

aliases = [name for name in sys.modules if name.partition(".")[0] == "mlx"]
assert len(aliases) >= 10 and all(sys.modules[name] is sys.modules["wootz" + name[3:]] for name in aliases)
assert (nn.__name__, nn.__spec__.name, nn.__package__) == ("wootz.nn",) * 3
assert (rope, silu, Adam) == (wootz.core.fast.rope, wootz.nn.silu, wootz.optimizers.Adam)
assert pickle.loads(b"cmlx.nn.layers.linear\\nLinear\\n.") is wootz.nn.Linear
import mlx.unheard_of
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder with a few programs, where the `mlx` that is installed is an empty one."""
    files = {"folder/script.py": REPORT, "folder/__main__.py": REPORT, "broken.py": "1 +", "site/mlx/__init__.py": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "link.py").symlink_to("folder/script.py")
    path = os.pathsep.join(os.path.abspath(folder) for folder in [tmp_path / "site", *sys.path])

    def run(*arguments):
        command, env = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
        done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path, env=env)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        ["folder/script.py"],
        ["folder/script.py", "-m", "--help"],
        ["./folder/script.py", "raise"],
        ["folder/script.py", "interrupt"],
        ["link.py"],
        ["folder", "raise"],
        ["broken.py"],
        ["absent.py"],
        ["-m", "folder.script", "raise"],
        ["-m", "folder", "-c"],
        ["-m", "absent"],
        ["-c", REPORT, "x"],
    ],
    ids=lambda arguments: " ".join(arguments)[:30],
)
@pytest.mark.parametrize("options", [[], ["-P"]], ids=["plain", "safe path"])
def test_a_program_runs_as_under_plain_python(python, options, arguments):
    assert python(*options, "-m", "wootz", *arguments) == python(*options, *arguments)


@pytest.mark.parametrize("arguments", [[], ["-m"], ["-u", "folder/script.py"]])
def test_bad_arguments_show_the_usage(python, arguments):
    status, printed, error = python("-m", "wootz", *arguments)
    assert (status, printed) == (2, "") and error.startswith("usage: python -m wootz")


def test_the_modules_of_mlx_are_those_of_wootz(python):
    twice = "import wootz; wootz.alias_mlx(); import mlx; wootz.alias_mlx()"
    for arguments in ["-m", "wootz", "-c", IDENTITIES], ["-c", twice + IDENTITIES]:
        assert python(*arguments)[2].endswith("ModuleNotFoundError: No module named 'mlx.unheard_of'\n")


def test_without_the_alias_a_real_mlx_is_left_alone(python, tmp_path):
    assert python("-c", "import wootz.nn, mlx; print(mlx.__file__)")[1] == f"{tmp_path}/site/mlx/__init__.py\n"


def test_the_alias_is_refused_after_a_real_mlx(python):
    assert "RuntimeError: [alias_mlx] the real mlx" in python("-c", "import mlx, wootz; wootz.alias_mlx()")[2]


def test_only_a_forked_child_inherits_the_alias(python):
    program = """
import multiprocessing
for method in "fork", "spawn":
    child = multiprocessing.get_context(method).Process(target=exec, args=["import mlx; print(mlx.__name__)"])
    child.start()
    child.join()
"""
    assert python("-m", "wootz", "-c", program) == (0, "wootz\nmlx\n", "")
