"""Threads share arrays, and have their own random state and device scope."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import wootz.core as mx


def test_threads_evaluate_and_differentiate_over_shared_pending_work():
    def work(scale):
        return mx.grad(lambda x: (shared @ x).sum() * scale)(mx.ones(64))[0].item()

    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            shared = mx.ones((64, 64)) @ mx.ones((64, 64))
            assert list(pool.map(work, range(8))) == [4096 * scale for scale in range(8)]


def test_each_thread_has_its_own_random_state():
    def draws(_):
        mx.random.seed(7)
        return [mx.random.uniform().item() for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draws, range(4))) == [draws(0)] * 4


def test_one_stream_context_serves_several_threads():
    before, context = mx.default_device(), mx.stream(mx.cpu)

    def inside():
        with context:
            return mx.default_device()

    with ThreadPoolExecutor(1) as pool, context:
        assert pool.submit(inside).result() == mx.cpu
        assert pool.submit(mx.default_device).result() == before


def test_other_threads_run_during_an_evaluation():
    # With so long an interval, the other thread gets a turn only if this one gives up the GIL.
    interval, gate, ran = sys.getswitchinterval(), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(gate.wait()))
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.set()
        for _ in range(200):
            mx.eval(mx.arange(2**20).sum())
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()
