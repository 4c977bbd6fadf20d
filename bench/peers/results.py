"""What a run measured, as it is saved."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from limits import Limits
from timing import Timing
from workload import Workload

HEADLINE_GROUPS = ("small", "f32", "bf16", "masked", "decode", "train")


class Race(NamedTuple):
    """attile and the fastest peer, on one workload."""

    w: Workload
    ours: Timing
    peer: str
    theirs: Timing

    @property
    def speed_up(self) -> float:
        return self.theirs["seconds"] / self.ours["seconds"]


@dataclass
class Results:
    workloads: list[Workload]
    ours: str = ""
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)  # by contender, then by workload
    versions: dict[str, str] = field(default_factory=dict)
    limits: dict[str, Limits] = field(default_factory=dict)  # by the number of threads
    is_one_run: bool = True

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    @staticmethod
    def load(path: Path) -> Results:
        saved = json.loads(path.read_text())
        return Results(**saved | {"workloads": [Workload(**w) for w in saved["workloads"]]})

    def found(self, w: Workload) -> dict[str, Timing]:
        return {name: timings[w.name] for name, timings in self.timings.items() if w.name in timings}

    def fastest_peer(self, w: Workload) -> tuple[str, Timing] | None:
        peers = [(name, timing) for name, timing in self.found(w).items() if name != self.ours]
        return min(peers, key=lambda peer: peer[1]["seconds"], default=None)

    def race(self, w: Workload) -> Race | None:
        ours, peer = self.found(w).get(self.ours), self.fastest_peer(w)
        return Race(w, ours, *peer) if ours and peer else None

    def races(self) -> list[Race]:
        return [race for w in self.workloads if (race := self.race(w))]

    def conditions(self) -> str:
        cpus = {limits["cpu"] for limits in self.limits.values()}
        threads = " and ".join(map(str, sorted({w.threads for w in self.workloads})))
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        text = f"{''.join(f'{cpu}, ' for cpu in cpus)}threads: {threads}; {versions}."
        return text + "\nNOT ONE RUN: the peers' times are from an earlier one." * (not self.is_one_run)


def geomean(races: list[Race]) -> float:
    return statistics.geometric_mean(race.speed_up for race in races)
