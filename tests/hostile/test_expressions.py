"""Layers, optimizers, transforms and all else that `test_ops.py` leaves out, as source text with extreme constants."""

import ast
import io
import math
import pickle
import random
import re

import pytest
import wootz.core as mx
import wootz.optimizers as optim
from draws import IS_QUICK, chosen_seeds
from hostile.extremes import DTYPES, FLOATS, INTEGERS, LENGTHS
from hostile.trial import exercise, refusable
from oracle.differential.arguments import ARGUMENTS
from oracle.differential.signatures import public_names
from oracle.layer_calls import FUNCTIONS, LAYERS, VALUES, table
from wootz import nn, utils  # noqa: F401 (the expressions use it)

OTHERS = table("""
nn.QuantizedLinear(64, 3, True, 32, 4)(normal(2, 64)); nn.QuantizedEmbedding(3, 64, 32, 8)(mx.array([2]))
nn.Linear(64, 3).to_quantized(64, 2)(normal(64)); nn.QuantizedEmbedding(3, 64).as_linear(normal(2, 64))
mx.max_pool(normal(2, 6, 7, 3), (3, 2), (2, 1), (1, 0)); mx.avg_pool(normal(2, 6, 7, 3), (3, 2), (2, 1), (1, 0))
mx.grad(lambda x, y: (x * y).sum(), (0, 1))(normal(3), normal(3)); mx.value_and_grad(mx.sum, 0)(normal(2, 3))
mx.vjp(mx.sin, [normal(2, 3)], [normal(2, 3)]); mx.jvp(mx.sin, [normal(2, 3)], [normal(2, 3)])
mx.vmap(mx.add, (1, None), 1)(normal(2, 3), normal(2)); mx.vmap(mx.vmap(mx.sum, 0, 0), 2, 1)(normal(2, 3, 4))
mx.compile(mx.matmul, None, None, False)(normal(2, 3), normal(3)); mx.checkpoint(mx.matmul)(normal(2, 3), normal(3))
mx.custom_function(mx.outer)(normal(2), normal(3)); mx.explain(normal(2, 3) + 1, 2); mx.eval([1, {2: 3}])
mx.async_eval(1, "a"); mx.get_array_buffer_size(mx.array(1), 2); mx.array.__new__(mx.array, [[1, 2.5]], None)
mx.ones(2).__dlpack__(stream=-1, max_version=(1, 0), dl_device=(1, 0), copy=True); mx.array(1).__dlpack_device__()
mx.array(0).__setstate__((b"12345678", (1, 2), mx.int32)); mx.array(1.5).__getstate__(); mx.array(1).__reduce__()
mx.array(1).__array_namespace__("2025.12"); mx.array(1).__hash__(); mx.ones(2).at.__getitem__(1).add(1)
mx.ones(2, stream=mx.Device(mx.cpu, 0)); mx.device_info(mx.Device(mx.gpu, 0)); mx.is_available(mx.Device(mx.gpu, 0))
mx.default_stream(mx.Device(mx.cpu, 0)); mx.new_stream(mx.Device(mx.cpu, 0)); mx.stream(mx.Device(mx.cpu, 0))
mx.new_thread_local_stream(mx.Device(mx.cpu, 0)); mx.new_thread_unsafe_stream(mx.Device(mx.cpu, 0))
mx.synchronize(mx.Device(mx.cpu, 0)); mx.device_count(0 or mx.cpu); mx.set_wired_limit(mx.set_wired_limit(1))
mx.set_cache_limit(mx.set_cache_limit(1)); mx.set_memory_limit(mx.set_memory_limit(1))
within(mx.printoptions(precision=3), lambda: repr(mx.array([0.5, 2j]))); utils.tree_unflatten({"a.%d.b" % 2: 1})
reloaded(mx.save, "npy", mx.zeros((2, 0))); reloaded(mx.savez, "npz", mx.array(1))
reloaded(mx.savez_compressed, "npz", mx.array(1)); reloaded(mx.save_safetensors, "safetensors", {"a": mx.array(1)}, {"b": "c"})
mx.distributed.all_sum(normal(2, 3)); mx.distributed.all_max(normal(2, 3)); mx.distributed.all_min(normal(2, 3))
mx.distributed.all_gather(normal(2, 3)); mx.distributed.sum_scatter(normal(2, 3)); mx.distributed.send(normal(2), 0)
mx.distributed.recv((2, 3), mx.int8, 0); mx.distributed.recv_like(normal(2), 0); mx.distributed.init().split(0, 1)
nn.average_gradients([normal(2, 3)], None, 64)
optim.clip_grad_norm([normal(2, 3)], 0.5); optim.exponential_decay(0.1, 0.5)(mx.array(2))
optim.step_decay(0.1, 0.5, 2)(mx.array(3)); optim.cosine_decay(0.1, 4, 0.0)(mx.array(3))
optim.join_schedules([optim.linear_schedule(0.1, 0.5, 4)] * 1, [])(mx.array(3))
""")
OPTIMIZERS = table("""
SGD(0.1, 0.9, 0.1, 0.0, True); Lion(0.1, [0.9, 0.5], 0.1); Adagrad(0.1, 0.01); RMSprop(0.1, 0.9, 0.01)
AdaDelta(0.1, 0.9, 0.01); Adam(0.1, [0.9, 0.5], 0.01, True); AdamW(0.1, [0.9, 0.5], 0.01, 0.1); Adamax(0.1, [0.9, 0.5])
Adafactor(0.1, (0.01, 0.1), 1.0, -0.8, 0.9, 0.1); Muon(0.1, 0.9, 0.1); MultiOptimizer([optim.SGD(0.1)])
""")
EXPRESSIONS = [
    *("nn.{}({})".format(*entry.rsplit(": ", 1)) for entry in LAYERS + FUNCTIONS),
    *(f"nn.{call}" for call in VALUES),
    *(f"optim.{call}.apply_gradients(dict(w=normal(2, 3)), dict(w=normal(2, 3)))" for call in OPTIMIZERS),
    *OTHERS,
]
# These take no sizes, or change a setting of the process.
LEFT_OUT = """allow_tf32 set_allow_tf32 enable_compile disable_compile default_device set_default_device
    set_default_stream clear_streams clear_cache get_active_memory get_cache_memory get_peak_memory reset_peak_memory
    get_memory_limit get_printoptions set_printoptions __delitem__ metal_kernel"""
# How many of a constructor's first arguments may be counts of layers, which are built one by one on request.
COUNTS_OF_LAYERS = {"Transformer": 4, "TransformerEncoder": 1, "TransformerDecoder": 1}


def within(context, function):
    with context:
        return function()


def reloaded(save, format, *contents):
    file = io.BytesIO()
    save(file, *contents)
    return mx.load(io.BytesIO(file.getvalue()), format)


def spoiled(rng, text):
    """The expression with another value for one constant, or for all that are equal, once or twice."""
    tree = ast.parse(text, mode="eval")
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    kept = [node for call in calls for node in call.args[: COUNTS_OF_LAYERS.get(getattr(call.func, "attr", ""), 0)]]
    kept += [node.right for node in ast.walk(tree) if isinstance(getattr(node, "left", None), ast.List)]
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    constants = [node for node in constants if node.value is not None and node not in kept]
    for node in rng.sample(constants, min(len(constants), rng.choice([1, 1, 2]))):
        if type(old := node.value) is int and rng.random() < 0.6:
            new = rng.choice(LENGTHS)
            for other in constants:
                other.value = new if type(other.value) is int and other.value == old else other.value
        else:
            node.value = rng.choice({float: FLOATS, str: ["", "é", "." * 9999]}.get(type(old), INTEGERS))
    return tree


def try_expression(text, seed):
    rng = random.Random(f"{text}{seed}")
    tree, dtype = spoiled(rng, text), rng.choice(DTYPES + [mx.float32] * 20)
    print(f"seed {seed}, {dtype}: {ast.unparse(tree)}")
    code, arrays = compile(tree, "<spoiled>", "eval"), []

    def drawn(*shape):
        arrays.append(mx.random.normal(shape) if math.prod(shape) < 2**12 else mx.ones(shape))
        arrays[-1] = arrays[-1].astype(dtype)
        return arrays[-1]

    def function(given):
        remaining = iter(given)
        return eval(code, globals() | {"normal": lambda *_: next(remaining)})

    with refusable():
        eval(code, globals() | {"normal": drawn})
        exercise(rng, function, arrays)


@pytest.mark.skipif(IS_QUICK, reason="`test_ops.py` reaches the same kernels")
@pytest.mark.parametrize("text", EXPRESSIONS, ids=lambda text: text[:60])
def test_expression(text):
    for seed in chosen_seeds(12):
        try_expression(text, seed)


def test_every_public_name_is_tried():
    words = set(re.findall(r"\w+", " ".join([*EXPRESSIONS, LEFT_OUT, "load"])))
    names = {name.rpartition(".")[2] for name in public_names(mx) - set(ARGUMENTS)}
    names |= {name for name, value in vars(nn).items() if isinstance(value, type) and "Shard" not in name}
    names |= {name for name, value in vars(optim).items() if callable(value) and name[0] != "_"}
    # From 3.12 on, Python has names for the buffer protocol, which NumPy's conversions try.
    assert names - words <= {"Module", "Optimizer", "__buffer__", "__release_buffer__"}


def test_a_damaged_pickle_of_an_array_is_refused_or_whole():
    state = mx.arange(6).reshape(2, 3).__getstate__()
    for shape in [(), (7,), (2, -3), (2**31 - 1,) * 2, (2**62, 0), (1,) * 33, "ab", range(10**12)]:
        array = pickle.loads(pickle.dumps(mx.array(5)))
        with pytest.raises((ValueError, OverflowError, TypeError)):
            array.__setstate__((state[0], shape, state[2]))
        assert array.item() == 5
