"""A contender yields every way in which its users could run a workload, and its fastest way counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from case import Case
from workload import Array

Step = Callable[[], object]


class Gradients(NamedTuple):
    q: Array
    k: Array
    v: Array
    bias: Array | None = None  # [heads, queries, keys], or for a relative bias that or [heads, diagonals]


class Way(NamedTuple):
    label: str
    steps: Sequence[Step]  # each attends over one copy of K and V
    result: Callable[[], Array]  # the output of the first step, just run, as [batch, heads, queries, dim]
    gradients: Callable[[], Gradients] | None = None  # the same for a training step
    # If steps grow their caches: shortens those of so many steps, and says how often each may then run.
    rewind: Callable[[int], int] | None = None


Contender = Callable[[Case], Iterator[Way]]


def padded(sequences: Sequence[Array], tokens: int) -> Array:
    """Sequences of [1, heads, length, dim] as one batch."""
    return np.concatenate([np.pad(x, ((0, 0), (0, 0), (0, tokens - x.shape[2]), (0, 0))) for x in sequences])


def one_by_one(contender: Contender, case: Case) -> Iterator[Way]:
    """Packed sequences as one call each, which wastes no work on padding."""
    w = case.w

    def alone(b: int, length: int) -> Iterator[Way]:
        sequence = replace(w, group="one by one", batch=1, queries=length, keys=length, extra="")
        return contender(Case(sequence, *(x[b : b + 1, :, :length].copy() for x in (case.q, case.k, case.v))))

    def joined(parts: Sequence[Way]) -> Way:
        steps = [part.steps[0] for part in parts]
        return Way(
            f"{parts[0].label} one by one",
            [lambda: [step() for step in steps]],
            lambda: padded([part.result() for part in parts], w.queries),
        )

    return map(joined, zip(*(alone(b, int(n)) for b, n in enumerate(w.key_lengths())), strict=True))


def folded(contender: Contender, case: Case) -> Iterator[Way]:
    """The heads of a group as more rows of one head, which then reads its K and V once."""
    w, group = case.w, case.w.heads // case.w.kv_heads
    rows = replace(w, heads=w.kv_heads, queries=group * w.queries, folds=group)

    def unfolded(way: Way) -> Way:
        return way._replace(label=f"{way.label} folded", result=lambda: way.result().reshape(case.q.shape))

    return map(unfolded, contender(replace(case, w=rows, q=case.q.reshape(w.batch, w.kv_heads, -1, w.dim))))


def peer_ways(contender: Contender, case: Case) -> Iterator[Way]:
    """A peer's own ways, and those that any peer's users have. attile gets only its own."""
    w = case.w
    if w.heads > w.kv_heads and not w.extra and (not w.causal or 4 * w.queries <= w.keys):
        yield from folded(contender, case)
    yield from contender(case)
    if w.extra == "packed":
        yield from one_by_one(contender, case)
