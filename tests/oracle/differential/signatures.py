"""The public functions of a library, and the signatures that MLX's `help` shows for them."""

import ast
import functools
import inspect
import operator
import re

MODULES = ["random", "fast", "linalg"]


def find(mx, name):
    """What a name such as `sum`, `random.normal` or `array.sum` stands for."""
    return operator.attrgetter(name)(mx)


def public_names(mx):
    """The functions of the core and its modules, and every member that `array` and `array.at` define."""
    modules = [("", mx)] + [(f"{name}.", getattr(mx, name)) for name in MODULES]
    names = {
        prefix + name
        for prefix, module in modules
        for name, value in vars(module).items()
        if name[0] != "_" and callable(value) and not inspect.isclass(value)
    }
    members = {f"{kind}.{name}" for kind in ("array", "ArrayAt") for name in vars(getattr(mx, kind))}
    return names | {name for name in members if inspect.isroutine(find(mx, name)) or "._" not in name}


@functools.cache
def documented(name):
    """MLX's first signature for `name`, with each default as its source text. None for an operator or a property."""
    import mlx.core  # only here, as the hostile tests use this package without it

    if "__" in name or name.startswith("ArrayAt") or inspect.isdatadescriptor(function := find(mlx.core, name)):
        return None
    line = re.match(r"\w+(\(.*\))", function.__doc__.partition(" ->")[0])
    found, kinds = ast.parse(f"def f{line[1]}: ...").body[0].args, inspect.Parameter
    positional = [(a, kinds.POSITIONAL_ONLY) for a in found.posonlyargs]
    positional += [(a, kinds.POSITIONAL_OR_KEYWORD) for a in found.args]
    defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults
    rows = [(*pair, default) for pair, default in zip(positional, defaults)]
    rows += [(found.vararg, kinds.VAR_POSITIONAL, None)]
    rows += [(a, kinds.KEYWORD_ONLY, default) for a, default in zip(found.kwonlyargs, found.kw_defaults)]
    rows += [(found.kwarg, kinds.VAR_KEYWORD, None)]
    return [
        kinds(a.arg, kind, default=ast.unparse(default) if default else kinds.empty) for a, kind, default in rows if a
    ]
