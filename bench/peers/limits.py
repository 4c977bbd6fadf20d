"""The least time that the machine allows a workload."""

from __future__ import annotations

import ctypes as ct
import functools
import json
import os
import subprocess
import timeit
from pathlib import Path
from typing import TypedDict

from workload import Workload


class Limits(TypedDict):
    cpu: str
    fma: float  # float operations a second
    bf16_dot: float  # the same, or 0 without that instruction
    memory: float  # bytes a second
    warm: list[tuple[int, float]]  # bytes that are read over and over, and bytes a second
    call: float  # the seconds of an empty native call from Python


def measure_limits(program: Path, threads: int) -> Limits:
    environment = os.environ | {"ATTILE_NUM_THREADS": str(threads)}
    limits: Limits = json.loads(subprocess.run([program], env=environment, stdout=subprocess.PIPE, check=True).stdout)
    limits["call"] = min(timeit.repeat(functools.partial(ct.CDLL(None).free, ct.c_void_p()), number=1000)) / 1000
    return limits


def least_time(w: Workload, limits: Limits) -> tuple[float, str]:
    """The seconds, and the name of the limit that binds."""
    arithmetic = (w.flops / limits["fma"] * (2 if w.dtype == "f64" else 1), "FMA")
    if w.dtype == "bf16" and limits["bf16_dot"] > limits["fma"]:
        arithmetic = (w.flops / limits["bf16_dot"], "bf16 dot")
    reading = (w.kv_bytes / limits["memory"], "memory")
    if not w.is_cold:
        rate = max([limits["memory"], *(rate for size, rate in limits["warm"] if 2 * size > w.all_bytes)])
        reading = (w.all_bytes / rate, "cache")
    seconds, name = max(arithmetic, reading)
    return limits["call"] + seconds, name if seconds > limits["call"] else "call"
