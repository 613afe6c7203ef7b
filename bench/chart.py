#!/usr/bin/env python3
"""Draw the README's chart from the first table of families in docs/performance.md. It needs matplotlib."""

import argparse
import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parent.parent / "docs"
CAPTION = "Speed over PyTorch's in the same run, on a logarithmic scale. At the line they are equal."
AHEAD, BEHIND, STRIPE = "#1f6fb2", "#c8502d", "#f1f3f5"


def read_table(page: str) -> tuple[list[str], dict[str, list[str]]]:
    """The families, and for each machine their figures as written, which are empty where none was measured."""
    table = re.search(r"^\| Family \| What \|.*\n(\|.*\n)+", page, re.MULTILINE)[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    families, _, *columns = zip(*rows, strict=True)
    figures = [[re.match(r"[\d.]*", cell)[0] for cell in column] for column in columns]
    return [family.strip("`") for family in families], dict(zip(header[2:], figures))


def draw(families: list[str], machines: dict[str, list[str]], picture: Path) -> None:
    # Text stays text, and the same table gives the same file.
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 9}
    size = (9, 0.9 + 0.2 * len(families))
    figure, panels = pyplot.subplots(1, len(machines), figsize=size, sharex=True, sharey=True, layout="constrained")
    everything = [float(text) for texts in machines.values() for text in texts if text]
    for panel, (machine, texts) in zip(panels, machines.items()):
        for row, text in enumerate(texts):
            if text:
                ratio = float(text)
                panel.barh(row, ratio - 1, left=1, height=0.7, color=AHEAD if ratio >= 1 else BEHIND)
                panel.text(max(ratio, 1) * 1.06, row, f"{text}×", va="center")
        for row in range(0, len(texts), 2):
            panel.axhspan(row - 0.5, row + 0.5, color=STRIPE, linewidth=0, zorder=0)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log")
        panel.set_xlim(min(*everything, 1) / 1.2, max(everything) * 3)
        panel.set_title(machine, fontweight="bold", loc="left")
        panel.set_axis_off()
    for row, family in enumerate(families):
        panels[0].text(-0.02, row, family, ha="right", va="center", transform=panels[0].get_yaxis_transform())
    panels[0].set_ylim(len(families) - 0.5, -0.5)
    figure.supxlabel(CAPTION, fontsize=9)
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--to", type=Path, default=DOCS / "race.svg", help="an SVG or PNG file")
    draw(*read_table((DOCS / "performance.md").read_text()), parser.parse_args().to)
