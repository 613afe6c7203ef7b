"""Packed weights have MLX's bits, and products and layers with them have its values."""

import numpy as np
import pytest
import wootz.core
from oracle.layer_calls import table

FORMATS = [(size, bits, "affine") for size in (32, 64, 128) for bits in (1, 2, 3, 4, 5, 6, 8)]
FORMATS += [(32, 4, "mxfp4"), (32, 8, "mxfp8"), (16, 4, "nvfp4")]
SOME_FORMATS = [(64, 4, "affine"), (32, 3, "affine"), (128, 8, "affine"), *FORMATS[-3:]]


def drawn(mx, *shape, dtype="float32", seed=0):
    return mx.array(np.random.default_rng([seed, *shape]).normal(size=shape)).astype(getattr(mx, dtype))


def awkward(mx, dtype):
    """Rows of many magnitudes, of one sign, with ties, and constant."""
    rng = np.random.default_rng(0)
    w = rng.normal(size=(40, 256))
    w[:16] *= 2.0 ** np.arange(-20, 12, 2)[:, None]
    w[16:20] += [[5], [-5], [100], [-100]]
    w[20:28] = rng.integers(-24, 25, (8, 256)) / 4
    w[28:32] = [[0], [-0.0], [1], [-3]]
    w[32, ::2] = -0.0
    return mx.array(w.reshape(2, 20, 256)).astype(getattr(mx, dtype))


def bits_of(mx, arrays):
    return [a.view({1: mx.uint8, 2: mx.uint16, 4: mx.uint32}[a.itemsize]) for a in arrays]


def packed(mx, shape, form, dtype="float32"):
    """The codes, scales, and biases or None."""
    return [*mx.quantize(drawn(mx, *shape, dtype=dtype, seed=1), *form), None][:3]


def keywords(form):
    return dict(zip(("group_size", "bits", "mode"), form))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_bits(same, form, dtype):
    def case(lib):
        mx = lib.mx
        parts = mx.quantize(awkward(mx, dtype), *form)
        restored = [mx.dequantize(*parts, **keywords(form), dtype=to) for to in (None, mx.float32)]
        return bits_of(mx, parts), restored

    same(case, tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_global_scale(same, dtype):
    def case(lib):
        mx, w = lib.mx, awkward(lib.mx, dtype)[1]
        settings = dict(mode="nvfp4", global_scale=mx.abs(w).max().astype(mx.float32))
        parts = mx.quantize(w, **settings)
        return parts, [mx.dequantize(*parts, **settings, dtype=to) for to in (None, mx.float32)]

    same(case, tolerance=0)


def test_each_expert_has_its_own_global_scale():
    mx = wootz.core  # MLX has this on GPUs only
    w, x, picks = (
        drawn(mx, 3, 5, 32) * mx.array([1, 10, 0.1])[:, None, None],
        drawn(mx, 4, 2, 32),
        mx.array([2, 0, 1, 2]),
    )
    tops = mx.abs(w).max((1, 2))
    experts = [mx.quantize(each, mode="nvfp4", global_scale=top) for each, top in zip(w, tops)]
    dense = [mx.dequantize(*each, mode="nvfp4", global_scale=top, dtype=mx.float32) for each, top in zip(experts, tops)]
    got = mx.gather_qmm(x, *map(mx.stack, zip(*experts)), rhs_indices=picks, mode="nvfp4", global_scale=tops)
    np.testing.assert_allclose(got, x @ mx.stack(dense)[picks].swapaxes(1, 2), rtol=0, atol=1e-4)


def test_fp8(same):
    def case(lib):
        mx = lib.mx
        halves = mx.arange(1 << 16).astype(mx.uint16).view(mx.float16)
        halves = mx.where(mx.isnan(halves), mx.nan, halves)
        beside_ties = [halves.astype(mx.float32) * (1 + step) for step in (2**-23, -(2**-23))]
        return [mx.to_fp8(x) for x in (halves, *beside_ties)], mx.from_fp8(mx.arange(256).astype(mx.uint8))

    same(case, tolerance=0)


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_product(same, form, transpose):
    def case(lib):
        mx, k = lib.mx, 256 if transpose else 24
        shapes = [((k,), ()), ((3, 5, k), ()), ((2, 3, 4, k), (2, 1)), ((1, 4, k), (3,)), ((0, k), ())]
        return [
            mx.quantized_matmul(drawn(mx, *x), *packed(mx, (*batch, 24, 256), form), transpose, *form)
            for x, batch in shapes
        ]

    same(case)


@pytest.mark.parametrize(("of_x", "of_w"), [("bfloat16",) * 2, ("float16",) * 2, ("float16", "bfloat16")])
@pytest.mark.parametrize("form", SOME_FORMATS, ids=str)
def test_half_products(same, form, of_x, of_w):
    def case(lib):
        mx = lib.mx
        return mx.quantized_matmul(drawn(mx, 3, 128, dtype=of_x), *packed(mx, (9, 128), form, of_w), True, *form)

    same(case, tolerance=2**-5)  # MLX rounds its running sums


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("form", SOME_FORMATS, ids=str)
def test_gathered_product(same, form, transpose):
    def case(lib):
        mx, k = lib.mx, 128 if transpose else 8
        w, picks = packed(mx, (2, 3, 8, 128), form), mx.arange(40) * 7 % 11 % 6

        def product(shape, lhs, rhs, **more):
            return mx.gather_qmm(drawn(mx, *shape, k), *w, lhs, rhs, transpose, *form, **more)

        return [
            product((20, 1, 1), None, picks.reshape(20, 2)),
            product((40, 1), None, mx.sort(picks), sorted_indices=True),
            product((4, 3), mx.array([[3], [0]]), picks[:3]),
            product((4, 3), mx.array([1, 3, 0]), None),
            product((2, 3, 2), None, None),
        ]

    same(case)


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("is_gathered", [False, True])
@pytest.mark.parametrize("form", SOME_FORMATS, ids=str)
def test_gradients_are_those_of_the_unpacked_product(same, form, is_gathered, transpose):
    def case(lib):
        mx = lib.mx
        codes, *numbers = packed(mx, (3, 8, 128) if is_gathered else (8, 128), form)
        x, picks = drawn(mx, 10, 1, 2, 128 if transpose else 8), mx.arange(20).reshape(10, 2) * 5 % 7 % 3

        def loss(x, scales, biases):
            if mx is not wootz.core:
                w = mx.dequantize(codes, scales, biases, *form, dtype=mx.float32)
                w = w[picks] if is_gathered else w
                return mx.sin(x @ (w.swapaxes(-1, -2) if transpose else w) / 8).sum()
            if is_gathered:
                return mx.sin(mx.gather_qmm(x, codes, scales, biases, None, picks, transpose, *form) / 8).sum()
            return mx.sin(mx.quantized_matmul(x, codes, scales, biases, transpose, *form) / 8).sum()

        return mx.grad(loss, (0, 1, 2) if form[2] == "affine" else 0)(x, *numbers)

    same(case)


@pytest.mark.parametrize("transpose", [True, False])
def test_weights_of_any_layout(same, transpose):
    def case(lib):
        mx = lib.mx
        codes, scales, biases = packed(mx, (2, 8, 128), (32, 4, "affine"))
        by_columns = [mx.contiguous(part.T).T for part in (codes, scales, biases)]
        spaced = mx.concatenate([biases, biases], 2)[..., :4]
        return [
            mx.quantized_matmul(drawn(mx, 2, 3, 128 if transpose else 8), *parts, transpose, 32)
            for parts in (by_columns, (codes, scales, spaced), [part[::-1, ::-1] for part in (codes, scales, biases)])
        ]

    same(case)


LAYERS = [
    "QuantizedLinear(64, 8)",
    "QuantizedLinear(64, 8, False, 32, 6)",
    "QuantizedLinear(64, 8, mode='nvfp4')",
    "Linear(64, 8).to_quantized(bits=8)",
    "Linear(64, 8, False).to_quantized(mode='mxfp8')",
    "QuantizedAllToShardedLinear(64, 8)",
    "QuantizedShardedToAllLinear(64, 8, False, 32, 4, 'mxfp4')",
    "layers.distributed.shard_linear(nn.Linear(64, 8).to_quantized(), 'sharded-to-all')",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_linear_layer(same, layer):
    def case(lib):
        made = eval(f"nn.{layer}", vars(lib))
        return repr(made), made.parameters(), made.trainable_parameters(), made(lib.normal(2, 3, 64))

    same(case)


@pytest.mark.parametrize("mode", ["affine", "mxfp4"])
def test_embedding(same, mode):
    def case(lib):
        # A draw from the normal distribution may differ in its last bit, and thus in a code.
        dense = lib.nn.Embedding(7, 64).update({"weight": drawn(lib.mx, 7, 64)})
        table = dense.to_quantized(mode=mode)
        results = table(lib.mx.array([[6, 0], [-1, 2]])), table.as_linear(lib.normal(3, 64))
        return repr(table), table.parameters(), table.trainable_parameters(), results

    same(case)


@pytest.mark.parametrize("predicate", [None, lambda path, _: {"layers.0": {"bits": 2}, "layers.2": True}.get(path)])
def test_quantizing_a_model(same, predicate):
    def case(lib):
        nn = lib.nn
        model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 32), nn.Sequential(nn.Linear(32, 2)))
        nn.quantize(model, 32, 5, class_predicate=predicate)
        return repr(model), model.parameters(), model(lib.normal(3, 64))

    same(case)


REFUSALS = """
mx.quantize(w, mode="x"); mx.quantize(w, bits=7); mx.quantize(w, bits=-1); mx.quantize(w, 16); mx.quantize(w, 128)
mx.quantize(w, 64, mode="mxfp4"); mx.quantize(w, bits=4, mode="mxfp8"); mx.quantize(w[0]); mx.quantize(w > 0)
mx.quantize(w, global_scale=w.max()); mx.quantize(w, mode="nvfp4", global_scale=w[0]); mx.dequantize(*q[:2])
mx.quantize(w, mode="nvfp4", global_scale=w.max().astype(mx.float16)); mx.dequantize(*q, dtype=mx.int32)
mx.dequantize(*q, bits=8); mx.dequantize(*q[:2], q[2][:1]); mx.dequantize(q[0].astype(mx.int32), *q[1:])
mx.dequantize(*[part[0] for part in q]); mx.dequantize(*q[:2], mode="mxfp4"); mx.to_fp8(q[0]); mx.from_fp8(q[0])
mx.quantized_matmul(w[:, :32], *q); mx.quantized_matmul(w, *q, False); mx.quantized_matmul(w, *q[:2])
mx.quantized_matmul(w * 1j, *q); mx.quantized_matmul(w > 0, *mx.quantize(w, mode="mxfp4"), mode="mxfp4")
mx.gather_qmm(w, *q, rhs_indices=w[0]); nn.QuantizedLinear(60, 4); nn.Embedding(2, 64).to_quantized(quantize_input=True)
nn.quantize(nn.Sequential(nn.ReLU()), class_predicate=lambda *_: True)
nn.quantize(nn.Sequential(nn.Linear(64, 2)), class_predicate=lambda *_: 1)
"""


@pytest.mark.parametrize("call", table(REFUSALS))
def test_refusal(same, call):
    same(call, raises=True, w=lambda lib: lib.normal(4, 64), q=lambda lib: lib.mx.quantize(lib.normal(4, 64)))
