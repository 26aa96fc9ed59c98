"""Draws the reports of `run.py --json` as one chart.

python benchmarks/chart.py docs/speed.svg standard.json odd.json large.json
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def main() -> None:
    target, *reports = map(Path, sys.argv[1:])
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "hetu"}
    figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
    width = 0.8 / len(reports)
    for number, path in enumerate(reports):
        report = json.loads(path.read_text())
        places = np.arange(len(report)) + (number - (len(reports) - 1) / 2) * width
        bars = axes.bar(places, [entry["speedup"] for entry in report.values()], width, label=f"{path.stem} sizes")
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
        axes.set_xticks(range(len(report)), [spec.partition(":")[0] for spec in report])
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_ylabel("Speed over the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
