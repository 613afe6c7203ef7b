"""The counts and limits of memory, and how much of it training takes."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest
import wootz.core as mx
from draws import IS_QUICK
from wootz import nn, optimizers

MB = 1 << 20


def test_memory_is_counted_and_given_back():
    before = mx.get_active_memory()
    a = mx.arange(2**22) + 1
    mx.eval(a)
    assert mx.get_peak_memory() >= mx.get_active_memory() >= before + a.nbytes
    del a
    mx.synchronize()
    mx.clear_cache()
    assert mx.get_active_memory() <= before and mx.get_cache_memory() == 0


@pytest.mark.parametrize("set_limit", [mx.set_cache_limit, mx.set_memory_limit])
def test_limits_empty_the_cache_and_refuse_nothing(set_limit):
    mx.eval(mx.ones(MB))
    assert mx.get_cache_memory() >= 4 * MB
    earlier = set_limit(0)
    mx.eval(mx.ones(MB))
    cached = mx.get_cache_memory()
    assert (set_limit(earlier), cached) == (0, 0) and mx.get_memory_limit() > 0


def test_the_wired_limit_is_only_remembered():
    earlier = mx.set_wired_limit(1)
    assert (mx.arange(MB).max().item(), mx.set_wired_limit(earlier)) == (MB - 1, 1)


def test_buffer_sizes():
    a = mx.ones(1000)
    with pytest.raises(ValueError, match="not evaluated"):
        mx.get_array_buffer_size(a)
    views = [a[:1], a[::2], "text"]
    mx.eval(views)
    assert mx.get_array_buffer_size(a, views) == 4000


def peak_of(step, count=3):
    """The most that is needed beyond what is alive between steps."""
    step()
    gc.collect()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    for _ in range(count):
        step()
    return mx.get_peak_memory() - before


def trainer(layers, x, optimizer, wrap):
    model = nn.Sequential(*layers)

    def update():
        loss, gradients = nn.value_and_grad(model, lambda: model(x).square().mean())()
        optimizer.update(model, gradients)
        return loss

    state = [model.state, optimizer.state]
    update = wrap(update, state, state)
    return lambda: mx.eval(state, update())


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = mx.random.normal((width, width)) / width**0.5

    def __call__(self, x):
        return mx.tanh(x @ self.weight)


def plain(f, *_):
    return f


@pytest.mark.parametrize("wrap", [plain, mx.compile])
def test_a_backward_pass_keeps_few_cotangents(wrap):
    x = mx.ones((4096, 64))
    step = trainer([Layer(64) for _ in range(16)], x, optimizers.Adam(1e-3), wrap)
    # Eager PyTorch keeps each layer's output, and two cotangents.
    assert peak_of(step) <= (16 + 2) * x.nbytes * 1.05


@pytest.mark.parametrize("wrap", [plain, mx.compile])
@pytest.mark.parametrize("optimizer", [optimizers.SGD, optimizers.Adam])
def test_an_update_does_not_double_the_weights(optimizer, wrap):
    step = trainer([Layer(512) for _ in range(16)], mx.ones((2, 512)), optimizer(1e-3), wrap)
    assert peak_of(step) <= 4 * MB  # of 16


def test_work_in_chunks_holds_one_chunk_at_a_time():
    x = mx.ones((4096, 8)) * 2
    mx.eval(x)

    def attend():
        mx.eval(mx.concatenate([mx.softmax(chunk @ x.T, -1) @ x for chunk in x.split(32)]))

    assert peak_of(attend) <= 3 * 128 * 4096 * 4


@pytest.mark.parametrize("wrap", [plain, mx.compile])
@pytest.mark.parametrize("join", [mx.stack, mx.concatenate, sum])
@pytest.mark.parametrize("part", [lambda big: big[1], lambda big: big[1] * 2, lambda big: (big * 2)[1]])
def test_small_parts_of_many_arrays_do_not_keep_them_all(part, join, wrap):
    x = mx.eye(256)
    mx.eval(x)
    joined = wrap(lambda x: join([part(mx.cumsum(x * i, 1)) for i in range(40)]))
    assert peak_of(lambda: mx.eval(joined(x))) <= 6 * x.nbytes
    assert joined(x).sum().item() == sum(range(40)) * 255 * part(np.ones(2))


@pytest.mark.parametrize("place", [int, mx.array])
def test_the_gradient_of_filling_rows_keeps_no_array_for_each(place):
    def loss(x):
        rows = mx.zeros_like(x)
        for i, row in enumerate(x):
            rows[place(i)] = row * 3
        return rows.square().sum()

    x = mx.ones((64, 4096))
    assert peak_of(lambda: mx.eval(mx.grad(loss)(x))) <= 4 * x.nbytes
    assert (mx.grad(loss)(x) == 18).all()


@pytest.mark.parametrize("wrap", [plain, mx.compile])
def test_checkpoints_lower_the_peak(wrap):
    x, weights = mx.ones((4096, 16)), [Layer(16).weight for _ in range(25)]

    def block(x, weights):
        for weight in weights:
            x = mx.tanh(x @ weight)
        return x

    def peak(block):
        def loss(weights):
            y = x
            for start in range(0, 25, 5):
                y = block(y, weights[start : start + 5])
            return y.sum()

        gradient = wrap(mx.grad(loss))
        return peak_of(lambda: mx.eval(gradient(weights))) / x.nbytes, np.array(mx.stack(gradient(weights)))

    (kept, want), (recomputed, got) = peak(block), peak(mx.checkpoint(block))
    assert kept >= 24 and recomputed <= 12 and np.array_equal(got, want)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("wrap", [plain, mx.compile])
def test_memory_is_flat_over_many_small_steps(wrap):
    step, sizes = trainer([Layer(4)], mx.ones((2, 4)), optimizers.SGD(1e-3, momentum=0.9), wrap), []
    for count in 500, 2_500 if IS_QUICK else 10_000:
        for _ in range(count):
            step()
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])  # those that are resident
        sizes.append((mx.get_active_memory(), mx.get_cache_memory(), pages))
    assert sizes[0][:2] == sizes[1][:2] and sizes[1][2] - sizes[0][2] < 250
