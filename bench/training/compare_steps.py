"""Times a whole training step (forward, loss, backward, clipping and AdamW) in attile and in PyTorch.

The contenders take turns, so that a drift in the machine's speed hits them all. Each gets the lowest of its rounds'
medians, and attile is compared with the faster of PyTorch's eager and compiled steps.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from step_workloads import WORKLOADS, StepWorkload
from torch_step import make_step

TARGET = 1.5
Timer = Callable[[int], list[float]]  # takes that many steps


def race(timers: dict[str, Timer], steps: int, rounds: int) -> dict[str, float]:
    medians: dict[str, list[float]] = {name: [] for name in timers}
    for timer in timers.values():
        timer(2)  # compiles, and touches all the memory
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(0.25)  # until the last one's idle threads stop spinning
            medians[name].append(statistics.median(timer(steps)))
    return {name: min(times) for name, times in medians.items()}


def measure(work: StepWorkload, args: argparse.Namespace) -> dict[str, float]:
    command = [args.program.resolve(), json.dumps(work._asdict() | {"threads": args.threads})]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:

        def answer() -> str:
            return (ours.stdout and ours.stdout.readline()) or sys.exit(f"{args.program} failed")

        def time_ours(steps: int) -> list[float]:
            print(steps, file=ours.stdin, flush=True)
            return list(json.loads(answer()))

        our_parameters = int(answer())
        timers: dict[str, Timer] = {"attile": time_ours}
        for way in args.ways:
            step, parameters = make_step(work, compiled=way == "compiled")
            if parameters != our_parameters:
                sys.exit(f"The models differ: PyTorch's has {parameters} parameters, and attile's {our_parameters}")
            timers[way] = partial(timeit.Timer(step).repeat, number=1)
        return race(timers, work.steps, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench training", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--ways", nargs="+", choices=["eager", "compiled"], default=["eager", "compiled"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be positive")
    torch.set_num_threads(args.threads)

    print(f"Milliseconds a step on {args.threads} threads, with PyTorch {torch.__version__}. The target is {TARGET}x.")
    print(f"{'':14}", *(f"{name:>10}" for name in ["attile", *args.ways, "speed-up"]))
    for name in args.workloads:
        seconds = measure(WORKLOADS[name], args)
        ratio = min(seconds[way] for way in args.ways) / seconds["attile"]
        times = (f"{1e3 * each:10.2f}" for each in seconds.values())
        print(f"{name:14}", *times, f"{ratio:9.2f}x", "" if ratio >= TARGET else " below the target", flush=True)


if __name__ == "__main__":
    main()
