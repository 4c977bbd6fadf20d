"""How long a way takes, and how wrong it may be."""

from __future__ import annotations

import statistics
import time
from typing import TypedDict

from ways import Way

TOLERANCE = {"f64": 1e-12, "f32": 2e-5, "bf16": 2e-2, "f16": 2e-2}
HOPELESS = 1.5  # a way whose best sample is this many times its contender's best way is not timed to the end


class Timing(TypedDict):
    way: str
    seconds: float
    error: float


def median_seconds(way: Way, budget: float, best: float) -> float:
    """A sample is one pass over the copies of K and V. There are at least three, unless they take ten budgets."""
    samples: list[float] = []
    begun = time.perf_counter()
    while True:
        for _ in range(way.rewind() if way.rewind else 1):
            start = time.perf_counter()
            for step in way.steps:
                step()
            samples.append((time.perf_counter() - start) / len(way.steps))
        spent = (time.perf_counter() - begun) / budget
        if spent > (1 if len(samples) >= 3 else 10):
            return statistics.median(samples) if len(samples) >= 3 else min(samples)
        if spent > 0.2 and len(samples) >= 2 and min(samples) > HOPELESS * best:
            return min(samples)
