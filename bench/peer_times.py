#!/usr/bin/env python3
"""Time PyTorch on the CUDA rows of workload files, in the way and the format of the example `cuda_sweep`.

    peer_times.py shapes.json > peer.jsonl

A burst of calls is queued while the card is held up, so the host is never waited for. Two events enclose it, and so a
time includes the gaps between launches. Held-out rows come first, in case the run is cut short.
"""

import argparse
import itertools
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import race
import torch

MOST_SETS = 12
BURST_SECONDS = 500e-6
MOST_CALLS = 16


def burst_seconds(call: Callable[[], object], count: int) -> float:
    """The time of one of `count` calls in a row."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for delay_cycles in 2e6, 8e6, 32e6:
        torch.cuda._sleep(int(delay_cycles))
        call()
        start.record()
        for _ in range(count):
            call()
        end.record()
        was_held_up = not start.query()
        end.synchronize()
        if was_held_up:
            seconds = start.elapsed_time(end) / 1e3
            time.sleep(min(seconds, 0.01))  # heavy work lowers the clock
            return seconds / count
    raise RuntimeError("the card waited for the host")


def peer_seconds(row: dict[str, Any], device: str = "cuda") -> float:
    dtype = getattr(torch, row["dtype"])
    inputs, peer, _ = race.BUILDERS[row["op"]](
        row, lambda *s: torch.empty(s, device=device, dtype=dtype).uniform_(-1, 1), device
    )
    # A sparse product may read only a small part of its operands.
    rotation = race.ROTATION_BYTES * (8 if "experts" in row or "mask" in row else 1)
    # A gradient is handed both operands of its convolution, and reads one.
    unread = {"input": 0, "weight": 1}.get(row.get("wrt", ""))
    copies = min(MOST_SETS, math.ceil(rotation / sum(t.nbytes for i, t in enumerate(inputs) if i != unread)))
    sets = itertools.cycle([[t.clone() for t in inputs] for _ in range(copies)])

    def call() -> None:
        peer(*next(sets))

    call()  # cuDNN picks its kernel
    count = min(max(int(BURST_SECONDS / burst_seconds(call, 1)), 2), MOST_CALLS)
    return min(burst_seconds(call, count) for _ in range(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", type=Path)
    rows = [row for file in parser.parse_args().workloads for row in json.loads(file.read_text())["cuda"]]
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    # cuDNN's trials take most of the time, so convolutions come last.
    for row in sorted(rows, key=lambda row: ("kernel" in row, not row.get("held_out"))):
        if row["op"] not in race.BUILDERS:
            continue
        try:
            print(json.dumps({"peer": {"row": row, "microseconds": peer_seconds(row) * 1e6}}), flush=True)
        except RuntimeError as failure:
            print(f"{race.label(row)}: {failure}", file=sys.stderr)


if __name__ == "__main__":
    main()
