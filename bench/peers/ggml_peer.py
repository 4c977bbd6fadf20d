"""ggml: its fused operator, and two products around a softmax.

It must be compiled for this CPU. The libraries come from the folder in GGML_LIB, or else from llama-cpp-python.
"""

from __future__ import annotations

import ctypes as ct
import functools
import importlib.metadata
import os
from collections.abc import Iterator

import numpy as np

from case import CACHE_LINE, Case, placed
from ways import Way
from workload import SOFTCAP, Array, narrowed

FOLDER = os.environ.get("GGML_LIB") or importlib.metadata.distribution("llama-cpp-python").locate_file("llama_cpp/lib")
BASE = ct.CDLL(f"{FOLDER}/libggml-base.so", ct.RTLD_GLOBAL)
CPU = ct.CDLL(f"{FOLDER}/libggml-cpu.so")
if not (CPU.ggml_cpu_has_avx2() or CPU.ggml_cpu_has_neon()):
    raise RuntimeError("this ggml was built without vector instructions")
CPU.ggml_backend_cpu_init.restype = ct.c_void_p
BACKEND = ct.c_void_p(CPU.ggml_backend_cpu_init())
BASE.ggml_version.restype = ct.c_char_p
VERSION = BASE.ggml_version().decode()


class InitParams(ct.Structure):
    _fields_ = (("size", ct.c_size_t), ("buffer", ct.c_void_p), ("no_alloc", ct.c_bool))


def call(name: str, *args: object) -> ct.c_void_p:
    function = getattr(BASE, f"ggml_{name}")
    function.restype = ct.c_void_p
    return ct.c_void_p(function(*args))


def way(case: Case, stored: str, flash: bool) -> Iterator[Way]:
    w = case.w
    caches = case.caches(stored, w.layout)
    if not flash:
        values = narrowed(case.v, stored).swapaxes(2, 3).copy()
        caches = [(k, placed(values)) for k, _ in caches]
    context = call("init", InitParams((1 << 20) * (1 + len(caches)), None, True))
    buffers, arrays = [], []

    def attach(made: ct.c_void_p, x: Array) -> None:
        """Puts a tensor at the cache line where x starts."""
        start = ct.c_void_p(x.ctypes.data // CACHE_LINE * CACHE_LINE)
        buffers.append(call("backend_cpu_buffer_from_ptr", start, ct.c_size_t(call("nbytes", made).value or 0)))
        call("backend_tensor_alloc", buffers[-1], made, start)
        arrays.append(x)

    def tensor(x: Array) -> ct.c_void_p:
        """Over the array's own memory, with its strides."""
        first, end = np.lib.array_utils.byte_bounds(x)
        kind, offset = {"float32": 0, "float16": 1, "uint16": 30}[x.dtype.name], first % CACHE_LINE
        flat = call("new_tensor_1d", context, kind, ct.c_int64((offset + end - first) // x.itemsize))
        attach(flat, x)
        return call("view_4d", context, flat, *map(ct.c_int64, (*x.shape[::-1], *x.strides[2::-1], offset)))

    bias = np.where(w.visible(), -np.abs(w.distance()), -np.inf) if w.extra == "alibi" else w.bias()
    mask = None
    if bias is not None:
        mask = tensor(placed(np.broadcast_to(bias.astype(np.float16), (*bias.shape[:2], w.queries, w.keys))))
    scale, alibi = ct.c_float(w.dim**-0.5), ct.c_float(8.0 * (w.extra == "alibi"))
    q = tensor(case.stored(case.q, "f32", w.layout if flash else ""))
    out = placed(case.q, "token_major" if flash else "")
    scores = placed(np.zeros(0 if flash else w.batch * w.heads * w.queries * w.keys, np.float32))
    steps = []
    for k, v in caches:
        if flash:
            cap = ct.c_float(SOFTCAP * (w.extra == "softcap"))
            y = call("flash_attn_ext", context, q, tensor(k), tensor(v), mask, scale, alibi, cap)
        else:
            attach(s := call("mul_mat", context, tensor(k), q), scores)
            y = call("mul_mat", context, tensor(v), call("soft_max_ext_inplace", context, s, mask, scale, alibi))
        attach(y, out)
        graph = call("new_graph", context)
        call("build_forward_expand", graph, y)
        steps.append(functools.partial(BASE.ggml_backend_graph_compute, BACKEND, graph))

    yield Way(f"{'flash' if flash else 'matmul'} {stored}", steps, lambda: out)
    for buffer in buffers:
        call("backend_buffer_free", buffer)
    call("free", context)


def ways(case: Case) -> Iterator[Way]:
    w = case.w
    if w.is_training or w.dtype == "f64":
        return
    CPU.ggml_backend_cpu_set_n_threads(BACKEND, w.threads)
    for stored in {"f32": ["f32"], "bf16": ["f16", "bf16"], "f16": ["f16", "f32"]}[w.dtype]:
        yield from way(case, stored, flash=True)
        if w.extra != "softcap":
            yield from way(case, stored, flash=False)
