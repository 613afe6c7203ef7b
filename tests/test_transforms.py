"""Transforms over trees, and what passes through them."""

from typing import NamedTuple

import numpy as np
import pytest
import wootz.core as mx


class Affine(NamedTuple):
    scale: mx.array
    shift: mx.array


def test_a_gradient_has_the_structure_and_dtypes_of_its_argument():
    parameters = {"layers": [Affine(mx.array([2.0, 3.0]), mx.array(1.0))], "unused": (mx.ones(2, mx.bfloat16),)}

    def loss(parameters, x):
        layer = parameters["layers"][0]
        return (layer.scale * x + layer.shift).sum(), "aside"

    (value, aside), gradient = mx.value_and_grad(loss)(parameters, mx.array([5.0, 7.0]))
    assert (value.item(), aside) == (33, "aside")
    assert (gradient["layers"][0].scale.tolist(), gradient["layers"][0].shift.item()) == ([5, 7], 2)
    assert repr(gradient["unused"]) == "(array([0, 0], dtype=bfloat16),)"


def test_one_array_in_two_places_gets_two_gradients():
    x = mx.array(3.0)
    by_position, by_name = mx.grad(lambda a, *, b: a * b * b * x, 0, "b")(x, b=x)
    assert (by_position.item(), by_name["b"].item()) == (27, 54)


def test_the_function_may_read_values_and_update_its_argument():
    def loss(x):
        x[0] = 0
        x *= x if x.sum().item() > 0 else 1
        return x.sum()

    x = mx.array([1.0, 2.0])
    assert mx.grad(loss)(x).tolist() == [0, 4] and x.tolist() == [1, 2]


@pytest.mark.parametrize("factor", [np.sqrt(4.0), np.float32(2), np.int64(2), np.array([2.0, 2.0])], ids=repr)
def test_numpy_on_the_left_of_an_operator_loses_no_gradient(factor):
    def loss(x):
        return (x + factor * x).sum()

    x = mx.ones(2)
    assert mx.grad(loss)(x).tolist() == [3, 3] and mx.compile(loss)(x).item() == 6
    assert isinstance(factor * x, np.ndarray)


def test_transforms_compose():
    def cube(x):
        return x**3

    x = mx.array([1.0, 2.0])
    assert mx.vmap(mx.grad(mx.grad(cube)))(x).tolist() == [6, 12]
    assert mx.grad(lambda x: mx.vmap(cube)(x).sum())(x).tolist() == [3, 12]
    assert mx.jvp(mx.vmap(mx.grad(cube)), [x], [x])[1][0].tolist() == [6, 24]
    assert mx.vjp(lambda x: (x, x), [x], [x, x])[1][0].tolist() == [2, 4]


def test_a_result_that_only_comes_along_can_be_differentiated_from_outside():
    inner = mx.value_and_grad(lambda x: (x, x * x))
    assert mx.grad(lambda x: inner(x)[0][1])(mx.array(3.0)).item() == 6


def test_vmap_takes_trees_of_axes():
    def step(inputs, factor):
        return {"sum": inputs["rows"] + inputs["columns"] * factor, "shared": (inputs["fixed"],)}

    matrix = mx.array([[1, 2], [3, 4]])
    in_axes = {"rows": 0, "columns": -1, "fixed": None}, None
    result = mx.vmap(step, in_axes, {"sum": 1, "shared": 0})(dict(fixed=matrix[0], rows=matrix, columns=matrix), 10)
    assert result["sum"].tolist() == [[11, 23], [32, 44]]
    assert result["shared"][0].tolist() == [[1, 2], [1, 2]]


def test_vmap_over_keys_draws_what_a_loop_draws():
    def draw(key):
        return mx.random.normal((3,), key=key)

    keys = mx.random.split(mx.random.key(0), 4)
    assert mx.vmap(draw)(keys).tolist() == [draw(key).tolist() for key in keys]


@pytest.mark.parametrize("exception", [KeyError("mine"), KeyboardInterrupt(), StopIteration(3)])
def test_an_exception_in_the_function_comes_out_unchanged(exception):
    def fail(x):
        raise exception

    x = mx.ones(2)
    for call in [
        lambda: mx.grad(fail)(x),
        lambda: mx.vjp(fail, [x], [x]),
        lambda: mx.jvp(fail, [x], [x]),
        lambda: mx.vmap(mx.value_and_grad(fail))(x),
    ]:
        with pytest.raises(type(exception)) as caught:
            call()
        assert caught.value is exception and caught.traceback[-1].name == "fail"
    assert mx.grad(mx.sum)(x).tolist() == [1, 1]


def test_a_graph_a_million_ops_deep():
    def chain(x):
        for _ in range(1_000_000):
            x = -x
        return x

    value, gradient = mx.value_and_grad(chain)(mx.array(2.0))
    assert (value.item(), gradient.item()) == (2, 1)
