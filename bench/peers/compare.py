#!/usr/bin/env python3
"""Time attention implementations side by side, on the same inputs, checked against float64.

Each contender runs alone in a fresh process, so no idle thread pool spins beside another.
Rounds take turns, and a contender's time is the lowest of its rounds' medians.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import math
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import TypedDict

import native
from training import kept_by_each_way, training_error
from ways import Contender, peer_ways
from workload import Workload, read_workloads

BUILT_IN = ("torch", "ort", "ggml")
TOLERANCE = {"f32": 2e-5, "bf16": 2e-2, "f16": 2e-2}


class Timing(TypedDict):
    way: str
    seconds: float
    error: float


def contender_named(name: str, is_ours: bool) -> Contender:
    ways = importlib.import_module(f"{name}_peer").ways if name in BUILT_IN else functools.partial(native.ways, name)
    return ways if is_ours else functools.partial(peer_ways, ways)


def time_ways(name: str, contender: Contender, w: Workload, threads: int) -> Timing | None:
    """The contender's fastest way that gives the right answer."""
    q, k, v = w.inputs()
    best: Timing | None = None
    kept = kept_by_each_way(contender, w, k, threads) if w.extra == "dropout" else {}
    for label, run, result, gradients in contender(w, q, k, v, threads):
        run(0)
        if w.is_training:
            error = training_error(w, (q, k, v), result(), gradients(), kept.get(label)) if gradients else math.inf
        else:
            error = w.error(q, k, v, result())
        if not error < TOLERANCE[w.dtype]:
            print(f"{w.name}: {name} {label} is wrong (error {error:.1e})", file=sys.stderr)
            continue
        samples: list[float] = []
        copies, deadline = w.copies, time.perf_counter() + 0.3
        while (len(samples) < 3 and sum(samples) < 2) or time.perf_counter() < deadline:
            start = time.perf_counter()
            for i in range(copies):
                run(i)
            samples.append((time.perf_counter() - start) / copies)
        seconds = statistics.median(samples)
        if best is None or seconds < best["seconds"]:
            best = Timing(way=label, seconds=seconds, error=error)
    return best


def measure(args: argparse.Namespace, spec: str) -> dict[str, Timing | None]:
    """`spec` is a built-in name or a library's path, optionally followed by @PYTHON."""
    contender, _, python = spec.partition("@")
    command = [python or sys.executable, __file__, "--worker", contender, "--only", args.only]
    command += ["--workloads", str(args.workloads), "--threads", str(args.threads)]
    command += ["--ours", contender] * (spec == args.ours)
    found: dict[str, Timing | None] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return found


def rates(w: Workload, timing: Timing) -> list[str]:
    nanoseconds = timing["seconds"] * 1e9
    return [f"{w.flops / nanoseconds:.0f}", f"{w.kv_bytes / nanoseconds:.1f}" if w.is_decode else ""]


def report(workloads: list[Workload], results: dict[str, dict[str, Timing]], ours: str | None) -> None:
    head = [f"{name} ms" for name in results] + ["fastest peer", "its GFLOP/s", "its GB/s"]
    head += ["our GFLOP/s", "our GB/s", "our error", "speed-up"] * bool(ours)
    print("| workload | " + " | ".join(head) + " |\n|" + "---|" * (len(head) + 1))
    ratios: dict[str, list[float]] = {}
    for w in workloads:
        found = {name: timings[w.name] for name, timings in results.items() if w.name in timings}
        cells = [f"{found[name]['seconds'] * 1e3:.4g}" if name in found else "-" for name in results]
        _, peer = min(((timing["seconds"], name) for name, timing in found.items() if name != ours), default=(0, ""))
        cells += [f"{peer} {found[peer]['way']}", *rates(w, found[peer])] if peer else ["-"] * 3
        if ours in found:
            cells += [*rates(w, found[ours]), f"{found[ours]['error']:.1e}"]
            if peer:
                ratios.setdefault(w.group, []).append(found[peer]["seconds"] / found[ours]["seconds"])
                cells.append(f"{ratios[w.group][-1]:.2f}")
        print(f"| {w.name} | " + " | ".join(cells + ["-"] * (len(head) - len(cells))) + " |")
    print()
    for group, values in ratios.items():
        summary = f"geomean {statistics.geometric_mean(values):.2f}x, worst {min(values):.2f}x"
        print(f"{group}: {summary}, on {len(values)} of {sum(w.group == group for w in workloads)} workloads")


def short(spec: str) -> str:
    return Path(spec.partition("@")[0]).stem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", help="torch, ort, ggml or a library; NAME@PYTHON picks an interpreter")
    parser.add_argument("--ours", help="the library whose speed-up over the fastest peer is reported")
    parser.add_argument("--skip", default="$^", help="a regular expression over the peers' names, to leave some out")
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.csv"))
    parser.add_argument("--only", default="", help="a regular expression over 'name group'")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the raw results here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    workloads = [w for w in read_workloads(args.workloads) if re.search(args.only, f"{w.name} {w.group}")]
    if not workloads:
        parser.error(f"no workload matches {args.only!r}")
    if args.worker:
        contender = contender_named(args.worker, args.worker == args.ours)
        print(json.dumps({w.name: time_ways(short(args.worker), contender, w, args.threads) for w in workloads}))
        return

    specs = [spec for spec in args.peers if not re.search(args.skip, short(spec))] + [args.ours] * bool(args.ours)
    results: dict[str, dict[str, Timing]] = {short(spec): {} for spec in specs}
    for turn in range(args.rounds):
        for spec in specs:
            print(f"round {turn + 1} of {args.rounds}: {short(spec)}", file=sys.stderr)
            best = results[short(spec)]
            for name, found in measure(args, spec).items():
                if found and (name not in best or found["seconds"] < best[name]["seconds"]):
                    best[name] = found
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    report(workloads, results, args.ours and short(args.ours))


if __name__ == "__main__":
    main()
