"""What wootz's layers and optimizers do beyond MLX's: few kernels, little memory, and care with half types."""

import copy
import math
import pickle
import re

import numpy as np
import pytest
import wootz.core as mx
import wootz.optimizers as optim
from wootz import nn
from wootz.utils import tree_flatten, tree_unflatten

ELEMENTWISE_OPTIMIZERS = [
    lambda: optim.SGD(0.1, 0.9, 0.01),
    lambda: optim.AdamW(optim.cosine_decay(0.1, 9), bias_correction=True),
    *(lambda kind=kind: kind(0.1) for kind in (optim.Adamax, optim.RMSprop, optim.Adagrad)),
]


def evaluated(*shape, dtype=mx.bfloat16):
    x = mx.random.normal(shape).astype(dtype)
    mx.eval(x)
    return x


def kernels(*arrays):
    """The first line of each kernel's description, and the bytes that it moves."""
    found = re.findall(r"^\d+\. (.*?)$.*?(\d+) bytes", mx.explain(*arrays), re.MULTILINE | re.DOTALL)
    return [(title, int(size)) for title, size in found]


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
@pytest.mark.parametrize("make", ELEMENTWISE_OPTIMIZERS)
def test_an_update_is_one_kernel_in_place(make, dtype):
    optimizer, gradients = make(), {"w": evaluated(37, 41, dtype=dtype)}
    parameters = optimizer.apply_gradients(gradients, gradients)
    mx.eval(parameters, optimizer.state)
    parameters = optimizer.apply_gradients(gradients, parameters)
    for order in (parameters, optimizer.state), (optimizer.state, parameters):
        (update,) = [title for title, _ in kernels(order) if "1517" in title or "37, 41" in title]
        assert "in place" in update


@pytest.mark.parametrize(
    "layer, passes",
    [(nn.BatchNorm(8), 11), (nn.GELU(), 5), (nn.GELU("tanh"), 5), (nn.SiLU(), 5), (nn.ReLU(), 5), (nn.Dropout(), 6)],
    ids=repr,
)
def test_a_layer_and_its_gradient_store_no_wide_copy(layer, passes):
    layer.set_dtype(mx.bfloat16)
    mx.eval(layer)
    x, dy = evaluated(4, 64, 64, 8), evaluated(4, 64, 64, 8)
    moved = sum(size for _, size in kernels(mx.vjp(layer, [x], [dy])))
    assert 2 < moved / x.nbytes < passes + 0.1


def test_batch_norm_of_halves_is_that_of_floats_rounded():
    x, dy = evaluated(500, 3) + 100, evaluated(500, 3)
    norm = nn.BatchNorm(3, affine=False)
    half, wide = (mx.vjp(norm, [x.astype(dtype)], [dy.astype(dtype)]) for dtype in (mx.bfloat16, mx.float32))
    for (got,), (want,) in zip(half, wide):
        assert mx.array_equal(got, want.astype(mx.bfloat16))


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
def test_adam_takes_its_first_step_in_half_types_too(dtype):
    gradients = {"w": mx.array([0, 1e-3, -2], dtype)}
    step = optim.Adam(0.5, bias_correction=True).apply_gradients(gradients, {"w": mx.zeros(3, dtype)})["w"]
    assert step.dtype == dtype and step.tolist() == pytest.approx([0, -0.5, 0.5], abs=2**-8)


@pytest.mark.parametrize("dtype, level", [(mx.bfloat16, 100), (mx.float16, 1000), (mx.float32, 1e7)])
def test_log_softmax_keeps_its_digits_at_any_level(dtype, level):
    got, likeliest = nn.log_softmax(mx.array([level, level - 4], dtype)), -math.log1p(math.exp(-4))
    assert got.dtype == dtype and got.tolist() == pytest.approx([likeliest, likeliest - 4], rel=2**-8)


@pytest.mark.parametrize("dtype, logit", [(mx.bfloat16, 8), (mx.float32, 20)])
def test_a_confident_prediction_has_a_small_loss_and_not_none(dtype, logit):
    loss = nn.losses.binary_cross_entropy(mx.array([logit, -logit], dtype), mx.array([1, 0]), reduction="none")
    assert loss.dtype == dtype and loss.tolist() == pytest.approx([math.log1p(math.exp(-logit))] * 2, rel=2**-8)


@pytest.mark.parametrize(
    "name, dtype, size",
    [("cosine_similarity", mx.float16, 300), ("mse", mx.float16, 300), ("huber", mx.bfloat16, 1e-3)]
    + [("log_cosh", mx.bfloat16, 0.05)],
)
def test_a_loss_of_halves_is_that_of_floats_rounded(name, dtype, size):
    x, y = mx.array([[size, 0, 0, 0]], dtype), mx.array([[size / 16, size / 4, 0, 0]], dtype)
    both = mx.value_and_grad(lambda x, y: getattr(nn.losses, f"{name}_loss")(x, y, reduction="mean"))
    for got, want in zip(both(x, y), both(x.astype(mx.float32), y.astype(mx.float32))):
        assert got.dtype == dtype and got.any() and mx.array_equal(got, want.astype(dtype))


def test_activations_are_the_identity_far_to_the_right():
    assert nn.hardswish(mx.array(20_000, mx.float16)).item() == 20_000
    assert mx.vmap(mx.grad(nn.gelu_approx))(mx.array([-1e20, 1e20])).tolist() == [0, 1]


@pytest.mark.parametrize("kind", [optim.Adam, optim.RMSprop, optim.Adagrad, optim.AdaDelta, optim.Adafactor])
@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_float16_remembers_small_gradients_as_float32_does(kind, shape):
    def trained(dtype):
        optimizer, parameters = kind(2**-10), {"w": mx.zeros(shape, dtype)}
        for gradient in 2**-13, 2**-13, 2**-15, 0, 0:
            parameters = optimizer.apply_gradients({"w": mx.full(shape, gradient, dtype)}, parameters)
        return parameters["w"].item()

    assert trained(mx.float16) == pytest.approx(trained(mx.float32), rel=2**-7, abs=2**-22)


def test_the_state_of_a_dict_with_numerals_as_keys_can_be_resumed():
    model, optimizer = nn.Module(), optim.SGD(1.0, momentum=0.5)
    model.heads, gradients = {"1": mx.array(0.0)}, {"heads": {"1": mx.array(1.0)}}
    for _ in range(2):
        optimizer.update(model, gradients)
        optimizer.state = tree_unflatten(tree_flatten(optimizer.state))
    assert model.heads["1"].item() == -2.5


def test_a_compiled_step_may_take_its_weight_decay_as_an_array():
    optimizer = optim.AdamW(0.5)

    def step(decay):
        optimizer.weight_decay = decay
        return optimizer.apply_gradients({"w": mx.zeros(1)}, {"w": mx.ones(1)})["w"]

    step = mx.compile(step, optimizer.state, optimizer.state)
    assert [step(mx.array(decay)).item() for decay in (1.0, 0.5, 0.25)] == [0.5, 0.75, 0.875]


def test_a_parameter_may_be_called_file(tmp_path):
    model = nn.Module()
    model.file = mx.array(3)
    model.save_weights(tmp_path / "weights.npz")
    assert mx.load(tmp_path / "weights.npz")["file"].item() == 3


def test_running_statistics_stay_frozen():
    model = nn.Sequential(nn.BatchNorm(2)).freeze().unfreeze()
    assert [path for path, _ in tree_flatten(model.trainable_parameters())] == ["layers.0.weight", "layers.0.bias"]


def test_parameters_unfrozen_later_get_their_state():
    model, optimizer = nn.Linear(2, 2).freeze(keys="bias"), optim.Adam(0.1)
    for _ in range(2):
        optimizer.update(model, model.trainable_parameters())
        model.unfreeze()
    assert optimizer.state["bias"].keys() == {"m", "v"}


def test_a_frozen_array_in_a_list_leaves_the_rest_trainable():
    model = nn.Module()
    model.arrays = [mx.ones(1), mx.ones(1)]
    _, gradients = nn.value_and_grad(model.freeze(keys="arrays.0"), lambda: sum(model.arrays).sum())()
    optim.SGD(1.0).update(model, gradients)
    assert [array.item() for array in model.arrays] == [1, 0]


def test_weights_that_do_not_fit_change_nothing():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    with pytest.raises(ValueError, match=r"bias must be an array of shape \(2,\), not \(3,\)"):
        layer.load_weights([("weight", mx.zeros((2, 2))), ("bias", mx.zeros(3))])
    assert layer.weight is weight


def test_weights_of_another_library_are_refused_though_any_may_be_missing():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="bias must be an array, not a ndarray"):
        layer.load_weights([("bias", np.ones(2))], strict=False)
    assert layer.load_weights([("bias", mx.ones(2)), ("note", "text")], strict=False).bias.tolist() == [1, 1]


def test_a_dict_with_numerals_as_keys_survives_a_file(tmp_path):
    saved, loaded = nn.Module(), nn.Module()
    saved.heads, loaded.heads = ({"2": nn.Linear(1, 1)} for _ in range(2))
    saved.save_weights(tmp_path / "heads.npz")
    assert loaded.load_weights(tmp_path / "heads.npz").heads["2"].bias == saved.heads["2"].bias


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_can_be_copied(clone):
    model, x = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm(2), nn.MaxPool2d(2)).eval(), evaluated(1, 2, 2, 1)
    twin = clone(model)
    assert repr(twin) == repr(model) and not twin.training and mx.array_equal(twin(x), model(x))


@pytest.mark.parametrize(
    "make", [*ELEMENTWISE_OPTIMIZERS, optim.Adafactor, lambda: optim.MultiOptimizer([optim.Muon(0.1)])]
)
def test_a_compiled_step_equals_a_plain_one(make):
    def trained(transform):
        mx.random.seed(0)
        layers = nn.Conv2d(2, 4, 3), nn.BatchNorm(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Dropout(0.2), nn.GELU()
        model, optimizer = nn.Sequential(*layers), make()
        state = [model.state, optimizer.state, mx.random.state]

        def step(x):
            loss, gradients = nn.value_and_grad(model, lambda: model(x).square().mean())()
            optimizer.update(model, gradients)
            return loss

        step = transform(step, state, state)
        losses = [step(mx.random.normal((3, 7, 7, 2))).item() for _ in range(4)]
        return losses, [array.tolist() for _, array in tree_flatten([model.parameters(), optimizer.state])]

    assert trained(mx.compile) == trained(lambda step, *_: step)


def test_checkpointing_drops_out_the_same_elements_again():
    def gradients(checkpoint):
        mx.random.seed(0)
        model, x = nn.TransformerEncoder(2, 8, 2, dropout=0.3, checkpoint=checkpoint), mx.random.normal((2, 4, 8))
        return tree_flatten(nn.value_and_grad(model, lambda: (model(x, None) * x).sum())()[1])

    for (path, got), (_, want) in zip(gradients(True), gradients(False), strict=True):
        assert mx.allclose(got, want, atol=1e-5), path


def test_checkpointing_moves_running_statistics_once():
    norm, x = nn.BatchNorm(1), mx.array([[1.0], [3.0]])
    nn.value_and_grad(norm, lambda: nn.utils.checkpoint(norm)(x).sum())()
    assert norm.running_mean.item() == pytest.approx(0.2)
