"""A workload's inputs, and where in memory a contender finds them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from workload import COLD_BYTES, Array, Workload, narrowed

CACHE_LINE = 64


def placed(x: Array, layout: str = "", unaligned: bool = False) -> Array:
    """A fresh copy. By default it is contiguous and on a cache line, as the peers' allocators give."""
    outer = x.shape
    if layout == "token_major":
        outer = x.swapaxes(1, 2).shape
    if layout == "sliced":
        outer = (*x.shape[:2], x.shape[2] + 5, x.shape[3] + 8)
    size = math.prod(outer) * x.itemsize
    raw = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE + x.itemsize * unaligned
    whole = raw[start : start + size].view(x.dtype).reshape(outer)
    copy = whole.swapaxes(1, 2) if layout == "token_major" else whole[tuple(map(slice, x.shape))]
    copy[...] = x
    return copy


def rotation(w: Workload, bytes_each: int) -> range:
    """The copies of K and V that a contender must take in turn."""
    return range(-(-COLD_BYTES // bytes_each) if w.is_cold else 1)


@dataclass(frozen=True)
class Case:
    """Q, K and V are float32 [batch, heads, tokens, dim], and exact in the workload's type."""

    w: Workload
    q: Array
    k: Array
    v: Array
    made: dict[tuple[str, str], list[tuple[Array, Array]]] = field(default_factory=dict, kw_only=True)

    def stored(self, x: Array, dtype: str, layout: str) -> Array:
        return placed(narrowed(x, dtype), layout, self.w.unaligned)

    def caches(self, dtype: str, layout: str) -> list[tuple[Array, Array]]:
        """Every copy of K and V. A contender's ways share them."""
        if (dtype, layout) not in self.made:
            k, v = narrowed(self.k, dtype), narrowed(self.v, dtype)
            self.made[dtype, layout] = [
                (placed(k, layout, self.w.unaligned), placed(v, layout, self.w.unaligned))
                for _ in rotation(self.w, k.nbytes + v.nbytes)
            ]
        return self.made[dtype, layout]
