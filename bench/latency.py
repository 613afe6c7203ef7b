"""What a user waits for besides kernels: small ops, the import, and a new process's first result.

    python bench/latency.py --device cpu
    python bench/latency.py --device cuda

All is by the wall clock. An op's time is the mean of many calls, in the best of the rounds, which alternate with
eager PyTorch's. The first result is that of ResNet-18 in float32 on one image, from before `import wootz.core`, with
the weights drawn on the way. On CUDA it is taken with an empty kernel cache, and then with what that left.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import torch
import wootz.core as mx

# `a` and `b` are 4 × 4, and `lib` is either library.
OPS = ["a + b", "a * 2.0", "lib.exp(a)", "a.sum()", "a @ b"]
CALLS, ROUNDS = 1000, 7

START_DRIVER = """
import ctypes
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert driver.cuInit(0) == 0 and driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
"""
FIRST_RESULT = """
import wootz.core as mx
from resnet import ResNet18
ResNet18(1000).eval().logits(mx.random.normal((1, 224, 224, 3))).tolist()
"""


def race_ops(device: str) -> None:
    values = np.random.default_rng(0).random((2, 4, 4), np.float32)
    ours: dict[str, Any] = {"lib": mx, "a": mx.array(values[0]), "b": mx.array(values[1])}
    theirs: dict[str, Any] = {"lib": torch, **dict(zip("ab", torch.from_numpy(values).to(device)))}
    forms = {"result": ("lib.eval({})", "{}")}
    if device == "cuda":
        forms = {"launch": ("lib.async_eval({})", "{}"), "result": ("lib.eval({})", "{}; lib.cuda.synchronize()")}
    print(f"{'µs':24}{'wootz':>8}{'PyTorch':>9}{'ratio':>7}")
    for op in OPS:
        np.testing.assert_allclose(np.array(eval(op, ours)), eval(op, theirs).cpu(), rtol=1e-5)
        for name, statements in forms.items():
            timers = [timeit.Timer(form.format(op), globals=side) for form, side in zip(statements, [ours, theirs])]
            best = [math.inf, math.inf]
            for _ in range(ROUNDS):
                best = [min(so_far, 1e6 * timer.timeit(CALLS) / CALLS) for so_far, timer in zip(best, timers)]
            print(f"{op:14}{name:10}{best[0]:8.2f}{best[1]:9.2f}{best[1] / best[0]:7.2f}")


def seconds_in_new_process(*parts: str, **variables: str) -> list[float]:
    """How long each part of a program takes."""
    timed = (f"start = perf_counter()\n{part}\nprint(perf_counter() - start)" for part in parts)
    program = "\n".join([f"import sys\nsys.path.append({str(Path(__file__).parent)!r})", "from time import *", *timed])
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables)
    return [float(line) for line in printed.split()]


def time_starts(device: str) -> None:
    (ours,), (theirs,) = (seconds_in_new_process(f"import {name}") for name in ["wootz.core", "torch"])
    print(f"import: wootz.core {ours:.3f} s, torch {theirs:.3f} s, ratio {theirs / ours:.1f}")
    if device == "cpu":
        print(f"first result: {seconds_in_new_process(FIRST_RESULT, WOOTZ_DEVICE=device)[0]:.2f} s")
        return
    with tempfile.TemporaryDirectory() as cache:
        for state in "empty", "warm":
            driver, rest = seconds_in_new_process(
                START_DRIVER, FIRST_RESULT, WOOTZ_DEVICE=device, WOOTZ_CACHE_DIR=cache
            )
            print(f"first result, {state} cache: {rest:.2f} s after the driver's own {driver:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    mx.set_default_device(mx.gpu if device == "cuda" else mx.cpu)
    print(f"torch {torch.__version__}, on {device}")
    race_ops(device)
    time_starts(device)


if __name__ == "__main__":
    main()
