"""Results as bars that start at the fastest peer, on a scale where a loss is as long as the same win."""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from results import Results, geomean

WIN, LOSS, INK = "#1f63b4", "#c9341c", "#555555"
PEER_NAMES = {"torch": "PyTorch", "ort": "ONNX Runtime", "onednn": "oneDNN", "openvino": "OpenVINO"}


def draw_chart(results: Results, picture: Path) -> None:
    races = results.races()
    groups = list(dict.fromkeys(race.w.group for race in races))
    places = [index + 0.8 * groups.index(race.w.group) for index, race in enumerate(races)]
    ratios = np.array([race.speed_up for race in races])

    plt.rcParams.update({"svg.hashsalt": "attile", "svg.fonttype": "none", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 1.6 + 0.23 * places[-1]), layout="constrained")
    bars = axes.barh(places, ratios - 1, left=1, color=[WIN if ratio >= 1 else LOSS for ratio in ratios])
    labels = [f"{race.speed_up:.2f}x {PEER_NAMES.get(race.peer, race.peer)}" for race in races]
    axes.bar_label(bars, labels, padding=4, bbox={"facecolor": "white", "edgecolor": "none", "pad": 1})
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(geomean(races), color=INK, linestyle=":", linewidth=1, zorder=0)
    for group in groups:
        first = next(place for place, race in zip(places, races, strict=True) if race.w.group == group)
        axes.text(0.01, first, group, transform=axes.get_yaxis_transform(), va="center", color=INK, weight="bold")

    axes.set_xscale("log", base=2)
    ticks = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 16)
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(places, [race.w.name for race in races])
    axes.set(xlim=(min(ratios.min(), 1) / 2, max(ratios.max(), 1) * 1.7), ylim=(places[-1] + 1, -1))
    axes.set_xlabel("attile's speed over that of the fastest peer; to the left of 1x, attile is slower")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title(f"{geomean(races):.2f}x the fastest peer: the geometric mean of {len(races)} workloads", size=12)
    figure.supxlabel(results.conditions(), size=8, color=INK, wrap=True)
    figure.savefig(picture, metadata={"Date": None, "Creator": None} if picture.suffix == ".svg" else None)
