"""Every layer, activation, loss and initialiser gives MLX's values and gradients."""

import re

import mlx.nn
import numpy as np
import pytest
import wootz.nn
from oracle.layer_calls import FUNCTIONS, LAYERS, VALUES, table


def value_and_gradients(lib, function, arguments, model=None):
    """The result, and the gradient of a random projection of it by the float arguments and the model."""
    mx, model = lib.mx, model if model is not None else lib.nn.Module()
    floats = {at: x for at, x in enumerate(arguments) if isinstance(x, mx.array) and x.dtype == mx.float32}

    def projection(parameters, given):
        model.update(parameters)
        replaced = dict(zip(floats, given))
        result = function(*(replaced.get(at, x) for at, x in enumerate(arguments)))
        return sum((y * lib.normal(*y.shape)).sum() for _, y in lib.tree_flatten(result)), result

    (_, result), gradients = mx.value_and_grad(projection, (0, 1))(model.trainable_parameters(), [*floats.values()])
    return result, gradients


@pytest.mark.parametrize("entry", LAYERS)
def test_layer(same, entry):
    constructor, arguments = entry.rsplit(": ", 1)

    def case(lib):
        layer = eval(f"nn.{constructor}", vars(lib))
        results = [re.sub("<.*?>", "", repr(layer)), layer.parameters()]
        layer.apply(lambda p: p + 0.3 * lib.normal(*p.shape).abs())  # away from ones and zeros
        for training in True, True, False:
            results.append(value_and_gradients(lib, layer.train(training), eval(f"{arguments},", vars(lib)), layer))
        return results, layer.parameters()

    same(case)


IN_TEST_QUANTIZED = ["QuantizedEmbedding", "QuantizedLinear"]


def test_every_layer_has_a_case():
    layers = {name for name, value in vars(wootz.nn).items() if isinstance(value, type) and "Shard" not in name}
    assert layers - {entry.partition("(")[0] for entry in LAYERS} == {"Module", *IN_TEST_QUANTIZED}


@pytest.mark.parametrize("extension", ["npz", "safetensors"])
def test_weights_pass_between_the_libraries(same, extension, tmp_path):
    def network(nn):
        return nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm(3), nn.ReLU(), nn.GRU(3, 4), nn.Linear(4, 2)).eval()

    path = str(tmp_path / f"weights.{extension}")
    for writer in wootz.nn, mlx.nn:
        network(writer).save_weights(path)
        same(lambda lib: network(lib.nn).load_weights(path)(lib.normal(2, 6, 2)))


@pytest.mark.parametrize(
    "constructor", ["BatchNorm(4)", "GroupNorm(2, 4)", "LayerNorm(4)", "Linear(4, 3)", "Dropout()", "GELU()", "SiLU()"]
)
@pytest.mark.parametrize("dtypes", ["bfloat16 bfloat16", "float16 float16", "float32 bfloat16", "float16 float32"])
def test_half_types(same, constructor, dtypes):
    def case(lib):
        layer, (own, given) = eval(f"nn.{constructor}", vars(lib)), (getattr(lib.mx, name) for name in dtypes.split())
        layer.set_dtype(own)
        x = lib.normal(3, 5, 4).astype(given)
        return layer(x), layer.eval()(x), layer.parameters()

    same(case, tolerance=4 * 2**-7)  # MLX rounds after every op


def test_settings_may_come_from_numpy(same):
    def case(lib):
        one, two = np.arange(1, 3)
        line, image = lib.nn.Conv1d(two, two, two, one), lib.nn.Conv2d(2, 4, np.array([3, 2]), two, one, groups=two)
        return line(lib.normal(1, 4, 2)), image(lib.normal(1, 4, 4, 2))

    same(case)


@pytest.mark.parametrize("entry", FUNCTIONS)
def test_function(same, entry):
    same(lambda lib: value_and_gradients(lib, *eval("nn.{}, ({})".format(*entry.split(": ")), vars(lib))))


@pytest.mark.parametrize("call", VALUES)
def test_value(same, call):
    same(f"nn.{call}")


REFUSALS = table("""
Conv2d(3, 4, 1, groups=2); MaxPool2d((1, 2, 3)); MaxPool2d(2)(normal(4, 4, 1)); Dropout(1); Dropout2d(-1); GELU("x")
Dropout2d().eval()(normal(2, 2)); Dropout3d()(normal(2, 2, 2)); RNN(2, 3, nonlinearity=1); Linear(2, 2)(normal(3))
GroupNorm(3, 4); GroupNorm(0, 4); LayerNorm(3, eps=0); RMSNorm(3, eps=0); BatchNorm(3, eps=-1); InstanceNorm(2)(normal(2, 2))
BatchNorm(2)(normal(1, 2)); BatchNorm(2)(normal(2)); BatchNorm(2)(normal(2, 1, 1, 1, 2)); BatchNorm(2)(normal(4, 3))
Upsample(2, "x"); Upsample(2, antialias=True); Upsample(2, "linear", True, True); Upsample(2)(normal(1, 2)); Upsample((2, 2))(normal(1, 2, 1))
losses.cross_entropy(normal(2, 3), mx.arange(3)); losses.cross_entropy(normal(2, 3), normal(2, 1))
losses.cross_entropy(normal(2, 3), mx.arange(2), normal(3)); losses.cross_entropy(normal(2, 3), mx.arange(2), label_smoothing=1)
losses.l1_loss(normal(2), normal(2), "x"); losses.l1_loss(normal(2), normal(1)); losses.mse_loss(normal(2, 1), normal(2))
losses.smooth_l1_loss(normal(2), normal(1)); losses.binary_cross_entropy(normal(2), normal(1))
losses.gaussian_nll_loss(normal(2), normal(2), normal(1)); losses.margin_ranking_loss(normal(2), normal(2), normal(1))
MultiHeadAttention(4, 3); SinusoidalPositionalEncoding(5); RoPE(4, freqs=normal(3)); RoPE(4, partial_rotary_factor=2)
init.identity()(normal(2, 3)); init.glorot_normal()(normal(3)); init.he_normal()(normal(3, 3), "x")
init.sparse(0.5)(normal(3)); init.orthogonal()(normal(3))
""")


@pytest.mark.parametrize("call", REFUSALS)
def test_refusal(same, call):
    same(f"nn.{call}", raises=True)
