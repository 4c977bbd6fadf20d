"""Time attile's operations, through each interface, beside PyTorch's fastest way. All are checked against float64."""

from __future__ import annotations

import argparse
import contextlib
import csv
import ctypes as ct
import functools
import itertools
import math
import re
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from timing import TOLERANCE, median_seconds
from torch_operations import OPERATIONS
from ways import Way

DTYPES = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16}
RIVALS = {"views": "by rows", "tensors": "by rows", "eigen": "by columns"}  # PyTorch gets each interface's layout
LAYERS = ("linear", "layer_norm", "rms_norm")
REST = 0.01  # seconds, until the other side's idle threads have stopped spinning


class Row(NamedTuple):
    operation: str
    dtype: str
    inputs: str  # shapes such as 1x16x64, with spaces between

    def __str__(self) -> str:
        return " ".join(self)


def our_ways(
    lib: ct.CDLL, row: Row, inputs: list[Tensor], like: Tensor, cleanup: contextlib.ExitStack
) -> Iterator[Way]:
    def way(interface: str) -> Iterator[Way]:
        out = torch.full(like.shape, torch.nan, dtype=DTYPES[row.dtype])
        texts = [ct.create_string_buffer(text.encode()) for text in (row.operation, interface, row.dtype)]
        arrays = [number for x in (out, *inputs, inputs[0], inputs[0])[:4] for number in (x.data_ptr(), *x.shape)]
        request = struct.pack("3Pq" + 4 * "P3q", *map(ct.addressof, texts), torch.get_num_threads(), *arrays)
        if handle := ct.c_void_p(lib.prepare(request)):
            cleanup.callback(lib.release, handle)
            yield Way(interface, [functools.partial(lib.run, handle)], lambda: (lib.write_out(handle), out)[1])

    for interface in RIVALS:
        yield from way(interface)


def race(lib: ct.CDLL, row: Row, rounds: int, seconds: float) -> dict[str, tuple[float, str]]:
    """The seconds and the fastest way of PyTorch in each layout, and of each interface of ours."""
    torch.manual_seed(0)
    inputs = [torch.randn(*map(int, shape.split("x"))).to(DTYPES[row.dtype]) for shape in row.inputs.split()]
    answer = next(OPERATIONS[row.operation](*(x.double() for x in inputs)))[1]()
    answer = answer.reshape(-1, *answer.shape[-2:])

    def torch_ways(inputs: list[Tensor]) -> list[Way]:
        return [Way(label, [step], step) for label, step in OPERATIONS[row.operation](*inputs)]

    torch.compiler.reset()
    with contextlib.ExitStack() as cleanup:
        contenders = {way.label: [way] for way in our_ways(lib, row, inputs, answer, cleanup)}
        contenders["by rows"] = torch_ways(inputs)
        if "eigen" in contenders:
            moved = len(inputs) if row.operation not in LAYERS else 1  # a layer keeps its weights as it likes
            contenders["by columns"] = torch_ways([x.mT.contiguous().mT for x in inputs[:moved]] + inputs[moved:])
        for way in itertools.chain(*contenders.values()):
            way.steps[0]()
            error = float(torch.dist(way.result(), answer) / answer.norm())
            if not error < TOLERANCE[row.dtype]:
                raise SystemExit(f"{row}: {way.label} is wrong (error {error:.1e})")
        best = dict.fromkeys(contenders, (math.inf, ""))
        for name, ways in list(contenders.items()) * rounds:
            time.sleep(REST)
            for way in ways:
                best[name] = min(best[name], (median_seconds(way, seconds, 1.5 * best[name][0]), way.label))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="operations_adapter.cpp, built")
    parser.add_argument("--only", default="", help="a regular expression over 'operation dtype inputs'")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.03, help="for each way in each round")
    args = parser.parse_args()
    with Path(__file__).with_name("operations.csv").open() as file:
        rows = [row for fields in csv.DictReader(file) if re.search(args.only, str(row := Row(**fields)))]
    if not rows:
        parser.error(f"no operation matches {args.only!r}")
    lib = ct.CDLL(args.library)
    lib.prepare.restype = ct.c_void_p
    torch.set_num_threads(args.threads)

    print(f"Microseconds on {args.threads} threads, and the speed-up over PyTorch {torch.__version__}.\n")
    print("| operation | PyTorch by rows | views | tensors | PyTorch by columns | eigen |\n|---|--:|--:|--:|--:|--:|")
    ratios = {}
    for row in rows:
        with torch.inference_mode():
            best = race(lib, row, args.rounds, args.seconds)
        cells = dict.fromkeys(("by rows", "views", "tensors", "by columns", "eigen"), "-")
        for name, (seconds, label) in best.items():
            if name in RIVALS:
                ratio = ratios[f"{row}, {name}"] = best[RIVALS[name]][0] / seconds
                label = f"{ratio:.2f}x" if ratio >= 1 else f"**{ratio:.3f}x, a loss**"
            cells[name] = f"{seconds * 1e6:.4g} ({label})"
        print(f"| {row} | " + " | ".join(cells.values()) + " |", flush=True)
    losses = [f"- {name}: {ratio:.3f}x" for name, ratio in ratios.items() if ratio < 1]
    print(f"\nLosses: {len(losses)} of {len(ratios)}", *losses, sep="\n")


if __name__ == "__main__":
    main()
