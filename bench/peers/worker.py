"""One contender in a process of its own, which is stopped between its turns so that no idle thread of it spins."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from threadpoolctl import threadpool_limits

import native
from case import Case
from timing import TOLERANCE, Timing, median_seconds
from training import kept_by_each_way, training_error
from ways import Contender, peer_ways
from workload import Array

BUILT_IN = ("torch", "ort", "ggml", "openvino")


def better_timings(
    name: str, contender: Contender, case: Case, answer: Array, budget: float, hopeless: float
) -> Iterator[Timing]:
    """Each way that gives the right answer sooner than those before it."""
    w, best = case.w, math.inf
    kept = kept_by_each_way(contender, case) if w.extra == "dropout" else {}
    for way in contender(case):
        way.steps[0]()
        if not w.is_training:
            error = w.error(way.result(), answer)
        else:
            error = training_error(case, way.result(), way.gradients(), kept.get(way.label)) if way.gradients else 1
        if not error < TOLERANCE[w.dtype]:
            print(f"{w.name}: {name} {way.label} is wrong (error {error:.1e})", file=sys.stderr)
        elif (seconds := median_seconds(way, budget, min(hopeless, 1.5 * best))) < best:
            best = seconds
            yield Timing(way=way.label, seconds=seconds, error=error)


def send(stream: BinaryIO, message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def serve(name: str, is_ours: bool) -> None:
    """Sends the version. Then for each case that it reads: ever better timings, and None."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints stays out of the replies
    threadpool_limits(1)  # only NumPy's is loaded yet; its threads would spin after each check
    contender: Contender
    if name in BUILT_IN:
        module = importlib.import_module(f"{name}_peer")
        contender, version = module.ways, module.VERSION
    else:
        contender, version = functools.partial(native.our_ways if is_ours else native.ways, name), native.version(name)
    if not is_ours:
        contender = functools.partial(peer_ways, contender)
    gc.freeze()
    send(replies, str(version))
    while True:
        for timing in better_timings(short(name), contender, *pickle.load(sys.stdin.buffer)):
            send(replies, timing)
        gc.collect()
        send(replies, None)


def short(spec: str) -> str:
    return Path(spec.partition("@")[0]).stem


class Worker:
    """`spec` is a built-in name or a library's path, optionally followed by @PYTHON."""

    def __init__(self, spec: str, is_ours: bool) -> None:
        contender, _, python = spec.partition("@")
        self.name, self.is_ours = short(spec), is_ours
        self.command = [python or sys.executable, __file__, contender, "ours" if is_ours else "peer"]
        self.start()

    def start(self) -> None:
        # In a process group of its own, so that the system ends a stopped worker if, and only if, this process ends.
        process: Any = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=os.setpgrp
        )
        self.process = process
        self.version: str = pickle.load(self.process.stdout)
        self.process.send_signal(signal.SIGSTOP)

    def time(self, case: Case, answer: Array, budget: float, hopeless: float) -> Timing | None:
        """The fastest way. If a peer crashes, the ways that it had finished still count."""
        best = None
        self.process.send_signal(signal.SIGCONT)
        try:
            send(self.process.stdin, (case, answer, budget, hopeless))
            while timing := pickle.load(self.process.stdout):
                best = timing
            self.process.send_signal(signal.SIGSTOP)
        except (EOFError, BrokenPipeError):
            print(f"{case.w.name}: {self.name} crashed, with status {self.process.wait()}", file=sys.stderr)
            self.start()
        return best

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        serve(sys.argv[1], sys.argv[2] == "ours")
