"""ONNX Runtime: its three attention operators, with inputs and outputs bound in place."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import ValueInfoProto, helper

from ways import Way, aligned
from workload import SOFTCAP, Array, Workload

Feed = dict[str, Any]  # an operator's inputs, in order; None skips one


@functools.lru_cache(maxsize=1)
def session_for(model: bytes, threads: int) -> ort.InferenceSession:
    """Sequences that run one by one share a session, or each one's idle threads would spin beside the next."""
    ort.set_default_logger_severity(4)
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    return ort.InferenceSession(model, settings)


def one_node_model(op: str, inputs: Feed, outputs: Feed, attributes: dict[str, Any]) -> bytes:
    def infos(arrays: Feed) -> list[ValueInfoProto]:
        kinds = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in arrays.items() if x is not None}
        return [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]

    names = ["" if x is None else name for name, x in inputs.items()]
    node = helper.make_node(op, names, list(outputs), domain="" if op == "Attention" else "com.microsoft", **attributes)
    graph = helper.make_graph([node], op, infos(inputs), infos(outputs))
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def ways(w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    if w.is_training:
        return

    def heads_last(x: Array) -> Array:
        return aligned(x.transpose(0, 2, 1, 3).reshape(w.batch, x.shape[2], -1))

    def way(op: str, feeds: list[Feed], in_place: list[str], **attributes: float) -> Way:
        out = aligned(np.zeros_like(feeds[0]["q"]))
        outputs = {"out": out} | {f"{name}_out": feeds[0][name] for name in in_place}
        session = session_for(one_node_model(op, feeds[0], outputs, attributes), threads)
        wrap, bindings = ort.OrtValue.ortvalue_from_numpy, []
        for feed in feeds:
            values = {name: wrap(x) for name, x in feed.items() if x is not None}
            binding = session.io_binding()
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_ortvalue_output("out", wrap(out))
            for name in in_place:
                binding.bind_ortvalue_output(f"{name}_out", values[name])
            bindings.append((binding, values, feed))

        def result() -> Array:
            if out.ndim == 4:
                return out
            return out.reshape(w.batch, w.queries, w.heads, w.dim).transpose(0, 2, 1, 3)

        return Way(f"{op} {out.dtype}", lambda i: session.run_with_iobinding(bindings[i][0]), result)

    copies, cap = range(w.copies), SOFTCAP if w.extra == "softcap" else 0.0
    bias = w.bias()
    if bias is not None:
        bias = aligned(np.broadcast_to(bias, (*bias.shape[:2], w.queries, w.keys)))
    feeds: list[Feed]

    a, b, c = (x.astype(np.float16 if w.dtype == "f16" else np.float32) for x in (q, k, v))
    mask = None if bias is None else aligned(bias.astype(a.dtype))
    feeds = [{"q": aligned(a), "k": aligned(b), "v": aligned(c), "mask": mask} for _ in copies]
    yield way("Attention", feeds, [], softcap=cap)
    if w.causal and w.queries == w.keys and not w.window and w.extra in ("", "softcap"):
        causal = way("Attention", [feed | {"mask": None} for feed in feeds], [], softcap=cap, is_causal=1)
        yield causal._replace(label=f"causal {causal.label}")

    if w.heads == w.kv_heads and not cap and w.dtype != "f16":
        unused = {"b": None, "padding": None}
        feeds = [{"q": heads_last(q), "k": aligned(k), "v": aligned(v), **unused, "mask": bias} for _ in copies]
        yield way("MultiHeadAttention", feeds, [], num_heads=w.heads)

    if w.causal and w.extra in ("", "softcap"):
        for dtype in {"f32": ["float32"], "bf16": ["float32", "float16"], "f16": ["float16"]}[w.dtype]:
            a, b, c = (x.astype(dtype) for x in (q, k, v))
            feeds = [
                {
                    "q": heads_last(a),
                    "k": heads_last(b[:, :, -w.queries :]),
                    "v": heads_last(c[:, :, -w.queries :]),
                    "past_k": aligned(b),
                    "past_v": aligned(c),
                    "lengths": w.key_lengths() - 1,
                    "total": np.array([w.keys], np.int32),
                }
                for _ in copies
            ]
            yield way(
                "GroupQueryAttention",
                feeds,
                ["past_k", "past_v"],
                num_heads=w.heads,
                kv_num_heads=w.kv_heads,
                softcap=cap,
                local_window_size=w.window + 1 if w.window else -1,
            )
