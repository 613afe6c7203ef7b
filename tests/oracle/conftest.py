"""The tests here hold wootz against the installed `mlx`, as a black box. Without it they fail."""

import re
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
from draws import Draw, to_numpy

mlx.core.disable_compile()  # or it runs a C++ compiler for each activation function

EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "complex64": 2.0**-23, "float64": 2.0**-52}

# What MLX refuses although there is an answer, by its message. wootz may give that answer.
NEEDLESS_REFUSALS = re.compile(
    "Not supported for complex64|Does not yet support given type|reduce zero size array|Received empty array"
    "|Cannot infer the shape of an empty array|Cannot broadcast array of shape .*0|broadcast_to. Negative dim"
)


def outcome(case, draw):
    """The dtype and values of each array that `case` gives, or the type of its exception."""
    try:
        results = case(draw.lib, draw)
        results = results if isinstance(results, list | tuple) else [results]
        return [(str(result.dtype).rpartition(".")[2], to_numpy(draw.lib, result)) for result in results]
    except (ValueError, IndexError, TypeError, OverflowError, RuntimeError) as error:
        draw.log.append(error)
        return type(error)


def assert_same(ours, theirs, ulps):
    if isinstance(ours, type) or isinstance(theirs, type):
        assert ours is theirs, f"{describe(ours)} != {describe(theirs)}"
        return
    assert describe(ours) == describe(theirs), f"{describe(ours)} != {describe(theirs)}"
    for (dtype, got), (_, want) in zip(ours, theirs):
        if tolerance := ulps * EPSILON.get(dtype, 0):
            wide = np.promote_types(got.dtype, np.float64)
            got, want = got.astype(wide), want.astype(wide)
            if dtype == "complex64":  # which parts are infinite, and which NaN, is not promised
                got, want = (np.where(np.isfinite(values), values, np.nan) for values in (got, want))
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def describe(result):
    return result.__name__ if isinstance(result, type) else [(dtype, values.shape) for dtype, values in result]


@pytest.fixture
def agree(request):
    """Checks that `case(lib, draw)` gives the same in both libraries, for each of `count` seeds.

    `ulps` is relative to the expected value, or to 1 if that is larger.
    """

    def check(case, ulps=0, count=150):
        computed, faults = 0, []
        for seed in range(count):
            draws = [Draw(lib, request.node.name, seed) for lib in (wootz.core, mlx.core)]
            ours, theirs = (outcome(case, draw) for draw in draws)
            if theirs is ValueError and NEEDLESS_REFUSALS.search(str(draws[1].log[-1])):
                continue
            try:
                assert_same(ours, theirs, ulps)
            except AssertionError as fault:
                faults.append(f"seed {seed}, {draws[0].log} and in MLX {draws[1].log[-1:]}: {fault}")
            computed += not isinstance(ours, type)
        assert not faults, f"{len(faults)} of {count} differ:\n" + "\n".join(faults)
        assert computed > count / 10, "nearly every draw was refused"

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
