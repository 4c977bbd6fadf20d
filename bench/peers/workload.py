"""One attention problem: its shape, its inputs, its cost and its float64 answer."""

from __future__ import annotations

import csv
import functools
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

SOFTCAP = 50.0
RULE_SLOPE = 1 / 64  # the user's rule is score - RULE_SLOPE * |query - key|
DROPOUT = 0.1
COLD_BYTES = 192 << 20  # a decode step finds its cache in DRAM, so rotate over this much
COLD_FROM = 2 << 20  # a smaller cache is timed warm
PEAK = 16  # the standard deviation of very peaked scores; otherwise it is 1
STORED_AS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": np.uint16}  # NumPy has no bf16


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int
    dtype: str  # f64, f32, bf16 or f16
    causal: int  # the last query lines up with the last key
    window: int  # earlier keys that a query sees beside its own; 0 for all
    extra: str  # "", padding, packed, alibi, softcap, bias, rule, or one that is_training
    threads: int = 2
    layout: str = ""  # "" for contiguous [batch, heads, tokens, dim], token_major or sliced
    unaligned: bool = False  # each array starts one element past a cache line
    peaked: bool = False
    folds: int = 1  # the queries are those of this many heads, one head after another

    @property
    def is_decode(self) -> bool:
        return self.queries // self.folds <= 16 < self.keys

    @property
    def is_cold(self) -> bool:
        """K and V are read from memory, not from the CPU's caches."""
        return self.is_decode and self.kv_bytes >= COLD_FROM

    @property
    def is_triangular(self) -> bool:
        """Nothing but a peer's causal flag is needed to hide the keys."""
        return bool(self.causal) and self.folds == 1 and not self.window and not self.is_ragged

    @property
    def adds_to_scores(self) -> bool:
        return self.extra in ("alibi", "rule") or self.has_dense_bias

    @property
    def is_training(self) -> bool:
        """Forward and backward: plain, with dropout, or with a learned bias."""
        return self.extra in ("backward", "dropout") or self.learns_bias

    @property
    def learns_bias(self) -> bool:
        """A dense one, or one number for each head and distance."""
        return self.extra in ("learned", "relative")

    @property
    def has_dense_bias(self) -> bool:
        return self.extra == "bias" or self.learns_bias

    @property
    def is_ragged(self) -> bool:
        """With padding, sequences differ in their keys. Packed ones differ in their queries too."""
        return self.extra in ("padding", "packed")

    @property
    def element_bytes(self) -> int:
        return np.dtype(STORED_AS[self.dtype]).itemsize

    @property
    def kv_bytes(self) -> int:
        return 2 * self.batch * self.kv_heads * self.keys * self.dim * self.element_bytes

    @property
    def all_bytes(self) -> int:
        """Of Q, K, V and the output, without padding."""
        tokens = self.heads * self.query_lengths().sum() + self.kv_heads * self.key_lengths().sum()
        return 2 * int(tokens) * self.dim * self.element_bytes

    @property
    def flops(self) -> float:
        """Useful work only: masked pairs do not count. Backward adds five products to two."""
        pairs = 0
        for rows, length in zip(self.query_lengths(), self.key_lengths(), strict=True):
            at = self.positions()[:rows]
            end = np.minimum(at + 1, length) if self.causal else np.full(rows, length)
            pairs += int(np.maximum(end - (np.maximum(at - self.window, 0) if self.window else 0), 0).sum())
        return (14.0 if self.is_training else 4.0) * pairs * self.heads * self.dim

    def key_lengths(self) -> Array:
        shortest = self.keys // 8 if self.is_ragged else self.keys
        return np.linspace(self.keys, shortest, self.batch).astype(np.int32)

    def query_lengths(self) -> Array:
        return self.key_lengths() if self.extra == "packed" else np.full(self.batch, self.queries)

    def slopes(self) -> Array:
        """ALiBi slopes; a head count between powers of two borrows from the next one."""
        n = 1 << (self.heads.bit_length() - 1)
        steps = np.concatenate([np.arange(1, n + 1), np.arange(self.heads - n) + 0.5])
        return np.asarray(2.0 ** (-8.0 * steps / n), np.float32)

    def positions(self) -> Array:
        return np.tile(np.arange(self.keys - self.queries // self.folds, self.keys, dtype=np.int32), self.folds)

    def distance(self) -> Array:
        return self.positions()[:, None] - np.arange(self.keys, dtype=np.int32)

    def diagonals(self) -> Array:
        """[queries, keys]: each pair's place in relative_bias."""
        return self.keys - 1 - self.distance()

    def relative_bias(self) -> Array:
        return np.random.default_rng(1).standard_normal((self.heads, self.queries + self.keys - 1), np.float32)

    def dense_bias(self) -> Array:
        """[1, heads, queries, keys], for inference exact in float16, which is how ggml takes it."""
        if self.extra == "relative":
            return np.take(self.relative_bias(), self.diagonals(), axis=1)[None]
        values = np.random.default_rng(1).standard_normal((1, self.heads, self.queries, self.keys), np.float32)
        return values.astype(np.float16).astype(np.float32)

    def visible(self) -> Array:
        """[batch or 1, 1, queries or 1, keys], true where a query may see a key."""
        seen: Array = np.ones((1, 1, 1, self.keys), bool)
        keys, positions = np.arange(self.keys, dtype=np.int32), self.positions()[:, None]
        if self.causal:
            seen = seen & (keys <= positions)
        if self.window:
            seen = seen & (keys >= positions - self.window)
        if self.is_ragged:
            seen = seen & (keys < self.key_lengths()[:, None, None, None])
        return seen

    @functools.lru_cache(maxsize=1)  # noqa: B019, since keeping the last workload alive is harmless
    def bias(self) -> Array | None:
        """The whole pattern as one additive mask, for peers that take nothing else."""
        bias = np.where(self.visible(), np.float32(0), np.float32(-np.inf))
        if self.extra == "alibi":
            bias = bias - self.slopes()[:, None, None] * np.abs(self.distance()).astype(np.float32)
        if self.extra == "rule":
            bias = bias - RULE_SLOPE * np.abs(self.distance()).astype(np.float32)
        if self.has_dense_bias:
            bias = bias + self.dense_bias()
        return bias if bias.any() else None

    def inputs(self) -> tuple[Array, ...]:
        """Q, K and V as float32 [batch, heads, tokens, dim], exact in the workload's dtype."""
        rng = np.random.default_rng(0)
        q_shape = (self.batch, self.heads, self.queries, self.dim)
        kv_shape = (self.batch, self.kv_heads, self.keys, self.dim)
        arrays = [rng.standard_normal(s, np.float32) for s in (q_shape, kv_shape, kv_shape)]
        arrays[0] *= PEAK if self.peaked else 1
        return tuple(to_float(narrowed(a, self.dtype)) for a in arrays)

    def d_out(self) -> Array:
        """The gradient that a training step is given, like Q."""
        values = np.random.default_rng(2).standard_normal((self.batch, self.heads, self.queries, self.dim), np.float32)
        return to_float(narrowed(values, self.dtype))

    def sampled_rows(self) -> list[tuple[int, int, Array]]:
        """The rows that are checked: some of the first head, and some of the last."""
        heads = ((0, 0), (self.batch - 1, self.heads - 1))
        return [(b, h, np.unique(np.linspace(0, self.query_lengths()[b] - 1, 48).astype(int))) for b, h in heads]

    def answer(self, q: Array, k: Array, v: Array) -> Array:
        """The sampled rows of the output, in float64."""
        bias = self.bias()
        full = (self.batch, self.heads, self.queries, self.keys)
        bias = np.broadcast_to(np.float32(0) if bias is None else bias, full)
        wanted = []
        for b, h, rows in self.sampled_rows():
            kv = h // (self.heads // self.kv_heads)
            scores = q[b, h, rows].astype(float) @ k[b, kv].T.astype(float) / np.sqrt(self.dim)
            if self.extra == "softcap":
                scores = SOFTCAP * np.tanh(scores / SOFTCAP)
            scores += bias[b, h, rows]
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            wanted.append(weights / weights.sum(-1, keepdims=True) @ v[b, kv].astype(float))
        return np.vstack(wanted)

    def error(self, out: Array, answer: Array) -> float:
        """Relative L2 error of the sampled rows of `out`."""
        got = np.vstack([out[b, h, rows] for b, h, rows in self.sampled_rows()])
        return float(np.linalg.norm(got - answer) / np.linalg.norm(answer))


def narrowed(x: Array, dtype: str) -> Array:
    """Float32 as `dtype` is stored, rounded to nearest."""
    if dtype != "bf16":
        return x.astype(STORED_AS[dtype], copy=False)
    bits = np.ascontiguousarray(x).view(np.uint32)
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, np.uint16)


def to_float(x: Array) -> Array:
    """Half types as float32; the others as they are."""
    if x.dtype == np.uint16:
        return (x.astype(np.uint32) << 16).view(np.float32)
    return x.astype(np.float32) if x.dtype == np.float16 else x


def read_workloads(path: Path, threads: int) -> list[Workload]:
    numbers = {f.name for f in fields(Workload) if f.type == "int"}
    with path.open() as file:
        rows: list[dict[str, Any]] = list(csv.DictReader(file))
    for row in rows:
        row.update({name: int(row[name]) for name in numbers & row.keys()})
    return [Workload(**row, threads=threads) for row in rows]
