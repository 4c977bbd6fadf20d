"""Draws time and memory against tokens from a benchmark's results, and prints each curve's fitted exponent."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import FuncFormatter

FIT_FROM = 1024  # with fewer tokens, lower-order terms still show
Rows = dict[int, dict[str, float]]  # a curve's results, by tokens


class Curve(NamedTuple):
    label: str
    colour: str
    style: str
    rows: Rows


def rows_by_name(results: dict[str, Any]) -> dict[str, Rows]:
    """The benchmarks that are named <family>/<name>/<tokens>."""
    curves: dict[str, Rows] = defaultdict(dict)
    for row in results["benchmarks"]:
        if "peak_MB" in row:
            family, name, tokens = row["name"].split("/")[:3]
            curves[f"{family}/{name}"][int(tokens)] = row
    return curves


def attention_curves(rows: dict[str, Rows]) -> list[Curve]:
    return [
        Curve("plain formula", "#8a8a8a", "o-", rows["scaling/plain"]),
        Curve("attile", "#1f63b4", "o-", rows["scaling/fused"]),
        Curve("attile, window of 256", "#d9730d", ".--", rows["scaling/window"]),  # its memory lies on the last's
    ]


def variant_curves(rows: dict[str, Rows]) -> list[Curve]:
    """A style for each family, and a colour for each of its members."""
    curves = []
    for family, style in {"full": "o-", "sparse": ".-", "linear": "x--", "memory": "+:"}.items():
        for index, name in enumerate(name for name in rows if name.startswith(f"{family}/")):
            label = name.replace("/", ": ").replace("_", " ")
            curves.append(Curve(label, "black" if family == "full" else f"C{index}", style, rows[name]))
    return curves


def print_shares_of_dense_rate(rows: dict[str, Rows]) -> None:
    dense = rows["full/causal"]
    print(f"{'Rate on visible pairs, over full attention':<44}" + "".join(f"{tokens:>9,}" for tokens in dense))
    for name, own in rows.items():
        if name != "full/causal" and all("GFLOPs" in own.get(tokens, {}) for tokens in dense):
            print(f"{name:<44}" + "".join(f"{own[n]['GFLOPs'] / dense[n]['GFLOPs']:>9.0%}" for n in dense))


def draw(curves: list[Curve], title: str, memory_title: str, picture: Path) -> None:
    plt.rcParams.update({"svg.hashsalt": "attile", "axes.spines.top": False, "axes.spines.right": False})
    size = (12, 4 + len(curves) / 8)
    figure, (time_axes, memory_axes) = plt.subplots(1, 2, figsize=size, layout="constrained")
    for label, colour, style, rows in curves:
        tokens = np.array(list(rows))
        milliseconds, megabytes = (np.array([row[key] for row in rows.values()]) for key in ("real_time", "peak_MB"))
        exponent = np.polyfit(np.log(tokens[tokens >= FIT_FROM]), np.log(milliseconds[tokens >= FIT_FROM]), 1)[0]
        print(
            f"{label}: time grows as n^{exponent:.2f} from {FIT_FROM:,} to {tokens[-1]:,} tokens,"
            f" where it takes {milliseconds[-1]:,.0f} ms and {megabytes[-1]:,.1f} MB"
        )
        time_axes.plot(tokens, milliseconds, style, color=colour, label=f"{label}, $n^{{{exponent:.2f}}}$")
        memory_axes.plot(tokens, megabytes, style, color=colour)

    all_tokens = sorted({tokens for curve in curves for tokens in curve.rows})
    for axes, heading in ((time_axes, "Time (ms)"), (memory_axes, memory_title)):
        axes.set(title=heading, xlabel="tokens, $n$", yscale="log")
        axes.set_xscale("log", base=2)
        axes.set_xticks(all_tokens[::-2])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.grid(alpha=0.25)
    figure.legend(frameon=False, loc="outside right center")
    figure.suptitle(title)
    picture.parent.mkdir(exist_ok=True)
    figure.savefig(picture, metadata={"Date": None, "Creator": None})
    print(f"Drew {picture}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", choices=["attention", "variants"], help="of attile_bench, or of variants_bench")
    parser.add_argument("results", type=Path, help="Google Benchmark's JSON")
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    rows, context = rows_by_name(results), results["context"]
    machine = f"{context['cpu']} ({context['instruction_set']})"

    if args.plot == "attention":
        title = f"One float head of 64, on one thread of {machine}"
        draw(attention_curves(rows), title, "Peak memory, output included (MB)", args.picture)
    else:
        title = f"Four float heads of 64, on {context['threads']} threads of {machine}"
        draw(variant_curves(rows), title, "Peak memory beyond inputs and output (MB)", args.picture)
        print_shares_of_dense_rate(rows)


if __name__ == "__main__":
    main()
