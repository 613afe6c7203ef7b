"""Interrupts, evaluation without waiting, streams, and how much memory training takes."""

import gc
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import wootz.core as mx
from draws import IS_QUICK
from wootz import nn, optimizers

MB = 1 << 20


@pytest.fixture
def alarm():
    """Calls a signal handler shortly, as Ctrl-C would."""

    def arm(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    earlier = signal.getsignal(signal.SIGALRM)
    yield arm
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, earlier)


def long_work(wrap):
    """About half a second of products on the CPU, which add the number of rounds to every element."""
    identity, start = mx.eye(512), mx.zeros((1024, 512))
    mx.eval(identity, start, start @ identity)
    began = time.perf_counter()
    mx.eval([start @ identity for _ in range(5)])
    rounds = int(2.5 / (time.perf_counter() - began)) + 20

    def work(x):
        for _ in range(rounds):
            x = (x + 1) @ identity
        return x

    return wrap(work)(start), rounds


@pytest.mark.parametrize("wrap", [lambda f: f, mx.compile])
def test_an_interrupted_evaluation_can_be_finished(wrap, alarm):
    with mx.stream(mx.cpu):
        result, rounds = long_work(wrap)
    alarm(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        mx.eval(result)
    assert 0 < mx.explain(result).count("matmul on") < rounds
    assert (np.array(result) == rounds).all()


def test_a_signal_handler_may_evaluate_the_same_arrays(alarm):
    with mx.stream(mx.cpu):
        (result, rounds), seen = long_work(lambda f: f), []
    alarm(lambda *_: seen.append((mx.explain(result).count("matmul on") > 0, np.array(result).min())))
    mx.eval(result)
    assert seen == [(True, rounds)]


def test_async_eval_and_depends():
    x = mx.arange(4) * 2
    y = mx.depends(mx.ones(2), [x])
    mx.async_eval({"y": y})
    assert mx.explain(x, y) == "nothing to run\n"
    assert [a.tolist() for a in mx.depends([x, y], y)] == [[0, 2, 4, 6], [1, 1]]


def test_streams():
    first, stream = mx.default_stream(mx.cpu), mx.new_stream(mx.cpu)
    local = mx.new_thread_local_stream(mx.cpu)
    assert len({first, stream, mx.new_thread_unsafe_stream(mx.cpu)}) == 3
    assert isinstance(local, mx.ThreadLocalStream) and local.device == stream.device == mx.cpu
    with mx.stream(stream):
        assert mx.default_stream(mx.cpu) == stream and mx.default_device() == mx.cpu
        assert mx.add(1, 2, stream=local).item() == 3
    assert mx.default_stream(mx.cpu) == first
    mx.set_default_stream(stream)
    assert mx.default_stream(mx.cpu) == stream
    mx.synchronize(local)
    mx.clear_streams()
    assert mx.default_stream(mx.cpu) == first


@pytest.mark.parametrize("set_limit", [mx.set_cache_limit, mx.set_memory_limit])
def test_limits_empty_the_cache_and_refuse_nothing(set_limit):
    mx.eval(mx.ones(MB))
    assert mx.get_cache_memory() >= 4 * MB
    earlier = set_limit(0)
    mx.eval(mx.ones(MB))
    cached = mx.get_cache_memory()
    assert (set_limit(earlier), cached) == (0, 0) and mx.get_memory_limit() > 0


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


def test_a_contiguous_vector_may_come_from_operands_of_any_strides():
    x = mx.array([0, 1, 2, 3])
    assert (mx.contiguous(x[::2] + 1) * 2).tolist() == [2, 6]
    assert (mx.contiguous(x + x.sum()) * 2).tolist() == [12, 14, 16, 18]
