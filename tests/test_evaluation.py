"""Interrupts, evaluation without waiting, and streams."""

import signal
import time

import numpy as np
import pytest
import wootz.core as mx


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


def test_a_contiguous_vector_may_come_from_operands_of_any_strides():
    x = mx.array([0, 1, 2, 3])
    assert (mx.contiguous(x[::2] + 1) * 2).tolist() == [2, 6]
    assert (mx.contiguous(x + x.sum()) * 2).tolist() == [12, 14, 16, 18]
