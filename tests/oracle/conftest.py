"""The tests here hold wootz against the installed `mlx`, as a black box. Without it they fail."""

import functools
import types

import mlx.core
import mlx.nn
import mlx.optimizers
import mlx.utils
import numpy as np
import pytest
import wootz.core
import wootz.nn
import wootz.optimizers
import wootz.utils
from draws import IS_QUICK, Draw, seeds, to_numpy
from oracle.differential.outcomes import Raised, attempt, difference

mlx.core.disable_compile()  # or it runs a C++ compiler for each activation function


@pytest.fixture
def agree(request):
    """Checks that `case(lib, draw)`, which may call many ops, gives the same in both libraries for `count` seeds."""

    def check(case, ulps=0, count=150):
        computed, faults = 0, []
        for seed in seeds(count):
            draws = [Draw(lib, request.node.name, seed) for lib in (wootz.core, mlx.core)]
            ours, theirs = (attempt(d.lib, functools.partial(case, d.lib, d)) for d in draws)
            if found := difference(ours, theirs, ulps):
                faults.append(f"seed {seed}, {draws[0].log}: {found}")
            computed += not isinstance(ours, Raised)
        assert not faults, f"{len(faults)} of {count} differ:\n" + "\n".join(faults)
        assert IS_QUICK or computed > count / 10, "nearly every draw was refused"

    return check


def assert_close(ours, theirs, tolerance, path="result"):
    """Compares two trees. The tolerance is relative to the largest element of each array, or to 1."""
    if isinstance(theirs, mlx.core.array):
        assert isinstance(ours, wootz.core.array), path
        (dtype, got), (needed, want) = (
            (str(array.dtype).rpartition(".")[2], to_numpy(lib, array).astype(float))
            for lib, array in ((wootz.core, ours), (mlx.core, theirs))
        )
        assert (dtype, got.shape) == (needed, want.shape), path
        largest = np.abs(want).max(where=np.isfinite(want), initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest, err_msg=path)
    elif isinstance(theirs, dict | list | tuple):
        assert type(ours).__name__ == type(theirs).__name__ and len(ours) == len(theirs), f"{path}: {ours} != {theirs}"
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_close(ours[key], theirs[key], tolerance, f"{path}[{key!r}]")
    else:
        assert ours == theirs, path


@pytest.fixture
def same():
    """Checks that `case` gives the same tree in both libraries from one seed, or with `raises` the same error.

    It is an expression, or a function of the namespace in which one would run.
    """

    def check(case, tolerance=1e-5, raises=False, **names):
        def result(package):
            mx = package.core
            known = vars(package.utils) | dict(mx=mx, nn=package.nn, optim=package.optimizers, normal=normal(mx))
            lib = types.SimpleNamespace(**known)
            vars(lib).update({name: make(lib) for name, make in names.items()})
            mx.random.seed(7)
            run = case if callable(case) else lambda lib: eval(case, vars(lib))
            if not raises:
                return run(lib)
            with pytest.raises((ValueError, KeyError, IndexError, AttributeError, NotImplementedError)) as caught:
                run(lib)
            return caught.type

        assert_close(result(wootz), result(mlx), tolerance)

    return check


def normal(mx):
    return lambda *shape: mx.random.normal(shape)
