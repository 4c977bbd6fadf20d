"""A contender yields every way in which its users could run a workload, and its fastest way counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workload import Array, Workload


class Gradients(NamedTuple):
    q: Array
    k: Array
    v: Array
    bias: Array | None = None  # [heads, queries, keys], or for a relative bias that or [heads, diagonals]


class Way(NamedTuple):
    label: str
    run: Callable[[int], object]  # attends over the K/V copy with this index
    result: Callable[[], Array]  # the last output, as [batch, heads, queries, dim]
    gradients: Callable[[], Gradients] | None = None  # the last ones, of a training step


Contender = Callable[[Workload, Array, Array, Array, int], Iterator[Way]]  # workload, Q, K, V, threads


def aligned(x: Array) -> Array:
    """A fresh copy on a cache-line boundary, as the peers' own allocators give."""
    raw = np.empty(x.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def padded(sequences: Sequence[Array], tokens: int) -> Array:
    """Sequences of [1, heads, length, dim] as one batch."""
    return np.concatenate([np.pad(x, ((0, 0), (0, 0), (0, tokens - x.shape[2]), (0, 0))) for x in sequences])


def one_by_one(contender: Contender, w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    """Packed sequences as one call each, which wastes no work on padding."""

    def alone(b: int, length: int) -> Iterator[Way]:
        sequence = replace(w, group="", batch=1, queries=length, keys=length, extra="")
        sq, sk, sv = (np.ascontiguousarray(x[b : b + 1, :, :length]) for x in (q, k, v))
        return contender(sequence, sq, sk, sv, threads)

    def joined(parts: Sequence[Way]) -> Way:
        return Way(
            f"{parts[0].label} one by one",
            lambda i: [part.run(i) for part in parts],
            lambda: padded([part.result() for part in parts], w.queries),
        )

    return map(joined, zip(*(alone(b, int(n)) for b, n in enumerate(w.key_lengths())), strict=True))


def widened(contender: Contender, w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    """A half type as float32, with the conversion untimed."""
    wide = replace(w, dtype="f32")
    copies = wide.copies

    def rotated(way: Way) -> Way:
        return way._replace(run=lambda i: way.run(i % copies))

    return map(rotated, contender(wide, q, k, v, threads))


def peer_ways(contender: Contender, w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    """A peer's own ways, and those that any peer's users have. attile gets only its own."""
    yield from contender(w, q, k, v, threads)
    if w.extra == "packed":
        yield from one_by_one(contender, w, q, k, v, threads)
    if w.dtype == "f16":
        yield from widened(contender, w, q, k, v, threads)
