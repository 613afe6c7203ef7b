"""What each member of a test's job runs: `members.py DEVICE PART...`. A member can work out every other's data."""

import copy
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import numpy as np
import wootz.core as mx
import wootz.optimizers as optim
from wootz import nn
from wootz.nn.layers.distributed import shard_inplace, shard_linear
from wootz.utils import tree_flatten, tree_map

dist = mx.distributed
world = dist.init()
rank, size = world.rank(), world.size()
ranks = range(size)
after, before = (rank + 1) % size, (rank - 1) % size

INTEGERS = [mx.uint8, mx.uint16, mx.uint32, mx.uint64, mx.int8, mx.int16, mx.int32, mx.int64]
FLOATS = [mx.float16, mx.bfloat16, mx.float32, mx.float64]
DTYPES = [mx.bool_, *INTEGERS, *FLOATS, mx.complex64]


def numpy(x):
    return np.array(x.astype(mx.float32) if x.dtype == mx.bfloat16 else x)


def same(got, want):
    np.testing.assert_array_equal(numpy(got), numpy(want), strict=True)
    assert got.dtype == want.dtype


def close(got, want):
    for (path, x), (_, y) in zip(tree_flatten(got), tree_flatten(want), strict=True):
        np.testing.assert_allclose(numpy(x), numpy(y), rtol=2e-5, atol=2e-6, err_msg=path, strict=True)


@contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def drawn(member, dtype=mx.float32, shape=(6, 5)):
    """Integers of the full range, or floats whose sums are exact in float32. The array is strided."""
    rng, shape = np.random.default_rng(member), shape[::-1]
    if dtype in INTEGERS:
        return mx.array(rng.integers(0, 2**64, shape, np.uint64)).astype(dtype).T
    real, imaginary = rng.integers(-200, 200, (2, *shape)) / 8
    return mx.array(
        real > 0 if dtype == mx.bool_ else real + 1j * imaginary if dtype == mx.complex64 else real, dtype
    ).T


def total(arrays):
    wide = mx.float32 if arrays[0].dtype in (mx.float16, mx.bfloat16) else arrays[0].dtype
    return reduce(mx.add, (array.astype(wide) for array in arrays)).astype(arrays[0].dtype)


def own(whole, axis=0):
    return mx.split(whole, size, axis)[rank]


#: Each collective, and what it must make of the list of every member's input.
COLLECTIVES = {
    dist.all_sum: total,
    dist.all_max: lambda arrays: reduce(mx.maximum, arrays),
    dist.all_min: lambda arrays: reduce(mx.minimum, arrays),
    dist.all_gather: mx.concatenate,
    dist.sum_scatter: lambda arrays: own(total(arrays)),
}


def every_dtype():
    for dtype in DTYPES:
        with mx.stream(mx.cpu):
            inputs = [drawn(member, dtype) for member in ranks]
            wanted = [reference(inputs) for reference in COLLECTIVES.values()]
        for op, want in zip(COLLECTIVES, wanted):
            same(op(inputs[rank]), want)


def special_values():
    for dtype in FLOATS:
        # Each member has one NaN of each sign.
        rows = np.tile([[np.inf], [-np.inf], [-1.5], [0.0]], (size, 2 * size + 1))
        inputs = [rows.copy() for _ in ranks]
        for member in ranks:
            inputs[member][:, 2 * member : 2 * member + 2] = np.nan, -np.nan
        for op in dist.all_max, dist.all_min:
            same(op(mx.array(inputs[rank], dtype)), mx.array(np.max(inputs, 0), dtype))
    zero = mx.array(-0.0 if rank == 0 else 0.0)
    assert np.signbit(dist.all_min(zero).item()) and np.signbit(dist.all_max(zero).item()) == (size == 1)
    same(dist.all_sum(mx.array(256 if rank == 0 else 1, mx.bfloat16)), mx.array(255 + size, mx.bfloat16))
    same(dist.all_gather(rank).reshape(-1), mx.arange(size))
    same(dist.all_gather(mx.zeros((2, 0))), mx.zeros((2 * size, 0)))
    for length in 3, 100_000:  # MPI picks its algorithm by the length
        sums = dist.all_gather(dist.all_sum(mx.random.normal((1, length), key=mx.random.key(rank))))
        assert (sums == sums[0]).all().item()


def derivatives():
    """Against one process that has all inputs. A loss that the members share counts once, and others add up."""
    inputs = [mx.random.normal((6, 2), key=mx.random.key(member)) for member in ranks]
    tangents = [mx.cos(x) for x in inputs]
    for op, reference in COLLECTIVES.items():
        shared = op is not dist.sum_scatter

        def loss(x, op=op, shared=shared):
            value = mx.sin(op(x * x)).sum()
            return value if shared else dist.all_sum(value)

        def whole(*xs, reference=reference if shared else total):
            return mx.sin(reference([x * x for x in xs])).sum()

        def bent(*xs, whole=whole):
            return sum((slope * t).sum() for slope, t in zip(mx.grad(lambda xs: whole(*xs))(list(xs)), tangents))

        x, t = inputs[rank], tangents[rank]
        close(mx.grad(loss)(x), mx.grad(whole, rank)(*inputs))
        close(mx.jvp(loss, [x], [t])[1], mx.jvp(whole, inputs, tangents)[1])
        close(mx.grad(lambda x, t=t, loss=loss: (mx.grad(loss)(x) * t).sum())(x), mx.grad(bent, rank)(*inputs))
        same(mx.vmap(op)(mx.stack([drawn(rank), -drawn(rank)])), mx.stack([op(drawn(rank)), op(-drawn(rank))]))
    close(mx.grad(dist.all_max)(mx.array(1.0)), mx.array(1 / size))


def order():
    """Members name their results, and join them, in different orders."""
    turned = 1 if rank % 2 else -1
    sums = [dist.all_sum(mx.array([10.0**power])) for power in range(4)]
    mx.eval(sums[::turned])
    same(mx.concatenate(sums), size * mx.array([1.0, 10, 100, 1000]))

    def loss(xs):
        return sum([nn.sum_gradients(world)(x) * weight for x, weight in zip(xs, (1, 10))][::turned])

    close(mx.stack(mx.grad(loss)([mx.array(0.0), mx.array(0.0)])), size * mx.array([1.0, 10]))
    both = mx.compile(lambda x: [dist.all_sum(x), dist.all_sum(10 * x)][::turned])
    for _ in range(2):
        assert mx.stack(both(mx.array(1))[::turned]).tolist() == [size, 10 * size]
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(dist.all_sum(1).item).result() == size


def compiled():
    step = mx.compile(lambda x: dist.all_sum(2 * x) + dist.all_max(x) + dist.all_sum(mx.array(1.0)))
    for value in 1.0, 2.0, 3.0, 4.0:
        assert step(mx.array(value + rank)).item() == size * (2 * value + size - 1) + value + size - 1 + size


def subgroups():
    alike = world.split(rank % 2, key=size - rank)
    members = list(range(rank % 2, size, 2))[::-1]
    assert (alike.rank(), alike.size()) == (members.index(rank), len(members))
    assert dist.all_gather(mx.array([rank]), group=alike).tolist() == members
    assert world.split(0).rank() == rank
    with raises(ValueError, "negative"):
        world.split(-1)


def forked():
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    with raises(RuntimeError, "forked"):
        mx.eval(dist.all_sum(1))
    sys.exit()  # which must not say that the member has ended


def collectives():
    for part in every_dtype, special_values, derivatives, order, compiled, subgroups:
        part()


def shifted(x):
    """The `x` of the member before. Rank 0 starts the round."""
    if rank == 0:
        return dist.recv_like(dist.send(x, after), before)
    received = dist.recv_like(x, before)
    return mx.where(True, received, dist.send(x, after))


def messages():
    for dtype in DTYPES:
        same(shifted(drawn(rank, dtype)), drawn(before, dtype))
    if rank == 0:
        mx.eval([dist.send(mx.array(value), 1) for value in range(3)][::-1])
    elif rank == 1:
        assert mx.stack([dist.recv((), mx.int32, 0) for _ in range(3)]).tolist() == [0, 1, 2]

    step = mx.compile(lambda x: dist.send(x, 1) if rank == 0 else x + dist.recv((), mx.int32, 0))
    for value in range(4) if rank < 2 else ():
        assert step(mx.array(value)).item() == (1 + rank) * value

    x = drawn(rank) / 25
    close(mx.grad(lambda x: (rank + 1) * mx.sin(shifted(x)).sum())(x), (after + 1) * mx.cos(x))
    close(mx.jvp(shifted, [x], [2 * x])[1], [2 * drawn(before) / 25])
    close(mx.vmap(shifted)(x), drawn(before) / 25)
    for peer in rank, size, -1:
        with raises(ValueError, "rank"):
            dist.send(x, peer)
    with raises(ValueError, "equal parts"):
        dist.sum_scatter(mx.ones(size + 1))


def large():
    length = 2**24 + 5
    for op, parts in (dist.sum_scatter, size), (dist.all_gather, 1), (dist.all_sum, 1):
        inputs = [mx.arange(parts * length) + member for member in ranks]
        assert mx.array_equal(op(inputs[rank]), COLLECTIVES[op](inputs)).item()
    assert mx.array_equal(shifted(inputs[rank]), inputs[before]).item()


def network():
    mx.random.seed(0)
    return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 6))


def trained(model, rows, treat=lambda gradients: gradients):
    """The parameters after some steps on `rows` of each batch."""
    optimizer = optim.SGD(0.1, momentum=0.9)
    gradient = nn.value_and_grad(model, lambda x: nn.losses.mse_loss(model(x), mx.sin(x)))
    for step in range(5):
        optimizer.update(model, treat(gradient(rows(mx.random.normal((12, 6), key=mx.random.key(step))))[1]))
        mx.eval(model.state, optimizer.state)
    return model.parameters()


def data_parallel():
    want = trained(network(), lambda batch: batch)
    for bucket in 0, 100, 2**25:
        got = trained(network(), own, lambda tree, bucket=bucket: nn.average_gradients(tree, all_reduce_size=bucket))
        close(got, want)
    for _, parameter in tree_flatten(got):
        same(dist.all_max(parameter), parameter)
    mixed = {
        "half": mx.full(3, 60000, mx.float16),
        "empty": mx.zeros((0, 2)),
        "scalars": (mx.array(2.0), mx.array(3.0)),
    }
    close(nn.average_gradients(mixed), mixed)


def tensor_parallel():
    def sharded(model):
        first, activation, last = model.layers
        return nn.Sequential(shard_linear(first, "all-to-sharded"), activation, shard_linear(last, "sharded-to-all"))

    whole, x = network(), drawn(0, shape=(4, 6)) / 25
    close(sharded(whole)(x), whole(x))
    close(mx.grad(lambda x: sharded(whole)(x).square().sum())(x), mx.grad(lambda x: whole(x).square().sum())(x))
    got = trained(copy.deepcopy(sharded(whole)), lambda batch: batch)
    trained(whole, lambda batch: batch)
    close(got, sharded(whole).parameters())

    for segments, cuts in (2, [6]), ([6], [6]), ([0.5], [6]), (1, []):
        layer = network().layers[0]
        want = tree_map(
            lambda x, cuts=cuts: mx.concatenate([own(part) for part in mx.split(x, cuts)]), layer.parameters()
        )
        shard_inplace(layer, "all-to-sharded", segments=segments)
        close(layer.parameters(), want)
    layer = network().layers[0]
    want = {"weight": own(layer.weight, 1), "bias": layer.bias}
    shard_inplace(layer, lambda path, _: 1 if path == "weight" else None)
    close(layer.parameters(), want)
    assert repr(nn.ShardedToAllLinear(6, 5)) == "ShardedToAllLinear(input_dims=6, output_dims=5, bias=True)"
    with raises(ValueError, "sideways"):
        shard_linear(layer, "sideways")
    if size > 1:
        with raises(ValueError, "the output, of length 5"):
            nn.AllToShardedLinear(6, 5)


def quantized_tensor_parallel():
    mx.random.seed(0)
    wide = 64 * size
    first, last = nn.Linear(32, wide).to_quantized(32, 3), nn.Linear(wide, 5).to_quantized(32, 3)
    whole, x = nn.Sequential(first, mx.tanh, last), drawn(0, shape=(4, 32)) / 25
    for segments in 1, [wide // 2]:
        sharded = nn.Sequential(
            shard_linear(first, "all-to-sharded", segments=segments),
            mx.tanh,
            shard_linear(last, "sharded-to-all", segments=segments),
        )
        assert sharded.layers[2].scales.shape == (5, 2)
        close(sharded(x), whole(x))
        close(*(mx.grad(lambda x, model=model: model(x).square().sum())(x) for model in (sharded, whole)))
    with raises(ValueError, "within a group of 32"):
        shard_linear(last, "sharded-to-all", segments=[16])
    shard_inplace(last, "sharded-to-all", segments=2)
    close(last.parameters(), sharded.layers[2].parameters())


def fully_sharded():
    want = trained(network(), lambda batch: batch, lambda tree: optim.clip_grad_norm(tree, 0.1)[0])
    model = network()
    model.layers[0] = nn.fully_shard(model.layers[0])
    got = trained(nn.fully_shard(model), own, lambda tree: nn.utils.clip_grad_norm_sharded(tree, 0.1)[0])
    close(got, tree_map(own, want))

    x = drawn(0, shape=(4, 6))
    whole, wrapped = nn.BatchNorm(6), nn.fully_shard(nn.BatchNorm(6))
    close(wrapped(x), whole(x))
    close(wrapped.parameters(), tree_map(own, whole.parameters()))
    table = nn.fully_shard(nn.Embedding(12, 6), compute_dtype=mx.float16)
    assert table(mx.array([11])).dtype == mx.float16 and table.as_linear(x).shape == (4, 12)
    assert table.module.weight.dtype == mx.float32


def training():
    for part in data_parallel, tensor_parallel, quantized_tensor_parallel, fully_sharded:
        part()


def alone():
    assert (rank, size, world.split(3).size()) == (0, 1, 1)
    every_dtype()
    with raises(RuntimeError, "mpirun"):
        dist.init(strict=True)
    with raises(ValueError, "ring"):
        dist.init(backend="ring")
    if sys.platform == "linux":
        assert "libmpi" not in Path("/proc/self/maps").read_text()


def killed():
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    mx.eval(dist.all_sum(1))


def raising():
    group = world.split(0)
    assert rank == 0
    mx.eval(dist.all_sum(1, group=group))


def leaving():
    if rank == 0:
        mx.eval(dist.recv((), mx.int32, 1))


def disagreeing():
    mx.eval(dist.all_sum(mx.ones(1 + rank)) if rank else dist.all_max(mx.ones(2)))


def expecting():
    mx.eval(dist.send(mx.arange(3), 0) if rank else dist.recv((3,), mx.float32, 1))


if __name__ == "__main__":
    device, *parts = sys.argv[1:]
    if device == "cpu":
        mx.set_default_device(mx.cpu)
    assert mx.default_device().type == getattr(mx, device)
    for name in parts:
        globals()[name]()
    print("passed")
