"""Shapes that nobody has tuned to. A shape's name says all of it, so that it can be run again."""

from __future__ import annotations

import math
import random
import re

from workload import Workload

MOST_TOKENS = 50_000
MOST_BYTES = 64 << 20  # of Q, K, V and the output
MOST_PAIRS = 1 << 24  # of one head, since most peers need a whole mask
DIMS = (16, 24, 32, 40, 48, 64, 64, 72, 80, 96, 112, 128, 128, 160, 192, 256, 320, 384, 512)
NAME = re.compile(
    r"b(?P<batch>\d+)-h(?P<heads>\d+)/(?P<kv_heads>\d+)-q(?P<queries>\d+)-k(?P<keys>\d+)-d(?P<dim>\d+)"
    r"-(?P<dtype>f64|f32|bf16|f16)-t(?P<threads>\d+)"
    r"(?P<causal>-causal)?(-(?P<layout>token_major|sliced))?(?P<unaligned>-unaligned)?(?P<peaked>-peaked)?"
)
EXAMPLE = "b1-h12/4-q17-k4097-d72-bf16-t2-causal-token_major-unaligned-peaked"


def shape_named(name: str) -> Workload:
    found = NAME.fullmatch(name)
    if not found:
        raise ValueError(f"{name!r} is not a shape such as {EXAMPLE}, whose last four parts are optional")
    sizes = [int(found[field]) for field in ("batch", "heads", "kv_heads", "queries", "keys", "dim", "threads")]
    batch, heads, kv_heads, queries, keys, dim, threads = sizes
    if 0 in sizes or heads % kv_heads or (found["causal"] and queries > keys):
        raise ValueError(f"{name}: sizes are positive, K/V heads divide the heads, and causal needs queries <= keys")
    return Workload(
        *(name, "drawn", batch, heads, kv_heads, queries, keys, dim),
        dtype=found["dtype"],
        causal=bool(found["causal"]),
        window=0,
        extra="",
        threads=threads,
        layout=found["layout"] or "",
        unaligned=bool(found["unaligned"]),
        peaked=bool(found["peaked"]),
    )


def draw_one(rng: random.Random, kind: str) -> Workload:
    def spread(low: int, high: int) -> int:
        """Evenly over the logarithm."""
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    def tokens(low: int) -> int:
        count, tile = spread(low, MOST_TOKENS), rng.choice((16, 48, 64, 128, 256))
        return count // tile * tile + rng.choice((1, 1, 2, 3)) if count > tile and rng.random() < 0.4 else count

    def sometimes(word: str, chance: float) -> str:
        return f"-{word}" * (rng.random() < chance)

    keys = tokens(1 if kind in ("self", "cross") else 32)
    queries = {"self": keys, "one": 1, "few": spread(2, 32), "cross": tokens(1)}[kind]
    heads = spread(1, 64)
    kv_heads = heads if rng.random() < 0.3 else rng.choice([n for n in range(1, heads + 1) if heads % n == 0])
    dim = rng.choice(DIMS) if rng.random() < 0.9 else spread(16, 512)
    dtype = rng.choices(("f32", "bf16", "f16", "f64"), (9, 6, 3, 2))[0]
    name = f"b{rng.choice((1, 1, spread(2, 16)))}-h{heads}/{kv_heads}-q{queries}-k{keys}-d{dim}-{dtype}"
    name += f"-t{rng.choice((1, 2, 2))}" + sometimes("causal", 0.6 * (queries <= keys))
    name += rng.choice(("", "", "-token_major", "-sliced")) + sometimes("unaligned", 0.25) + sometimes("peaked", 0.2)
    return shape_named(name)


def draw(count: int, seed: int, most_gflop: float) -> list[Workload]:
    """`most_gflop` bounds each thread's work, with hidden pairs, and with a softmax counted as 32 dims."""
    rng, drawn = random.Random(seed), dict[str, Workload]()
    while len(drawn) < count:
        kind = rng.choices(("self", "few", "one", "cross"), (6, 8, 3, 3))[0]
        while True:
            w = draw_one(rng, kind)
            work = 4e-9 * w.batch * w.heads * w.queries * w.keys * (w.dim + 32) * (2 if w.dtype == "f64" else 1)
            if work <= most_gflop * w.threads and w.all_bytes <= MOST_BYTES and w.queries * w.keys <= MOST_PAIRS:
                break
        drawn[w.name] = w
    return list(drawn.values())
