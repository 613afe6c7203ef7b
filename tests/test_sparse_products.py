"""Masked, gathered and segmented products, against dense NumPy. Small integers make every sum exact."""

import numpy as np
import pytest
import wootz.core as mx

FLOATS = [mx.float16, mx.bfloat16, mx.float32, mx.float64]


def integers(rng, *shape):
    return rng.integers(-2, 3, shape).astype(np.float64)


def put(x, dtype, rng):
    """As an array that may be stored by columns."""
    if x.ndim > 1 and rng.random() < 0.5:
        return mx.array(x.swapaxes(-1, -2), dtype).swapaxes(-1, -2)
    return mx.array(x, dtype)


def check(got, want, dtype):
    assert got.dtype == dtype
    rounded = mx.array(want, mx.float64).astype(dtype)
    np.testing.assert_array_equal(*(np.asarray(x.astype(mx.float64)) for x in (got, rounded)), strict=True)


def spread(mask, block, shape):
    return mask.repeat(block, -2).repeat(block, -1)[..., : shape[-2], : shape[-1]]


def kernels(*arrays):
    return [line.split(" on ")[0].split(". ")[1] for line in str(mx.explain(*arrays)).splitlines() if line[0] != " "]


@pytest.mark.parametrize("seed", range(40))
def test_masked_products(seed):
    rng = np.random.default_rng(seed)
    dtype, block = FLOATS[seed % 4], int(rng.choice([32, 64]))
    m, k, n = (int(size) for size in rng.choice([1, 3, 64, 70, 150], 3))
    batch = [(), (2,), (2, 3)][seed % 3]
    a, b = integers(rng, *batch, m, k), integers(rng, *batch[rng.integers(3) :], k, n)
    masks, dense = {}, {}
    for name, shape in ("mask_lhs", (m, k)), ("mask_rhs", (k, n)), ("mask_out", (m, n)):
        mask = rng.choice([0, 1, -1, 2], (*batch[rng.integers(3) :], *(-(-size // block) for size in shape)))
        kind = rng.choice(["none", "bool", "float"]) if masks or name != "mask_out" else "bool"
        mask = {"none": np.ones_like(mask), "bool": mask != 0, "float": mask.astype(np.float32)}[kind]
        masks |= {} if kind == "none" else {name: mx.array(mask)}
        dense[name] = spread(mask, block, shape)
    want = (a * dense["mask_lhs"]) @ (b * dense["mask_rhs"]) * dense["mask_out"]
    a = np.where(dense["mask_lhs"], a, np.nan)
    check(mx.block_masked_mm(put(a, dtype, rng), put(b, dtype, rng), block, **masks), want, dtype)


def test_a_nan_spreads_only_through_blocks_that_are_on():
    b = mx.ones((64, 40)).at[40, 0].add(mx.nan)
    y = mx.block_masked_mm(mx.ones((64, 64)), b, 32, mask_lhs=mx.array([[1.0, 0.0], [1.0, 1.0]]))
    assert y[:32].tolist() == [[32] * 40] * 32
    assert mx.isnan(y[32:, 0]).all() and (y[32:, 1:] == 64).all()


def test_gradients_skip_the_same_blocks():
    mask = mx.array([[True, False], [False, True]])
    off = mx.array(~spread(np.array(mask), 32, (64, 64)))
    x, w = mx.ones((5, 3, 64)), mx.where(off, mx.nan, 1)
    mx.eval(x, w)
    gradients = mx.grad(lambda x, w: mx.block_masked_mm(x, w, 32, mask_rhs=mask).sum(), (0, 1))(x, w)
    assert [kind for kind in kernels(gradients) if kind != "map"] == ["masked matmul"] * 2
    assert (gradients[0] == 32).all() and (gradients[1] == mx.where(off, 0, 15)).all()


@pytest.mark.parametrize("seed", range(36))
def test_gathered_products(seed):
    rng = np.random.default_rng(seed)
    dtype, given = FLOATS[seed % 4], ["lhs", "rhs", "lhs rhs"][seed % 3]
    m, k, n = (int(rng.choice(sizes)) for sizes in ([1, 1, 3, 70], [5, 64], [1, 24, 70]))
    tokens = int(rng.choice([1, 5, 150]))
    operands, picked, indices = [], [], {}
    for side, matrix in ("lhs", (m, k)), ("rhs", (k, n)):
        x = integers(rng, *((2, 3) if side in given else (tokens, 1)), *matrix)
        operands.append(put(x, dtype, rng))
        if side in given:
            places = rng.integers(6, size=(tokens, 2))
            indices[f"{side}_indices"] = mx.array(np.sort(places, None).reshape(-1, 2) if seed % 5 == 0 else places)
            x = x.reshape(6, *matrix)[np.array(indices[f"{side}_indices"])]
        picked.append(x)
    for claim in False, True:  # which is mostly untrue
        check(mx.gather_mm(*operands, **indices, sorted_indices=claim), picked[0] @ picked[1], dtype)


def test_the_launches_and_copies_of_a_mixture_do_not_grow_with_its_experts():
    def plan(experts):
        x, w, chosen = mx.ones((600, 1, 1, 64)), mx.ones((experts, 32, 64)), mx.random.randint(0, experts, (600, 2))
        mx.eval(x, w, chosen)
        step = mx.value_and_grad(
            lambda x, w: mx.gather_mm(x, w.swapaxes(1, 2), rhs_indices=chosen).square().sum(), (0, 1)
        )
        results = step(x, w)
        copies = [line for line in str(mx.explain(results)).splitlines() if "gather on" in line or "map on" in line]
        assert not any("64, 32" in line or "32, 64" in line for line in copies), copies
        return kernels(results)

    assert plan(4) == plan(256) and "segmented matmul" in plan(4)


@pytest.mark.parametrize("bad", [-1, 4])
@pytest.mark.parametrize("tokens, claim", [(2, False), (40, False), (40, True)])
def test_a_matrix_that_does_not_exist_is_an_index_error(bad, tokens, claim):
    chosen = mx.array([0] * (tokens - 1) + [bad])
    y = mx.gather_mm(mx.ones((tokens, 1, 8)), mx.ones((4, 8, 8)), rhs_indices=chosen, sorted_indices=claim)
    with pytest.raises(IndexError, match=f"index {bad} is out of range for axis 0 of size 4"):
        mx.eval(y)


@pytest.mark.parametrize("dtype", FLOATS)
def test_segmented_products(dtype):
    rng = np.random.default_rng(1)
    a, b, segments = integers(rng, 70, 200), integers(rng, 200, 33), rng.integers(201, size=(3, 4, 2))
    segments[0] = [[0, 200], [5, 5], [199, 200], [200, 0]]
    want = np.array([[a[:, start:end] @ b[start:end] for start, end in row] for row in segments])
    check(mx.segmented_mm(put(a, dtype, rng), put(b, dtype, rng), mx.array(segments)), want, dtype)
    for bad in -1, 201:
        with pytest.raises(IndexError, match=f"index {bad} .* size 200"):
            mx.eval(mx.segmented_mm(mx.array(a, dtype), mx.array(b, dtype), mx.array([[0, 3], [1, bad]])))


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda a: mx.block_masked_mm(a, a, 16, mask_out=a[:1, :1]), "32 or 64, not 16"),
        (lambda a: mx.block_masked_mm(a, a, 32, mask_lhs=a[:3, :2]), r"\(3, 2\) cannot be broadcast to shape \(2, 2\)"),
        (lambda a: mx.block_masked_mm(a, a, 32, mask_rhs=mx.ones((3, 2, 2))), "cannot be broadcast"),
        (lambda a: mx.gather_mm(a, a, rhs_indices=mx.array([0.0])), "integer indices"),
        (lambda a: mx.gather_mm(a, a[:5], rhs_indices=mx.array([0])), "64 columns, the second 5 rows"),
        (lambda a: mx.segmented_mm(a, a, mx.array([0, 1, 2])), "pairs"),
        (lambda a: mx.segmented_mm(a > 0, a > 0, mx.array([0, 1])), "floating-point"),
    ],
)
def test_impossible_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(mx.ones((64, 64)))
