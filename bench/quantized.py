#!/usr/bin/env python3
"""Race products with quantised weights against PyTorch's with the same weights in bfloat16.

    quantized.py --device cuda --bits 4 8 --rows 1 8 512

The method is race.py's, but the weights are rotated past the caches on the CPU too. "GB/s" counts
the packed weights with their scales and biases. Every result is checked against a float32 product
with weights that NumPy has unpacked.
"""

import argparse
import importlib
import itertools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from race import ROTATION_BYTES, TOLERANCE, device_seconds, to_package, wall_seconds

GROUP = 64
# Servers have last-level caches of hundreds of megabytes.
ROTATION = {"cuda": ROTATION_BYTES, "cpu": 4 * ROTATION_BYTES}


def draw_weights(n: int, k: int, bits: int) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
    """Random codes, scales and biases, and the float32 matrix that they stand for."""
    packed = np.random.default_rng(0).integers(256, size=(n, k * bits // 8), dtype=np.uint8)
    codes = packed if bits == 8 else np.stack([packed & 15, packed >> 4], axis=-1)
    scales = ((torch.rand(n, k // GROUP) + 0.5) / 2**bits).bfloat16()
    biases = -scales * 2 ** (bits - 1)
    weights = torch.from_numpy(codes).reshape(n, -1, GROUP) * scales.float()[..., None] + biases.float()[..., None]
    return (torch.from_numpy(packed.view(np.int32)), scales, biases), weights.reshape(n, k)


def seconds(device: str, calls: Sequence[Callable[[], object]], synchronize: Callable[[], object]) -> float:
    if device == "cuda":
        return device_seconds(calls, synchronize, rounds=max(24, len(calls)))
    turns = itertools.cycle(calls)
    return wall_seconds(lambda: next(turns)())


def race(mx: ModuleType, device: str, n: int, k: int, bits: int, all_rows: Sequence[int]) -> None:
    packed, weights = draw_weights(n, k, bits)
    weights, packed_bytes = weights.to(device), sum(t.nbytes for t in packed)

    def copies(nbytes: int) -> range:
        return range(min(64, math.ceil(ROTATION[device] / nbytes)))

    dense = [weights.bfloat16() for _ in copies(2 * n * k)]
    sets = [[to_package(mx, t) for t in packed] for _ in copies(packed_bytes)]
    sets = [(codes.view(mx.uint32), scales, biases) for codes, scales, biases in sets]
    mx.eval(sets)

    def product(x: Any, packed: Sequence[Any]) -> Any:
        return mx.quantized_matmul(x, *packed, transpose=True, group_size=GROUP, bits=bits)

    for rows in all_rows:
        x = torch.randn(rows, k, device=device).bfloat16()
        ours, expected = to_package(mx, x), x.float() @ weights.T
        got = torch.from_numpy(np.array(product(ours, sets[0]).astype(mx.float32))).to(device)
        error = ((got - expected).norm() / expected.norm()).item()
        if not error < TOLERANCE["bfloat16"]:
            raise SystemExit(f"{rows}x{n}x{k} at {bits} bits: wrong result, error {error:.1e}")
        sides = [
            ([lambda s=s, x=ours: mx.eval(product(x, s)) for s in sets], mx.synchronize),
            ([lambda w=w, x=x: x @ w.T for w in dense], torch.cuda.synchronize),
        ]
        first, peer_first, peer_second, second = (seconds(device, *side) for side in [*sides, *reversed(sides)])
        time, peer = min(first, second), min(peer_first, peer_second)
        print(
            f"{f'{rows}x{n}x{k}':18} {bits} bits {time * 1e6:9.1f} us  peer {peer * 1e6:9.1f} us  {peer / time:5.2f}x"
            f"  {packed_bytes / time / 1e9:6.0f} GB/s  error {error:.1e}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--package", default="wootz")
    parser.add_argument("--shapes", nargs="+", default=["14336x4096", "4096x4096", "4096x14336"], metavar="NxK")
    parser.add_argument("--bits", nargs="+", type=int, choices=[4, 8], default=[4, 8])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 8, 512])
    args = parser.parse_args()
    torch.manual_seed(0)
    mx = importlib.import_module(args.package + ".core")
    mx.set_default_device(mx.gpu if args.device == "cuda" else mx.cpu)
    for shape, bits in itertools.product(args.shapes, args.bits):
        race(mx, args.device, *map(int, shape.split("x")), bits, args.rows)


if __name__ == "__main__":
    main()
