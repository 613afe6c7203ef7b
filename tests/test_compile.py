"""`compile`: when it traces, what it captures, and that it changes no bit."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import wootz.core as mx
from wootz import nn, optimizers
from wootz.utils import tree_flatten, tree_unflatten


def same(a, b):
    a, b = ([np.array(leaf.astype(mx.float32)) for _, leaf in tree_flatten([tree])] for tree in (a, b))
    return len(a) == len(b) and all(np.array_equal(x, y) for x, y in zip(a, b))


def normal(*shape, seed=0):
    values = mx.random.normal(shape, key=mx.random.key(seed))
    mx.eval(values)
    return values


def layer(x, w):
    return mx.softmax(mx.tanh(x @ w) @ w.T * x.sum(), -1) @ w


def test_one_trace_for_each_shape_dtype_and_constant():
    calls = []

    @mx.compile
    def f(x, scale=1):
        calls.append(scale)
        return {"y": [(x * scale).sum()], "x": x, "scale": scale}

    x = mx.ones(3)
    for _ in range(2):
        assert f(x)["y"][0].item() == 3 and f(mx.ones(4))["y"][0].item() == 4
        assert f(x.astype(mx.int8))["x"].dtype == mx.int8
        assert [repr(f(x, scale=scale)["scale"]) for scale in (1, 1.0, True)] == ["1", "1.0", "True"]
    assert len(calls) == 6
    with pytest.raises(ValueError, match="not object"):
        f(x, object())
    mx.disable_compile()
    try:
        f(x)
    finally:
        mx.enable_compile()
    assert len(calls) == 7


def test_the_environment_can_turn_it_off():
    program = (
        "import wootz.core as mx; f = mx.compile(lambda: print('called')); f(), f(), mx.enable_compile(), f(), f()"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"MLX_DISABLE_COMPILE": "1"})
    assert printed.count(b"called") == 3


def test_any_layout_and_any_sharing_of_arguments():
    compiled, data = mx.compile(layer), normal(40, 8)
    for _ in range(3):
        for x, w in (data[:8], data[:8]), (data[3:11], data[8:16].T), (data[::5], mx.ones((8, 8))):
            assert np.allclose(compiled(x, w), layer(x, w), atol=1e-5)
        twice = data[:8] * 2
        want, got = layer(data[:8] * 2, data[:8] * 2), compiled(twice, twice)
        del twice
        assert same(got, want)


def test_outputs_that_are_views_arguments_constants_or_empty():
    frozen = normal(4, 4, seed=1)

    def f(x):
        y = x @ frozen
        return y.T, y, y, y[1:], x, x.T, frozen, mx.zeros(2), mx.arange(3), y[:0] + 1, x[:0] @ x

    compiled = mx.compile(f)
    for seed in range(3):
        assert same(compiled(normal(4, 4, seed=seed)), f(normal(4, 4, seed=seed)))


def test_shapeless_is_right_for_every_shape():
    f = mx.compile(lambda x: x[1:].sum() / x.shape[0], shapeless=True)
    assert [f(mx.ones(n) * n).item() for n in range(1, 100)] == list(range(99))


def test_shapeless_keeps_the_latest_64_traces():
    traced = []
    f = mx.compile(lambda x: traced.append(len(x)) or x + 1, shapeless=True)
    for length in *range(1, 66), 65, 2, 1:
        f(mx.ones(length))
    assert traced == [*range(1, 66), 1]


def test_captured_state():
    frozen, state = [mx.array(1.0)], {"a": [mx.array(1.0), "text"], "b": (mx.array(10.0),)}

    def f(x):
        state["a"][0] += x * frozen[0]
        state["b"] = (state["b"][0] * 2,)
        state["new"] = x + 1
        return state["a"][0]

    f = mx.compile(f, state, state)
    assert [f(mx.array(2.0)).item() for _ in range(3)] == [3, 5, 7]
    frozen[0], state["a"][0] = mx.array(5.0), mx.array(0.0)
    assert f(mx.array(3.0)).item() == 3
    assert (state["b"][0].item(), state["new"].item(), state["a"][1]) == (160, 4, "text")


def test_a_failed_trace_leaves_the_state_and_a_leaked_array_has_no_value():
    state, leaked = [mx.array(1.0)], []

    def f(x):
        state[0] = state[0] + x
        leaked.append(state[0] * 2)
        return mx.array(state[0].item())

    with pytest.raises(ValueError, match="compile"):
        mx.compile(f, state, state)(mx.array(1.0))
    assert state[0].item() == 1
    mx.compile(lambda x: leaked.append(x.sum() * 2) or leaked[-1] + 1)(mx.ones(2))
    for array in leaked:
        with pytest.raises(ValueError, match="compile"):
            mx.eval(array)


def test_a_failed_trace_leaves_containers_that_it_replaced_grew_or_shrank():
    state = {"weights": {"w": mx.array(1.0)}, "queue": [mx.array(2.0)]}

    def f(x):
        state["weights"] = {"w": state["weights"]["w"] - x}
        state["moment"] = state["queue"].pop() * x
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mx.compile(f, state, state)(mx.array(1.0))
    assert [(name, leaf.item()) for name, leaf in tree_flatten(state)] == [("weights.w", 1), ("queue.0", 2)]


def test_random_draws_repeat_unless_the_state_is_captured():
    def draw():
        return mx.random.uniform(shape=(3,)) + mx.random.normal((3,))

    frozen = mx.compile(draw)
    assert same(frozen(), frozen())
    runs = []
    for f in draw, mx.compile(draw, mx.random.state, mx.random.state):
        mx.random.seed(3)
        runs.append([f(), f(), f(), draw()])
    assert same(*runs)


def test_transforms_compose_in_any_order():
    x, w = normal(3, 4, 4), normal(4, 4, seed=1)

    def loss(x):
        return layer(x, w).square().sum()

    want = mx.vmap(mx.grad(loss))(x)
    for f in (
        mx.compile(mx.vmap(mx.grad(loss))),
        mx.vmap(mx.compile(mx.grad(loss))),
        mx.vmap(mx.grad(mx.compile(loss))),
        mx.compile(mx.vmap(mx.compile(mx.grad(mx.compile(loss))))),
    ):
        assert same([f(x), f(x), f(x)], [want] * 3)

    closed_over = []
    inner = mx.compile(lambda y: (y * closed_over[-1]).sum())
    slope = mx.grad(lambda x: closed_over.append(x * x) or inner(mx.ones(())))
    assert [slope(mx.array(x)).item() for x in (1.0, 2.0)] == [2, 4]
    constant = mx.compile(lambda x: x + mx.compile(layer)(w, w))
    assert same([constant(w), constant(w)], [w + layer(w, w)] * 2)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.drop = nn.Embedding(50, 64), nn.LayerNorm(64), nn.Dropout(0.1)
        self.layers = [nn.Linear(64, 64) for _ in range(3)]

    def __call__(self, tokens):
        x = self.table(tokens)
        for linear in self.layers:
            x = x + self.drop(nn.gelu(linear(self.norm(x))))
        return self.table.as_linear(x)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
def test_training_has_the_bits_of_the_plain_steps(dtype):
    def train(wrap):
        mx.random.seed(0)
        model, optimizer = Model(), optimizers.AdamW(optimizers.cosine_decay(1e-2, 10))
        model.set_dtype(dtype)
        data = mx.random.randint(0, 50, (64, 17))

        def step(x):
            loss, gradients = nn.value_and_grad(model, lambda: nn.losses.cross_entropy(model(x), x).mean())()
            optimizer.update(model, gradients)
            return loss

        state = [model.state, optimizer.state, mx.random.state]
        step, losses = wrap(step, state, state), []
        for start in range(0, 64, 8):
            losses.append(step(data[start : start + 8]))
            mx.eval(state, losses)
        return losses, model.parameters()

    assert same(train(mx.compile), train(lambda step, *_: step))


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("is_multi", [False, True])
def test_a_compiled_step_resumes_from_an_assigned_state(is_multi, steps_before):
    def trainer(wrap):
        model, optimizer = nn.Linear(4, 4), optimizers.Adam(optimizers.cosine_decay(0.1, 10))
        if is_multi:
            optimizer = optimizers.MultiOptimizer([optimizer, optimizers.SGD(0.1, 0.9)], [lambda _, a: a.ndim == 2])
        both = nn.value_and_grad(model, lambda: model(mx.ones(4)).square().sum())
        state = [model.state, optimizer.state]
        return model, optimizer, wrap(lambda: optimizer.update(model, both()[1]), state, state)

    def after(count, model, optimizer, step):
        for _ in range(count):
            step()
        return tree_unflatten(tree_flatten({"model": model.parameters(), "optimizer": optimizer.state}))

    unbroken, (model, optimizer, step) = trainer(lambda step, *_: step), trainer(mx.compile)
    saved, want = after(3, *unbroken), after(3, *unbroken)
    after(steps_before, model, optimizer, step)
    for _ in range(2):  # training leaves the saved tree as it was
        model.update(saved["model"])
        optimizer.state = saved["optimizer"]
        assert same(after(3, model, optimizer, step), want) and optimizer.step.item() == 6


def test_a_captured_module_follows_its_mode():
    model, x = nn.Sequential(nn.Dropout()), mx.ones(64)
    state = [model.state, mx.random.state]
    forward = mx.compile(lambda x: model(x), state, state)
    for is_training in True, False, True:
        model.train(is_training)
        assert set(forward(x).tolist()) == ({0, 2} if is_training else {1})


def test_a_captured_module_trains_only_what_is_not_frozen_now():
    model, optimizer = nn.Module(), optimizers.SGD(1.0)
    model.a, model.b = mx.array(0.0), mx.array(0.0)
    state, both = [model.state, optimizer.state], nn.value_and_grad(model, lambda: model.a + model.b)
    optimizer.init(model.parameters())
    step = mx.compile(lambda: optimizer.update(model, both()[1]), state, state)
    step()
    model.freeze(keys="b")
    step()
    assert (model.a.item(), model.b.item()) == (-2, -1)


def test_a_module_is_an_argument():
    model, tokens = Model().eval(), mx.arange(6)
    assert same(mx.compile(lambda model, x: model(x))(model, tokens), model(tokens))
    gradients = mx.grad(lambda model: model(tokens).sum())(model)
    assert type(gradients) is dict
    want = nn.value_and_grad(model, lambda: model(tokens).sum())()[1]
    assert same(gradients["layers"], want["layers"])


def test_modules_that_differ_in_a_setting_without_a_hash_share_no_trace():
    traced, models = [], [nn.Module(), nn.Module()]
    models[0].config, models[1].config = SimpleNamespace(scale=2), SimpleNamespace(scale=3)
    f = mx.compile(lambda model, x: traced.append(1) or x * model.config.scale)
    assert [f(model, mx.array(1)).item() for model in models * 2] == [2, 3, 2, 3]
    assert len(traced) == 2


def test_a_cache_is_updated_in_place_unless_it_is_held():
    @mx.compile
    def append(cache, row, at):
        cache = mx.slice_update(cache, mx.softmax(row @ row.T * row, -1), at, (0,))
        return cache, (cache @ row.T).sum()

    cache, row = normal(1000, 8), mx.ones((1, 8))
    for at in range(4):
        cache, total = append(cache, row, mx.array([at]))
        assert "(1000, 8), in place" in mx.explain(cache, total)
        mx.eval(cache, total)
    before = np.array(cache)
    assert (before[:4] == 0.125).all()
    mx.eval(append(cache, row, mx.array([9])))
    assert np.array_equal(cache, before)


def test_a_bad_index_fails_that_call_every_time_and_no_other():
    f = mx.compile(lambda table, i: layer(mx.softmax(table, -1)[i], table))
    table = normal(4, 4)
    results = [f(table * 1, mx.array([0, i])) for i in (1, 1, 7, 1)]
    for result in results[:2] + results[3:]:
        assert same(result, layer(mx.softmax(table, -1)[mx.array([0, 1])], table))
    for _ in range(2):
        with pytest.raises(IndexError, match="index 7"):
            mx.eval(results[2])


def test_threads_share_a_compiled_function():
    f, w = mx.compile(layer), normal(8, 8)

    def is_right(seed):
        x = normal(8, 8, seed=seed)
        return all(same(f(x + 0, w), layer(x, w)) for _ in range(30))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(is_right, range(4))) == [True] * 4
