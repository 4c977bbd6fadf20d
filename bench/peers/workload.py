"""One attention problem: its shape, its inputs, its cost and its float64 answer."""

from __future__ import annotations

import csv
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
    dtype: str  # f32, bf16 or f16
    causal: int  # the last query lines up with the last key
    window: int  # earlier keys that a query sees beside its own; 0 for all
    extra: str  # "", padding, packed, alibi, softcap, bias, rule, or one that is_training

    @property
    def is_decode(self) -> bool:
        return self.queries <= 16 < self.keys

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
    def kv_bytes(self) -> int:
        width = 4 if self.dtype == "f32" else 2
        return 2 * self.batch * self.kv_heads * self.keys * self.dim * width

    @property
    def copies(self) -> int:
        """How many separate K/V pairs a contender must rotate through."""
        return -(-COLD_BYTES // self.kv_bytes) if self.is_decode else 1

    @property
    def flops(self) -> float:
        """Useful work only: masked pairs do not count. Backward adds five products to two."""
        seen = np.broadcast_to(self.visible(), (self.batch, 1, self.queries, self.keys))
        pairs = sum(seen[b, 0, :rows].sum() for b, rows in enumerate(self.query_lengths()))
        return (14 if self.is_training else 4) * float(pairs) * self.heads * self.dim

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

    def distance(self) -> Array:
        positions = np.arange(self.keys - self.queries, self.keys, dtype=np.int32)
        return positions[:, None] - np.arange(self.keys, dtype=np.int32)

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
        if self.causal:
            seen = seen & (self.distance() >= 0)
        if self.window:
            seen = seen & (self.distance() <= self.window)
        if self.is_ragged:
            seen = seen & (np.arange(self.keys) < self.key_lengths()[:, None, None, None])
        return seen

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
        return tuple(to_float32(narrowed(a, self.dtype)) for a in arrays)

    def d_out(self) -> Array:
        """The gradient that a training step is given, like Q."""
        values = np.random.default_rng(2).standard_normal((self.batch, self.heads, self.queries, self.dim), np.float32)
        return to_float32(narrowed(values, self.dtype))

    def error(self, q: Array, k: Array, v: Array, out: Array) -> float:
        """Relative L2 error of sampled rows of `out` against float64."""
        bias = self.bias()
        full = (self.batch, self.heads, self.queries, self.keys)
        bias = np.broadcast_to(np.float32(0) if bias is None else bias, full)
        got, want = [], []
        for b, h in ((0, 0), (self.batch - 1, self.heads - 1)):
            rows = np.unique(np.linspace(0, self.query_lengths()[b] - 1, 48).astype(int))
            kv = h // (self.heads // self.kv_heads)
            scores = q[b, h, rows].astype(float) @ k[b, kv].T.astype(float) / np.sqrt(self.dim)
            if self.extra == "softcap":
                scores = SOFTCAP * np.tanh(scores / SOFTCAP)
            scores += bias[b, h, rows]
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            want.append(weights / weights.sum(-1, keepdims=True) @ v[b, kv].astype(float))
            got.append(out[b, h, rows])
        return float(np.linalg.norm(np.vstack(got) - np.vstack(want)) / np.linalg.norm(np.vstack(want)))


def narrowed(x: Array, dtype: str) -> Array:
    """Float32 rounded to `dtype`. NumPy has no bf16, so its bits are kept as uint16."""
    if dtype != "bf16":
        return x.astype(np.float16) if dtype == "f16" else x
    bits = np.ascontiguousarray(x).view(np.uint32)
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, np.uint16)


def to_float32(x: Array) -> Array:
    return (x.astype(np.uint32) << 16).view(np.float32) if x.dtype == np.uint16 else x.astype(np.float32)


def read_workloads(path: Path) -> list[Workload]:
    numbers = {f.name for f in fields(Workload) if f.type == "int"}
    with path.open() as file:
        rows: list[dict[str, Any]] = list(csv.DictReader(file))
    for row in rows:
        row.update({name: int(row[name]) for name in numbers})
    return [Workload(**row) for row in rows]
