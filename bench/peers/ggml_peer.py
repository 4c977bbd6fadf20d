"""ggml: its fused operator, and two products around a softmax.

It must be compiled for this CPU. The libraries come from the folder in GGML_LIB, or else from llama-cpp-python.
"""

from __future__ import annotations

import ctypes as ct
import importlib.metadata
import os
from collections.abc import Iterator

import numpy as np

from ways import Way
from workload import SOFTCAP, Array, Workload, narrowed

FOLDER = os.environ.get("GGML_LIB") or importlib.metadata.distribution("llama-cpp-python").locate_file("llama_cpp/lib")
BASE = ct.CDLL(f"{FOLDER}/libggml-base.so", ct.RTLD_GLOBAL)
CPU = ct.CDLL(f"{FOLDER}/libggml-cpu.so")
if not (CPU.ggml_cpu_has_avx2() or CPU.ggml_cpu_has_neon()):
    raise RuntimeError("this ggml was built without vector instructions")
CPU.ggml_backend_cpu_init.restype = ct.c_void_p


class InitParams(ct.Structure):
    _fields_ = (("size", ct.c_size_t), ("buffer", ct.c_void_p), ("no_alloc", ct.c_bool))


def call(name: str, *args: object) -> ct.c_void_p:
    function = getattr(BASE, f"ggml_{name}")
    function.restype = ct.c_void_p
    return ct.c_void_p(function(*args))


def ways(w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    if w.is_training:
        return
    backend = ct.c_void_p(CPU.ggml_backend_cpu_init())
    CPU.ggml_backend_cpu_set_n_threads(backend, threads)

    def way(stored: str, flash: bool) -> Iterator[Way]:
        scores = 0 if flash else 8 * w.batch * w.heads * w.queries * w.keys
        each = 2 * w.kv_bytes + 4 * q.nbytes + scores + (1 << 20)
        context = call("init", InitParams(w.copies * each + (1 << 30), None, False))

        def tensor(x: Array) -> ct.c_void_p:
            x = np.ascontiguousarray(x)
            kind = {"float32": 0, "float16": 1, "uint16": 30}[x.dtype.name]
            made = call("new_tensor_4d", context, kind, *map(ct.c_int64, x.shape[::-1]))
            ct.memmove(call("get_data", made), x.ctypes.data, x.nbytes)
            return made

        bias = np.where(w.visible(), -np.abs(w.distance()), -np.inf) if w.extra == "alibi" else w.bias()
        mask = None
        if bias is not None:
            mask = tensor(np.broadcast_to(bias, (*bias.shape[:2], w.queries, w.keys)).astype(np.float16))
        scale, alibi = ct.c_float(w.dim**-0.5), ct.c_float(8.0 * (w.extra == "alibi"))
        tq, keys, values, graphs = tensor(q), narrowed(k, stored), narrowed(v, stored), []
        for _ in range(w.copies):
            if flash:
                cap = ct.c_float(SOFTCAP * (w.extra == "softcap"))
                out = call("flash_attn_ext", context, tq, tensor(keys), tensor(values), mask, scale, alibi, cap)
            else:
                s = call("mul_mat", context, tensor(keys), tq)
                p = call("soft_max_ext_inplace", context, s, mask, scale, alibi)
                out = call("mul_mat", context, tensor(values.transpose(0, 1, 3, 2)), p)
            graph = call("new_graph", context)
            call("build_forward_expand", graph, out)
            graphs.append((graph, out))

        def result() -> Array:
            data = ct.cast(call("get_data", graphs[0][1]), ct.POINTER(ct.c_float))
            flat = np.ctypeslib.as_array(data, (q.size,))
            if flash:
                return flat.reshape(w.batch, w.queries, w.heads, w.dim).transpose(0, 2, 1, 3)
            return flat.reshape(q.shape)

        label = f"{'flash' if flash else 'matmul'} {stored}"
        yield Way(label, lambda i: BASE.ggml_backend_graph_compute(backend, graphs[i][0]), result)
        call("free", context)

    for stored in ["f16", "bf16"] if w.dtype == "bf16" else [w.dtype]:
        yield from way(stored, flash=True)
        if w.extra != "softcap":
            yield from way(stored, flash=False)
