"""Sets each case of variants_bench beside its PyTorch forms, which must give the same output."""

import argparse
import ctypes
import importlib
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from forms import Forms, Run

LARGEST_ERROR = 1e-3  # of the output's norm


def keep_freed_memory() -> None:
    """Spares PyTorch the page faults of each new result, since attile writes to one that is already there."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def best_milliseconds(run: Run) -> float:
    first = timeit.timeit(run, number=1)
    return 1e3 * min(first, *timeit.repeat(run, number=1, repeat=min(max(int(0.3 / first), 1), 20)))


def time_forms(forms: Forms, folder: Path) -> dict[str, float]:
    arrays = {file.stem: torch.tensor(np.load(file)) for file in folder.glob("*.npy")}
    expected = arrays.pop("out")
    times = {}
    for label, run in forms(arrays):
        error = float((run().reshape(expected.shape) - expected).norm() / expected.norm())
        if not error <= LARGEST_ERROR:
            sys.exit(f"{folder.parent.name}: the output of '{label}' differs from attile's by {error:.1e}")
        times[label] = best_milliseconds(run)
    return times


def time_attile(program: Path, case: str, folder: str) -> tuple[float, int]:
    """Milliseconds and threads. The case's arrays are left in the folder."""
    command = [str(program), f"--benchmark_filter=^{case}/", "--benchmark_format=json"]
    results = json.loads(subprocess.check_output(command, env=os.environ | {"ATTILE_BENCH_ARRAYS": folder}))
    return results["benchmarks"][0]["real_time"], int(results["context"]["threads"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built variants_bench")
    parser.add_argument("--only", default="", help="the start of <family>/<name>")
    parser.add_argument("--tokens", type=int, nargs="+", default=[4096, 32768])
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_grad_enabled(False)

    for module in sorted(Path(__file__).parent.glob("*_torch.py")):
        family, gains = module.stem.removesuffix("_torch"), []
        for name, forms in importlib.import_module(module.stem).FORMS.items():
            for tokens in args.tokens if f"{family}/{name}".startswith(args.only) else []:
                case = f"{family}/{name}/{tokens}"
                with tempfile.TemporaryDirectory() as folder:
                    ours, threads = time_attile(args.program, case, folder)
                    torch.set_num_threads(threads)
                    torch.compiler.reset()
                    times = time_forms(forms, Path(folder, case))
                gains.append(min(times.values()) / ours)
                theirs = ", ".join(f"{label} {time:.3g}" for label, time in sorted(times.items(), key=lambda x: x[1]))
                print(f"{case:<30} {gains[-1]:5.2f}x   attile {ours:.3g} ms; PyTorch: {theirs}", flush=True)
        if gains:
            print(f"{family}: geometric mean {geometric_mean(gains):.2f}x, worst {min(gains):.2f}x")


if __name__ == "__main__":
    main()
