"""How long a way takes, and how wrong it may be."""

from __future__ import annotations

import contextlib
import functools
import math
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from ways import Step, Way
from workload import COLD_BYTES, Array

TOLERANCE = {"f64": 1e-12, "f32": 2e-5, "bf16": 2e-2, "f16": 2e-2}


class Timing(TypedDict):
    way: str
    seconds: float
    error: float


@functools.cache
def other_memory() -> Array:
    return np.ones(COLD_BYTES // 8, np.int64)


def seconds_each(steps: Sequence[Step]) -> float:
    start = time.perf_counter()
    for step in steps:
        step()
    return (time.perf_counter() - start) / len(steps)


def one_median(way: Way, budget: float, hopeless: float) -> float:
    """A sample is one pass over the copies of K and V. There are at least three, unless they take ten budgets.

    If a whole pass is too long, it is cut short, and other memory is read before it to empty the CPU's caches.
    A way that is slower than `hopeless` is timed only roughly.
    """
    warm = seconds_each(way.steps[:1])
    if warm > max(hopeless, 1e-3) and (again := seconds_each(way.steps[:1])) > hopeless:
        return min(warm, again)
    steps = way.steps[: math.ceil(budget / 4 / warm)]
    if len(way.steps) > 1 and not way.rewind:
        seconds_each(steps)  # a step's first run may prepare something
    samples: list[float] = []
    begun = time.perf_counter()
    while True:
        for _ in range(way.rewind(len(steps)) if way.rewind else 1):
            if len(steps) < len(way.steps):
                other_memory().max()
            samples.append(seconds_each(steps))
        spent = (time.perf_counter() - begun) / budget
        if spent > (1 if len(samples) >= 3 else 10):
            return statistics.median(samples) if len(samples) >= 3 else min(samples)
        if spent > 0.25 and min(samples) > hopeless:
            return min(samples)


def seconds_kept_waiting() -> dict[Path, float]:
    """How long each of this process's threads has waited for a core, where the system says."""
    waits = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has just ended
            waits[path] = int(path.read_text().split()[1]) * 1e-9
    return waits


def median_seconds(way: Way, budget: float, hopeless: float = math.inf) -> float:
    """It is timed again if its threads had to share a core, with each other or with another program."""
    best = math.inf
    for pause in (0, 0.02, 0.1, 0.3):
        time.sleep(pause)
        before, start = seconds_kept_waiting(), time.perf_counter()
        best = min(best, one_median(way, budget, hopeless))
        waited = sum(wait - before.get(path, 0) for path, wait in seconds_kept_waiting().items())
        if waited < 0.25 * (time.perf_counter() - start):
            return best
    print(f"{way.label} was kept waiting for a core each time: is the machine busy?", file=sys.stderr)
    return best
