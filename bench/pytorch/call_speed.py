#!/usr/bin/env python3
"""The peers' workloads through attile.scaled_dot_product_attention, beside the same workloads in C++.

Python pays for all that a user's call does: checks, allocating the results, reading a mask, and autograd. The two take
turns, and each's time is the lowest of its rounds' medians.
"""

from __future__ import annotations

import argparse
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right

import attile
import native
from case import Case
from torch_peer import DTYPES, as_array, training_way
from ways import Contender, Way
from worker import better_timings
from workload import DROPOUT, Array, Workload, read_workloads

TARGET, SHORTEST = 0.9, 1e-4  # of the speed in C++, for workloads that take at least so many seconds
# The signature has no word for these, so they have no target. All but a softcap are timed in the nearest form that it
# has, a dense bias or a padded batch, although that is more work than the C++ side does.
UNSAYABLE = ("softcap", "alibi", "rule", "relative", "packed")


def mask_for(w: Workload) -> tuple[str, Tensor | None]:
    """The plainest attn_mask that says the workload, and its name."""
    if w.adds_to_scores:
        return "float", torch.tensor(w.bias(), requires_grad=w.learns_bias)
    if w.window or w.is_ragged:
        keep = torch.tensor(w.visible())
        if w.extra == "packed":  # as a padded batch
            keep = keep & (torch.arange(w.queries)[:, None] < torch.tensor(w.query_lengths())[:, None, None, None])
        return "bool", keep
    if w.causal and 1 < w.queries != w.keys:
        return "causal_lower_right", causal_lower_right(w.queries, w.keys)
    return "", None


def package_ways(case: Case) -> Iterator[Way]:
    w = case.w

    def tensor(x: Array) -> Tensor:
        return torch.from_numpy(x).view(DTYPES[w.dtype]).requires_grad_(w.is_training)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attile.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, enable_gqa=grouped)

    label, mask = mask_for(w)
    dropout, grouped = DROPOUT * (w.extra == "dropout"), w.heads > w.kv_heads
    is_causal = bool(w.causal and w.queries > 1 and mask is None)
    q = tensor(case.stored(case.q, w.dtype, w.layout))
    caches = [(tensor(k), tensor(v)) for k, v in case.caches(w.dtype, w.layout)]
    if w.is_training:
        yield training_way(
            label, attend, [q, *caches[0], *[mask] * w.learns_bias], torch.tensor(w.d_out(), dtype=q.dtype)
        )
    else:
        steps = [functools.partial(attend, q, k, v) for k, v in caches]
        yield Way(label, steps, lambda: as_array(steps[0]()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="bench/peers' adapter for attile")
    parser.add_argument("--only", default="", help="a regular expression over 'name group'")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each side in each round")
    args = parser.parse_args()
    threadpool_limits(1, "blas")  # or NumPy's threads would spin after each check
    torch.set_num_threads(args.threads)
    sides: dict[str, Contender] = {"C++": functools.partial(native.our_ways, args.library), "Python": package_ways}

    print("| workload | attn_mask | C++ ms | Python ms | speed kept | target |\n|---|---|--:|--:|--:|---|")
    for w in read_workloads(Path(native.__file__).with_name("workloads.csv"), args.threads):
        if w.extra == "softcap" or not re.search(args.only, f"{w.name} {w.group}"):
            continue
        case = Case(w, *w.inputs())
        answer = w.answer(case.q, case.k, case.v)
        best, label = dict.fromkeys(sides, math.inf), ""
        for name in [*sides] * args.rounds:
            if not (timings := list(better_timings(name, sides[name], case, answer, args.seconds, math.inf))):
                raise SystemExit(1)  # it has said what was wrong
            best[name], label = min(best[name], timings[-1]["seconds"]), timings[-1]["way"]
        kept = best["C++"] / best["Python"]
        verdict = "none" if best["C++"] < SHORTEST or w.extra in UNSAYABLE else "met" if kept >= TARGET else "MISSED"
        times = " | ".join(f"{seconds * 1e3:.4g}" for seconds in best.values())
        print(f"| {w.name} | {label} | {times} | {kept:.0%} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
