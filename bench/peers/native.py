"""A contender in a shared library that implements adapter.h."""

from __future__ import annotations

import ctypes as ct
import struct
from collections.abc import Iterator

import numpy as np

from ways import Gradients, Way, aligned, padded
from workload import DROPOUT, RULE_SLOPE, SOFTCAP, Array, Workload, narrowed, to_float32


def problem_bytes(w: Workload, threads: int, bias: Array | None, arrays: list[Array | None]) -> bytes:
    """adapter.h's Problem. `arrays` are its pointers, in order."""
    sizes = (w.batch, w.heads, w.kv_heads, w.queries, w.keys, w.dim, ("f32", "bf16", "f16").index(w.dtype))
    pattern = (w.causal, w.window, int(SOFTCAP) * (w.extra == "softcap"), w.is_training)
    bias_shape = (0, 0, 0) if bias is None else bias.shape[:3]
    pointers = [0 if x is None else x.ctypes.data for x in arrays]
    numbers = (RULE_SLOPE * (w.extra == "rule"), DROPOUT * (w.extra == "dropout"))
    return struct.pack("16q2d15P", *sizes, *pattern, threads, w.extra == "packed", *bias_shape, *numbers, *pointers)


def ways(library: str, w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    lib = ct.CDLL(library)
    lib.prepare.restype = ct.c_void_p
    lengths, bias = w.key_lengths(), w.bias()

    def stored(x: Array) -> Array:
        if w.extra == "packed":
            x = np.concatenate([x[b : b + 1, :, :length] for b, length in enumerate(lengths)], axis=2)
        return aligned(narrowed(x, w.dtype))

    def result() -> Array:
        if w.extra == "packed":
            return padded(np.split(to_float32(out), np.cumsum(lengths)[:-1], axis=2), w.queries)
        return to_float32(out)

    def gradients() -> Gradients:
        written = [x for x in d_biases if x is not None and not np.isnan(x).all()]
        return Gradients._make([*map(to_float32, d_inputs), written[0] if written else None])

    queries, out = stored(q), stored(np.full_like(q, np.nan))
    caches = [(stored(k), stored(v)) for _ in range(w.copies)]
    optional = [
        lengths if w.is_ragged else None,
        w.slopes() if w.extra == "alibi" else None,
        aligned(w.dense_bias()) if w.has_dense_bias else None,
        None if bias is None else aligned(bias),
        aligned(w.relative_bias()) if w.extra == "relative" else None,
        stored(w.d_out()) if w.is_training else None,
    ]
    d_inputs = [stored(np.full_like(x, np.nan)) for x in (q, k, v) if w.is_training]
    d_biases = [
        aligned(np.full_like(w.dense_bias()[0], np.nan)) if w.learns_bias else None,
        aligned(np.full_like(w.relative_bias(), np.nan)) if w.extra == "relative" else None,
    ]
    rest = [out, *optional, *(d_inputs or (None, None, None)), *d_biases]
    handles = [ct.c_void_p(lib.prepare(problem_bytes(w, threads, bias, [queries, *kv, *rest]))) for kv in caches]
    if handles[0]:
        yield Way(w.dtype, lambda i: lib.run(handles[i]), result, gradients)
    for handle in handles:
        lib.release(handle)
