#!/usr/bin/env python3
"""Time causal attention against each of PyTorch's fused back ends.

    attention.py --device cuda [--groups forward gradient decoding]

Times are in microseconds, and taken as in race.py. A gradient's includes the forward pass. "speed" is over the fastest
back end, and "memory" is what one call takes from wootz's pool, its results included.
"""

import argparse
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import race
import torch
import wootz.core as mx
from torch.nn.attention import SDPBackend, sdpa_kernel

BACK_ENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int


SEQUENCES = {
    "cuda": [Case(4, 32, 32, 4096, 4096, 128), Case(1, 32, 8, 16384, 16384, 128), Case(8, 12, 12, 1024, 1024, 64)],
    "cpu": [Case(1, 8, 2, 2048, 2048, 128), Case(1, 12, 12, 1024, 1024, 64), Case(8, 4, 4, 128, 128, 32)],
}
DECODINGS = [Case(1, 9, 3, 1, 500, 64), Case(1, 32, 8, 1, 4096, 128), Case(16, 32, 8, 1, 4096, 128)]


def peer(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *cotangent: torch.Tensor) -> Sequence[torch.Tensor]:
    # PyTorch's causal mask would give a single query the first key alone.
    result = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)
    return torch.autograd.grad(result, (q, k, v), cotangent) if cotangent else [result]


def ours(q: mx.array, k: mx.array, v: mx.array, *cotangent: mx.array) -> Sequence[mx.array]:
    attend = functools.partial(mx.fast.scaled_dot_product_attention, scale=q.shape[3] ** -0.5, mask="causal")
    results = mx.vjp(attend, [q, k, v], cotangent)[1] if cotangent else [attend(q, k, v)]
    mx.eval(results)
    return results


def measure(case: Case, is_gradient: bool, device: str) -> str:
    """One line of the table."""
    dtype = "bfloat16" if device == "cuda" else "float32"
    asking = (case.batch, case.heads, case.queries, case.width)
    answering = (case.batch, case.key_heads, case.keys, case.width)
    shapes = [asking, answering, answering] + [asking] * is_gradient
    tensors = [torch.randn(shape, dtype=getattr(torch, dtype)) for shape in shapes]
    arrays = [race.to_package(mx, tensor) for tensor in tensors]
    race.drop_cached_buffers(mx)
    before, results = mx.get_active_memory(), ours(*arrays)
    memory = mx.get_active_memory() + mx.get_cache_memory() - before
    for result, wanted in zip(results, peer(*(tensor.requires_grad_(is_gradient) for tensor in tensors))):
        got = torch.from_numpy(np.array(result[-1].astype(mx.float32))).to(device)
        if not (error := (got - wanted[-1]).norm() / wanted[-1].norm()) < race.TOLERANCE[dtype]:
            raise ValueError(f"{case}: wrong result, error {error:.1e}")

    def microseconds(side: Callable[..., Any], inputs: list[Any], copy: Callable[[Any], Any]) -> float:
        if device == "cpu":
            return 1e6 * float(race.wall_seconds(functools.partial(side, *inputs)))
        copies = min(12, math.ceil(race.ROTATION_BYTES / sum(tensor.nbytes for tensor in tensors)))
        calls = [functools.partial(side, *map(copy, inputs)) for _ in range(copies)]
        return 1e6 * float(race.device_seconds(calls, mx.synchronize, rounds=12))

    def by_back_end(back_end: SDPBackend) -> float:
        try:
            with sdpa_kernel(back_end), warnings.catch_warnings(action="ignore"):
                return microseconds(peer, tensors, torch.clone)
        except RuntimeError:  # it does not take this problem
            return math.inf

    time, peers = microseconds(ours, arrays, lambda x: x * 1), [*map(by_back_end, BACK_ENDS.values())]
    times = " ".join(f"{t:9.1f}" if t < math.inf else f"{'-':>9}" for t in [time, *peers])
    return f"{times} {min(peers) / time:6.2f}x {memory / 1e6:7.1f} MB"


def main() -> None:
    groups = ["forward", "gradient", "decoding"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_default_device(arguments.device)
    mx.set_default_device(mx.gpu if arguments.device == "cuda" else mx.cpu)
    print(f"{' '.join(Case._fields):42}", *(f"{name:>9}" for name in ["wootz", *BACK_ENDS]), "  speed     memory")
    for group in arguments.groups:
        for case in DECODINGS if group == "decoding" else SEQUENCES[arguments.device]:
            label = " ".join(map(str, [group, *case]))
            print(f"{label:42}", measure(case, group == "gradient", arguments.device), flush=True)


if __name__ == "__main__":
    main()
