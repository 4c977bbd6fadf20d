"""Draws attile_bench's scaling results, and prints each curve's fitted exponent."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import FuncFormatter

CURVES = {
    "plain": ("plain formula", "#8a8a8a"),
    "fused": ("attile", "#1f63b4"),
    "window": ("attile, window of 256", "#d9730d"),
}
FIT_FROM = 1024  # with fewer tokens, lower-order terms still show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="Google Benchmark's JSON")
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    results = json.loads(args.results.read_text())

    plt.rcParams.update({"svg.hashsalt": "attile", "axes.spines.top": False, "axes.spines.right": False})
    figure, (time_axes, memory_axes) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for curve, (label, colour) in CURVES.items():
        rows = [row for row in results["benchmarks"] if row["name"].startswith(f"scaling/{curve}/")]
        tokens = np.array([int(row["name"].split("/")[2]) for row in rows])
        milliseconds = np.array([row["real_time"] for row in rows])
        exponent = np.polyfit(np.log(tokens[tokens >= FIT_FROM]), np.log(milliseconds[tokens >= FIT_FROM]), 1)[0]
        print(f"{label}: time grows as n^{exponent:.2f} from {FIT_FROM:,} to {tokens[-1]:,} tokens")
        time_axes.plot(tokens, milliseconds, "o-", color=colour, label=f"{label}: $n^{{{exponent:.2f}}}$")
        style = ".--" if curve == "window" else "o-"  # its memory lies on top of the fused curve's
        memory_axes.plot(tokens, [row["peak_MB"] for row in rows], style, color=colour, label=label)

    for axes, title in ((time_axes, "Time (ms)"), (memory_axes, "Peak memory, output included (MB)")):
        axes.set(title=title, xlabel="tokens, $n$", yscale="log")
        axes.set_xscale("log", base=2)
        axes.set_xticks([128 * 4**i for i in range(6)])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.grid(alpha=0.25)
    time_axes.legend(frameon=False, loc="lower right")
    memory_axes.legend(frameon=False, loc="lower right")
    context = results["context"]
    figure.suptitle(f"One float head of 64, on one thread of {context['cpu']} ({context['instruction_set']})")
    args.picture.parent.mkdir(exist_ok=True)
    figure.savefig(args.picture, metadata={"Date": None, "Creator": None})
    print(f"Drew {args.picture}")


if __name__ == "__main__":
    main()
