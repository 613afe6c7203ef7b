"""Optimizers take MLX's steps and keep its state, and schedules give its values."""

from collections import namedtuple

import pytest
from oracle.layer_calls import table

Line = namedtuple("Line", "slope shift")

OPTIMIZERS = table("""
SGD(0.1); SGD(0.1, 0.9, 0.01, 0.2); SGD(0.1, 0.9, nesterov=True); SGD(optim.exponential_decay(0.1, 0.5))
Adagrad(0.1); Adagrad(0.1, 0.5); RMSprop(0.01); RMSprop(0.01, 0.8, 0.1); AdaDelta(1.0); AdaDelta(0.5, 0.7, 0.1)
Adam(0.01); Adam(0.01, [0.8, 0.9], 0.1, True); Adam(0.01, (0.0, 0.9), bias_correction=True); Adamax(0.01); Adamax(0.01, [0.5, 0.6], 0.1)
AdamW(0.01); AdamW(optim.cosine_decay(0.1, 3), weight_decay=0.5, bias_correction=True); Lion(0.01); Lion(0.01, [0.5, 0.7], 0.3)
Adafactor(); Adafactor(warmup_init=True, beta_1=0.9); Adafactor(0.1, (0.1, 2), 0.5, -0.5, 0.8, 0.1, relative_step=False)
Adafactor(0.1, scale_parameter=False, relative_step=False); Muon(0.02); Muon(0.02, 0.8, 0, False, 3)
MultiOptimizer([optim.Muon(0.02), optim.SGD(0.1, 0.9), optim.Adam(0.01)], [lambda _, p: p.shape == (6, 3), lambda path, _: "layers" in path])
""")


def parameters(lib):
    normal = lib.normal
    return {
        "tall": normal(6, 3),
        "scale": normal(),
        "layers": [{"filter": normal(9, 2, 2, 1)}, {}, {"bias": normal(4), "wide": normal(2, 5)}],
    }


@pytest.mark.parametrize("constructor", OPTIMIZERS)
def test_steps_and_resuming(same, constructor):
    def case(lib):
        optimizer, values = eval(f"optim.{constructor}", vars(lib)), parameters(lib)
        optimizer.init(values)
        history = [dict(lib.tree_flatten(optimizer.state))]
        for step in range(5):
            if step == 3:
                optimizer = eval(f"optim.{constructor}", vars(lib))
                optimizer.state = lib.tree_unflatten(history[-1])
            updated = optimizer.apply_gradients(parameters(lib), values)
            history += [dict(lib.tree_flatten(tree)) for tree in (updated, optimizer.state)]
            values = updated
        return history

    same(case)


@pytest.mark.parametrize("constructor", OPTIMIZERS)
def test_half_types_stay_half(same, constructor):
    def case(lib):
        optimizer = eval(f"optim.{constructor}", vars(lib))
        values = lib.tree_map(lambda x: x.astype(lib.mx.bfloat16), parameters(lib))
        trees = optimizer.apply_gradients(values, values), optimizer.state
        return {path: array.itemsize for path, array in lib.tree_flatten(trees)}

    same(case)


def test_training_a_model_with_frozen_parts_and_a_changed_rate(same):
    def case(lib):
        nn, x = lib.nn, lib.normal(8, 3)
        model = nn.Sequential(nn.Linear(3, 4, False), nn.BatchNorm(4), nn.Tanh(), nn.Linear(4, 1)).freeze(keys="bias")
        optimizer = lib.optim.AdamW(0.01)
        for rate in 0.01, 0.02, 0.005:
            optimizer.learning_rate = rate
            (loss, _), gradients = nn.value_and_grad(model, lambda x, by: (model(x).square().mean() * by, x))(x, by=2)
            optimizer.update(model, gradients)
        return loss, model.parameters(), optimizer.state, optimizer.step, optimizer.learning_rate

    same(case)


def test_parameters_may_be_in_a_named_tuple(same):
    def case(lib):
        optimizer, values = lib.optim.Adam(0.1), {"line": Line(lib.normal(2), lib.normal())}
        return [optimizer.apply_gradients(values, values) for _ in range(2)]

    same(case)


def test_an_optimizer_of_ones_own(same):
    def case(lib):
        class Counting(lib.optim.Optimizer):
            def init_single(self, parameter, state):
                state["calls"] = 0

            def apply_single(self, gradient, parameter, state):
                state["calls"] += 1
                return parameter - self.state["size"] * gradient

        optimizer, values = Counting({"size": lib.optim.linear_schedule(1, 0, 4)}), parameters(lib)
        return [optimizer.apply_gradients(values, values) for _ in range(3)], optimizer.state

    same(case)


@pytest.mark.parametrize(
    "schedule",
    ["exponential_decay(0.1, 0.9)", "step_decay(0.1, 0.5, 3)", "cosine_decay(0.1, 7)", "cosine_decay(1, 7, 0.2)"]
    + [
        "linear_schedule(0, 0.1, 5)",
        "join_schedules([optim.linear_schedule(0, 1, 3), optim.cosine_decay(1, 4), lambda _: 2.0], [3, 8])",
    ],
)
def test_schedule(same, schedule):
    same(f"[mx.array(optim.{schedule}(step)) for n in range(10) for step in (n, mx.array(n, mx.uint64))]", 1e-6)


@pytest.mark.parametrize("limit", [0, 0.5, 100])
def test_clipping(same, limit):
    same(lambda lib: lib.optim.clip_grad_norm(parameters(lib), limit))
    same(f"optim.clip_grad_norm([mx.array([300, 400], mx.float16), mx.array([1])], {limit})", tolerance=2**-10)
    same(f"optim.clip_grad_norm({{}}, {limit})")


REFUSALS = """
SGD(0.1, nesterov=True); SGD(0.1, 0.9, dampening=0.1, nesterov=True); RMSprop(0.1, -1); RMSprop(0.1, eps=0); Adagrad(0.1, 0)
AdaDelta(0.1, -1); Adam(0.1, [1, 0.5]); Adamax(0.1, eps=-1); Lion(0.1, [0.5, 2]); MultiOptimizer([optim.SGD(1)] * 2)
Optimizer().init({"w": normal(1)}); clip_grad_norm([], -1); linear_schedule(0, 1, 0); cosine_decay(1, 0); step_decay(1, 1, 0)
join_schedules([], []); join_schedules([abs], [1])
"""


@pytest.mark.parametrize("call", table(REFUSALS))
def test_refusal(same, call):
    same(f"optim.{call}", raises=True)
