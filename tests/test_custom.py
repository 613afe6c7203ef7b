"""`custom_function` and `checkpoint`."""

import numpy as np
import pytest
import wootz.core as mx
from wootz import nn


def product():
    """`x * y`, with rules that are wrong on purpose so that each shows."""
    f = mx.custom_function(lambda x, y: x * y)
    f.vjp(lambda primals, cotangent, output: (cotangent * 10, output))
    f.jvp(lambda primals, tangents: tangents[0] * (100 if tangents[1] is None else 200))
    return f


def test_rules_replace_the_derivatives():
    f, x, y = product(), mx.array(2.0), mx.array(3.0)
    assert f(x, y).item() == 6
    for g in f, mx.compile(f):
        assert [a.item() for a in mx.grad(g, (0, 1))(x, y)] == [10, 6]
        assert mx.jvp(g, [x, y], [x, y])[1][0].item() == 400
    assert mx.jvp(lambda x: f(x, y), [x], [x])[1][0].item() == 200
    xs = mx.array([1.0, 2.0])
    assert [a.tolist() for a in mx.grad(lambda *a: mx.vmap(f, (0, None))(*a).sum(), (0, 1))(xs, y)] == [[10, 10], 9]


def test_gradients_are_matched_by_key_and_none_is_zero():
    f, one = mx.custom_function(lambda tree, n: tree["a"] * tree["b"] * tree["c"] * n), mx.array(1.0)
    f.vjp(lambda primals, cotangent, output: ({"c": cotangent * 3, "b": None, "a": cotangent}, None))
    assert {name: a.item() for name, a in mx.grad(f)(dict(a=one, b=one, c=one), 5).items()} == dict(a=1, b=0, c=3)


def test_keyword_arrays_are_constants_that_other_transforms_see():
    plain, ruled = (mx.custom_function(lambda x, *, by: x * by) for _ in range(2))
    ruled.vjp(lambda x, cotangent, output, *, by: cotangent * by)
    x, by = mx.ones(2), mx.array([3.0, 4.0])
    for f in plain, ruled:
        for wrap in lambda g: g, mx.compile, mx.vmap:
            g = wrap(lambda x, by, f=f: f(x, by=by))
            assert [a.tolist() for a in mx.vjp(g, [x, by], [x])[1]] == [[3, 4], [0, 0]]
    ruled.vmap(lambda x, axis, *, by: (x + by, axis))
    assert mx.vmap(lambda x: ruled(x, by=by[0]))(x).tolist() == [4, 4]
    with pytest.raises(ValueError, match="keyword argument that is mapped"):
        mx.vmap(lambda x, by: ruled(x, by=by))(x, by)


def test_a_vmap_rule_sees_which_arguments_are_mapped():
    f, seen = product(), []

    @f.vmap
    def _(inputs, axes):
        seen.append((axes, [a.shape for a in inputs]))
        return (inputs[0] + inputs[1]).T, 1

    assert mx.vmap(f, (1, None))(mx.ones((2, 3)), mx.ones(2)).tolist() == [[2, 2]] * 3
    assert seen == [((0, None), [(3, 2), (2,)])]


def test_without_a_rule_the_function_is_transformed_and_closures_are_constants():
    def g(x, y):
        return mx.custom_function(lambda tree, n: {"z": tree[0] ** n * y, "n": n})([x], 2)["z"]

    assert [a.item() for a in mx.grad(g, (0, 1))(mx.array(2.0), mx.array(3.0))] == [12, 0]


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda x, c, y: (c, c), ValueError, "gave 2 arrays, not 1"),
        (lambda x, c, y: mx.ones(2), ValueError, r"gave shape \(2,\)"),
        (lambda x, c, y: {}["own"], KeyError, "own"),
    ],
)
def test_a_bad_rule_raises(rule, error, message):
    f = mx.custom_function(mx.sin)
    f.vjp(rule)
    with pytest.raises(error, match=message):
        mx.grad(f)(mx.array(1.0))


@pytest.mark.parametrize("wrap", [mx.compile, mx.vmap])
def test_a_checkpoint_may_close_over_the_argument_of_a_transform(wrap):
    f = wrap(lambda x: mx.checkpoint(lambda y: y * y * x)(x + 1))
    for x in [1.0, 2.0], [3.0, -2.0]:  # the second call replays
        assert mx.grad(lambda x: f(x).sum())(mx.array(x)).tolist() == [2 * (n + 1) * n for n in x]


def test_a_checkpoint_repeats_its_random_draws():
    def noisy(x, *, scale):
        return (x * scale * mx.random.uniform(shape=x.shape)).square().sum()

    def run(f, wrap):
        mx.random.seed(1)
        both = wrap(mx.value_and_grad(lambda x: f(x, scale=x)))
        return [np.array(a) for a in (*both(mx.ones(5)), *both(mx.ones(5)), mx.random.uniform())]

    want = run(noisy, lambda f: f)
    for wrap in lambda f: f, lambda f: mx.compile(f, mx.random.state, mx.random.state):
        assert all(np.allclose(a, b) for a, b in zip(run(mx.checkpoint(noisy), wrap), want))


def test_a_checkpointed_module_has_gradients():
    layer, x = nn.Linear(3, 2), mx.ones((4, 3))
    got, want = (
        nn.value_and_grad(layer, lambda f: f(x).square().sum())(f)[1] for f in (nn.utils.checkpoint(layer), layer)
    )
    assert all(np.array_equal(got[name], want[name]) and got[name].any() for name in ("weight", "bias"))


def test_a_checkpointed_module_has_gradients_from_its_later_uses():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight, recomputed = mx.array([[2.0]]), nn.utils.checkpoint(layer)
    for second in layer, recomputed:
        gradients = nn.value_and_grad(layer, lambda f: f(recomputed(mx.ones(1))).sum())(second)[1]
        assert gradients["weight"].item() == 4
