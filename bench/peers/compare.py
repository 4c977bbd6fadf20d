#!/usr/bin/env python3
"""Time attention implementations side by side, on the same inputs, checked against float64.

Contenders take turns on each workload, and a contender's time is the lowest of its rounds' medians.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import re
from pathlib import Path

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from case import Case
from draw import EXAMPLE, draw, shape_named
from limits import measure_limits
from report import report
from results import HEADLINE_GROUPS, Results
from worker import BUILT_IN, Worker, short
from workload import Workload, read_workloads

WORKLOADS = Path(__file__).with_name("workloads.csv")


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("peers", nargs="*", help=f"{', '.join(BUILT_IN)} or a library's path; @PYTHON picks an interpreter")
    add("--ours", help="the library whose speed-up over the fastest peer is reported")
    add("--limits", type=Path, metavar="PROGRAM", help="print_limits, for attile's share of the limit that binds")
    add("--skip", default="$^", help="a regular expression over the peers' names, to leave some out")
    add("--only", default="", help="a regular expression over 'name group'")
    add("--headline", action="store_true", help=f"only the groups {', '.join(HEADLINE_GROUPS)}")
    add("--threads", type=int, default=2, help="for the workloads of a file")
    add("--seed", type=int, default=0, help="for --draw")
    add("--gflop", type=float, default=2, help="for --draw: the most work of a shape, for each thread")
    add("--rounds", type=int, help="by default 3, or 1 for --draw")
    add("--seconds", type=float, help="for each way in each round; by default 0.1, or 0.04 for --draw")
    add("--json", type=Path, help="also save the results here, after each workload")
    add("--chart", type=Path, help="also draw the speed-ups here, as SVG or PNG")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--workloads", type=Path, default=WORKLOADS)
    add("--draw", type=int, metavar="COUNT", help="draw this many shapes")
    add("--shape", nargs="+", metavar="NAME", help=f"such as {EXAMPLE}")
    add("--reuse", type=Path, metavar="JSON", help="time attile alone, beside the peers' saved times")
    add("--show", type=Path, metavar="JSON", help="time nothing: report saved results")
    return parser


def starting_results(args: argparse.Namespace) -> Results:
    """The chosen workloads, with whatever is not to be measured again."""
    if args.reuse or args.show:
        results = Results.load(args.reuse or args.show)
    elif args.draw:
        results = Results(draw(args.draw, args.seed, args.gflop))
    elif args.shape:
        results = Results([shape_named(name) for name in args.shape])
    else:
        results = Results(read_workloads(args.workloads, args.threads))
    chosen = [w for w in results.workloads if w.group in HEADLINE_GROUPS or not args.headline]
    results.workloads = [w for w in chosen if re.search(args.only, f"{w.name} {w.group}")]
    if not results.workloads:
        raise ValueError(f"no workload matches {args.only!r}")
    if args.reuse:
        results.timings.pop(results.ours, None)
        results.versions.pop(results.ours, None)
        results.is_one_run = False
    return results


def take_turns(workers: list[Worker], w: Workload, seconds: float, results: Results) -> None:
    case = Case(w, *w.inputs())
    answer = w.answer(case.q, case.k, case.v)
    for worker in workers:
        best = results.timings[worker.name]
        leader = None if worker.is_ours else results.fastest_peer(w)
        found = worker.time(case, answer, seconds, 3 * leader[1]["seconds"] if leader else math.inf)
        if not found and worker.is_ours:
            raise SystemExit(f"{w.name}: {worker.name} gave no right answer")
        if found and (w.name not in best or found["seconds"] < best[w.name]["seconds"]):
            best[w.name] = found


def measure(args: argparse.Namespace, results: Results) -> None:
    peers = [] if args.reuse else [spec for spec in args.peers if not re.search(args.skip, short(spec))]
    for threads in sorted({w.threads for w in results.workloads}):
        if args.limits and str(threads) not in results.limits:
            results.limits[str(threads)] = measure_limits(args.limits, threads)
    with contextlib.ExitStack() as stack:
        specs = peers + [args.ours] * bool(args.ours)
        workers = [stack.enter_context(contextlib.closing(Worker(spec, spec == args.ours))) for spec in specs]
        results.ours = short(args.ours or "")
        for worker in workers:
            results.timings[worker.name], results.versions[worker.name] = {}, worker.version
        for w in tqdm(results.workloads * (args.rounds or (1 if args.draw else 3)), disable=None, leave=False):
            take_turns(workers, w, args.seconds or (0.04 if args.draw else 0.1), results)
            if args.json:
                results.save(args.json)


def main() -> None:
    parser = argument_parser()
    args = parser.parse_args()
    threadpool_limits(1)  # or NumPy's threads would spin beside the first contender
    try:
        results = starting_results(args)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if not args.show:
        measure(args, results)
    report(results, sum(w.group in HEADLINE_GROUPS for w in read_workloads(WORKLOADS, args.threads)))
    if args.chart:
        from chart import draw_chart  # matplotlib is slow to import

        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
