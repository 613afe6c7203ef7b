"""usage: python -m wootz (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]

Runs Python source as `python` does, with `import mlx` giving wootz. Options for Python itself go before `-m wootz`.
"""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from . import alias_mlx


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def _search_first(folder: str) -> None:
    """Puts `folder` where `python -m` has put the working directory."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _run_module(name: str, alter_argv: bool) -> None:
    # This is what Python itself calls. `runpy.run_module` takes `__main__` away again while threads and exit handlers
    # may still need it.
    runpy._run_module_as_main(name, alter_argv)  # type: ignore[attr-defined]


def _run_script(script: str, namespace: dict[str, Any]) -> None:
    path = os.path.join(os.getcwd(), script)
    if pkgutil.get_importer(path):  # a folder or a zip file
        sys.path[: 0 if sys.flags.safe_path else 1] = [path]
        return _run_module("__main__", alter_argv=False)
    loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        _refuse(f"{sys.executable}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}")
    _search_first(os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec"), namespace)  # noqa: S102


def _run(arguments: list[str]) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = ["-m", *rest]
            _run_module(module, alter_argv=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            _search_first("")
            exec(compile(code, "<string>", "exec"), vars(main))  # noqa: S102
        case [script, *_] if not script.startswith("-"):
            sys.argv = arguments
            _run_script(script, vars(main))
        case ["-h" | "--help"]:
            print(__doc__, end="")
        case _:
            _refuse(__doc__.strip())


def _hide_own_frames(error: BaseException) -> None:
    """Makes the report of an uncaught `error` start in the program."""
    traceback, report = error.__traceback__, sys.excepthook
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    sys.excepthook = lambda kind, error, _: report(kind, error.with_traceback(traceback), traceback)


if __name__ == "__main__":
    alias_mlx()
    try:
        _run(sys.argv[1:])
    except BaseException as error:
        _hide_own_frames(error)
        raise
