#!/usr/bin/env python3
"""Time masked products against the density of their mask, and plot such timings.

    density.py measure --device cuda cuda.json
    density.py plot cuda.json cpu.json --to docs/density.svg

Times are taken as in race.py, and given as a share of wootz's own dense product.
"""

import argparse
import json
import statistics
from pathlib import Path

DENSITIES = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0]
# The dtype, and the rows and the side of the masked square matrix for each kind of product.
PROBLEMS = {
    "cuda": ("bfloat16", {"GEMV": (1, 16384), "GEMM": (4096, 4096)}),
    "cpu": ("float32", {"GEMV": (1, 8192), "GEMM": (1024, 2048)}),
}
MASKS = [("random", 64), ("random", 32), ("banded", 64)]


def measure(device: str, path: Path) -> None:
    import race
    import torch
    import wootz.core as mx

    mx.set_default_device(mx.gpu if device == "cuda" else mx.cpu)
    dtype, problems = getattr(mx, PROBLEMS[device][0]), PROBLEMS[device][1]

    def seconds(a: mx.array, b: mx.array, block: int, mask: mx.array | None) -> float:
        def call() -> None:
            mx.eval(mx.block_masked_mm(a, b.T, block, mask_rhs=mask))

        mx.eval(a, b, mask)
        if device == "cuda":
            return race.device_seconds([call], mx.synchronize, rounds=8)
        return race.wall_seconds(call, budget=0.05)

    def share(a: mx.array, b: mx.array, block: int, mask: mx.array) -> float:
        """The two take turns, since a machine's speed drifts."""
        turns = range(1 if device == "cuda" else 5)
        return statistics.median(seconds(a, b, block, mask) / seconds(a, b, block, None) for _ in turns)

    panels = {}
    for kind, (rows, side) in problems.items():
        a, b = (mx.random.normal((count, side), dtype) for count in (rows, side))
        lines = panels[f"{kind}, {rows} × {side} × {side}"] = {}
        for pattern, block in MASKS:
            steps = mx.arange(side // block) / (side // block)
            levels = (steps - steps[:, None]) % 1 if pattern == "banded" else mx.random.uniform(shape=steps.shape * 2)
            lines[f"{pattern}, blocks of {block}"] = [share(a, b, block, levels < d) for d in DENSITIES]
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    path.write_text(json.dumps({"title": f"{name}, {PROBLEMS[device][0]}", "panels": panels}, indent=1))
    print(panels)


def plot(paths: list[Path], picture: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "font.size": 9}
    figure, rows = pyplot.subplots(len(paths), 2, figsize=(9, 3 * len(paths)), sharex=True, squeeze=False)
    for row, path in zip(rows, paths):
        timings = json.loads(path.read_text())
        for axes, (problem, lines) in zip(row, timings["panels"].items()):
            axes.plot([0, 1], [0, 1], ":", color="grey", label="in proportion")
            for label, shares in lines.items():
                axes.plot(DENSITIES, shares, ".-", label=label)
            axes.set_title(f"{timings['title']}: {problem}", fontsize=9)
    rows[0][0].legend()
    figure.supxlabel("share of blocks that are on")
    figure.supylabel("time, as a share of the dense product's")
    figure.tight_layout()
    figure.savefig(picture, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    measuring, plotting = commands.add_parser("measure"), commands.add_parser("plot")
    measuring.add_argument("--device", choices=list(PROBLEMS), required=True)
    measuring.add_argument("timings", type=Path)
    plotting.add_argument("timings", type=Path, nargs="+")
    plotting.add_argument("--to", type=Path, required=True)
    arguments = parser.parse_args()
    if arguments.command == "measure":
        measure(arguments.device, arguments.timings)
    else:
        plot(arguments.timings, arguments.to)


if __name__ == "__main__":
    main()
