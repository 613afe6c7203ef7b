#!/usr/bin/env python3
"""Time against PyTorch the scatters and sorts that race.py leaves out.

    indexing.py --device cuda [--groups skew scale small scalars sort]

Times are taken as in race.py. "of first" compares wootz with the first line of its series, and "memory" is what
one call takes from wootz's pool, its result included.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import race
import torch
import wootz.core as mx


@dataclass
class Case:
    label: str
    inputs: list[torch.Tensor]
    peer: Callable[..., torch.Tensor]
    ours: Callable[..., mx.array]
    is_checked: bool = True  # not where PyTorch leaves the result open


def indices(spread: str, rows: int, count: int) -> torch.Tensor:
    uniform = torch.randint(rows, (count,))
    if spread == "half on one":
        return torch.where(torch.rand(count) < 0.5, rows // 3, uniform)
    if spread == "Zipf":
        shares = (1 / torch.arange(1, rows + 1, dtype=torch.float64)).cumsum(0)
        return torch.searchsorted(shares / shares[-1], torch.rand(count, dtype=torch.float64))
    return uniform


def assign(x: mx.array, i: mx.array, u: mx.array) -> mx.array:
    y = x[:]
    y[i] = u
    return y


def scatter(op: str, rows: int, width: int, count: int, spread: str = "uniform") -> Case:
    row = [width] if width > 1 else []
    inputs = [torch.randn(rows, *row), indices(spread, rows, count).int(), torch.randn(count, *row)]
    label = f"{op} {count} to {rows}x{width}, {spread}"
    if op == "assign":
        wide = inputs[1].long()
        return Case(label, inputs, lambda x, i, u: x.index_copy(0, wide, u), assign, is_checked=False)
    return Case(label, inputs, lambda x, i, u: x.index_add(0, i, u), lambda x, i, u: x.at[i].add(u))


def sorts(rows: int, length: int) -> Iterator[Case]:
    inputs, k = [torch.randn(rows, length)], min(length // 4, 64)
    yield Case(f"sort {rows}x{length}", inputs, lambda x: x.sort().values, mx.sort)
    yield Case(f"argsort {rows}x{length}", inputs, lambda x: x.argsort(stable=True), mx.argsort)
    peer, ours = lambda x: x.topk(k, sorted=False).values, lambda x: mx.topk(x, k)
    yield Case(f"top {k} of {rows}x{length}", inputs, peer, ours, is_checked=False)


def series(group: str, scale: int) -> Iterator[Iterator[Case]]:
    """`scale` divides the large sizes."""
    million = 1_000_000 // scale
    large = [(50_000, 64, million), (32_000, 1024, 65_536 // scale), (256, 1, 16 * million)]
    scalars = [(8 * million, 1, 8 * million), (100_000, 1, 16 * million)]
    if group == "skew":
        for sizes in large + scalars:
            yield (scatter("add", *sizes, spread) for spread in ("uniform", "Zipf", "half on one"))
    elif group == "scale":
        for rows, width, count in [(20_000, 64, million // 4), (100_000, 1, 4 * million)]:
            yield (scatter("add", rows, width, n) for n in (count, 10 * count))
    elif group == "small":
        for sizes in [(100, 1, 1000), (1000, 64, 200), (1000, 64, 4096), (200_000, 64, 10_000)]:
            yield (scatter(op, *sizes) for op in ("add", "assign"))
    elif group == "scalars":
        for sizes in [*scalars, (4096, 1, 16 * million), (64 * million, 1, million)]:
            yield (scatter(op, *sizes) for op in ("add", "assign"))
    else:
        for shape in [(million, 16), (16_384 // scale, 1024), (64 // scale, 128_256), (1, 4096), (1, 32 * million)]:
            yield sorts(*shape)


def measure(case: Case, device: str) -> tuple[float, float, int]:
    """The seconds of wootz and of PyTorch, and wootz's bytes."""
    arrays = [race.to_package(mx, tensor) for tensor in case.inputs]
    race.drop_cached_buffers(mx)
    before, result = mx.get_active_memory(), case.ours(*arrays)
    mx.eval(result)
    memory = mx.get_active_memory() + mx.get_cache_memory() - before
    if case.is_checked:
        want = case.peer(*case.inputs).double()
        error = (torch.from_numpy(np.array(result)).to(device) - want).norm() / want.norm()
        if not error < race.TOLERANCE["float32"]:
            raise ValueError(f"{case.label}: wrong result, error {error:.1e}")

    def seconds(call: Callable[[], Any]) -> float:
        if device == "cuda":
            return float(race.device_seconds([call], mx.synchronize, rounds=6))
        return float(race.wall_seconds(call))

    return seconds(lambda: mx.eval(case.ours(*arrays))), seconds(functools.partial(case.peer, *case.inputs)), memory


def main() -> None:
    groups = ["skew", "scale", "small", "scalars", "sort"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_default_device(arguments.device)
    mx.set_default_device(mx.gpu if arguments.device == "cuda" else mx.cpu)
    print(f"{'':44} {'us':>9} {'PyTorch':>9} {'speed':>7} {'of first':>8} {'memory':>10}")
    for group in arguments.groups:
        for cases in series(group, 1 if arguments.device == "cuda" else 8):
            first = None
            for case in cases:
                ours, peer, memory = measure(case, arguments.device)
                first = first or ours
                times = f"{ours * 1e6:9.1f} {peer * 1e6:9.1f} {peer / ours:6.2f}x {ours / first:8.2f}"
                print(f"{case.label:44} {times} {memory / 1e6:7.1f} MB", flush=True)


if __name__ == "__main__":
    main()
