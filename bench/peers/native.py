"""A contender in a shared library that implements adapter.h."""

from __future__ import annotations

import ctypes as ct
import functools
import struct
from collections.abc import Iterator

import numpy as np

from case import Case, placed
from ways import Gradients, Way, padded
from workload import DROPOUT, RULE_SLOPE, SOFTCAP, Array, Workload, to_float


def problem_bytes(w: Workload, dtype: str, bias: Array | None, tensors: list[Array], rest: list[Array | None]) -> bytes:
    """adapter.h's Problem. `tensors` are Q, K, V and the output, and `rest` its other pointers, in order."""
    sizes = (w.batch, w.heads, w.kv_heads, w.queries, w.keys, w.dim, ("f32", "bf16", "f16", "f64").index(dtype))
    pattern = (w.causal, w.window, int(SOFTCAP) * (w.extra == "softcap"), w.is_training, w.threads, w.extra == "packed")
    is_cached = w.is_decode and not (w.is_ragged or w.layout or w.unaligned or dtype == "f64")
    strides = [stride // x.itemsize for x in tensors[:2] for stride in x.strides[:3]]
    bias_shape = (0, 0, 0) if bias is None else bias.shape[:3]
    pointers = [0 if x is None else x.ctypes.data for x in (*tensors, *rest)]
    numbers = (RULE_SLOPE * (w.extra == "rule"), DROPOUT * (w.extra == "dropout"))
    return struct.pack("23q2d15P", *sizes, *pattern, is_cached, *strides, *bias_shape, *numbers, *pointers)


def way(library: str, case: Case, dtype: str, layout: str, bias: Array | None) -> Iterator[Way]:
    """The library's one way, or none if it refuses the problem."""
    lib = ct.CDLL(library)
    lib.prepare.restype = ct.c_void_p
    w, lengths = case.w, case.w.key_lengths()

    def stored(x: Array) -> Array:
        if w.extra == "packed":
            x = np.concatenate([x[b : b + 1, :, :length] for b, length in enumerate(lengths)], axis=2)
        return case.stored(x, dtype, layout)

    def result() -> Array:
        if w.extra == "packed":
            return padded(np.split(to_float(out), np.cumsum(lengths)[:-1], axis=2), w.queries)
        return to_float(out)

    def gradients() -> Gradients:
        written = [x for x in d_biases if x is not None and not np.isnan(x).all()]
        return Gradients._make([*map(to_float, d_inputs), written[0] if written else None])

    q, out = stored(case.q), stored(np.full_like(case.q, np.nan))
    caches = [(stored(case.k), stored(case.v))] if w.extra == "packed" else case.caches(dtype, layout)
    optional = [
        lengths if w.is_ragged else None,
        w.slopes() if w.extra == "alibi" else None,
        placed(w.dense_bias()) if w.has_dense_bias else None,
        None if bias is None else placed(bias),
        placed(w.relative_bias()) if w.extra == "relative" else None,
        stored(w.d_out()) if w.is_training else None,
    ]
    d_inputs = [stored(np.full_like(x, np.nan)) for x in (case.q, case.k, case.v) if w.is_training]
    d_biases = [
        placed(np.full_like(w.dense_bias()[0], np.nan)) if w.learns_bias else None,
        placed(np.full_like(w.relative_bias(), np.nan)) if w.extra == "relative" else None,
    ]
    rest = [*optional, *(d_inputs or (None, None, None)), *d_biases]
    handles = [ct.c_void_p(lib.prepare(problem_bytes(w, dtype, bias, [q, *kv, out], rest))) for kv in caches]
    if handles[0]:
        yield Way(dtype, [functools.partial(lib.run, handle) for handle in handles], result, gradients)
    for handle in handles:
        lib.release(handle)


def version(library: str) -> str:
    function = ct.CDLL(library).version
    function.restype = ct.c_char_p
    return str(function().decode().strip())


def our_ways(library: str, case: Case) -> Iterator[Way]:
    return way(library, case, case.w.dtype, case.w.layout, None)


def ways(library: str, case: Case) -> Iterator[Way]:
    """A peer also gets the whole pattern as one mask, float for f16, and contiguous arrays if it refuses the others."""
    w = case.w
    for dtype in [w.dtype, "f32"] if w.dtype == "f16" else [w.dtype]:
        for layout in dict.fromkeys([w.layout if w.folds == 1 else "", ""]):
            taken = False
            for found in way(library, case, dtype, layout, w.bias()):
                taken = True
                yield found
            if taken:
                break
