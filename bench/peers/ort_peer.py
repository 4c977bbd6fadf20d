"""ONNX Runtime: its three attention operators, with inputs and outputs bound in place."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import ValueInfoProto, helper

from case import Case, placed
from ways import Step, Way
from workload import SOFTCAP, Array, narrowed

VERSION = ort.__version__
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


def bound_way(case: Case, op: str, feeds: list[Feed], in_place: list[str], **attributes: float) -> Way:
    w = case.w
    out = placed(np.zeros_like(feeds[0]["q"]), unaligned=w.unaligned)
    outputs = {"out": out} | {f"{name}_out": feeds[0][name] for name in in_place}
    session = session_for(one_node_model(op, feeds[0], outputs, attributes), w.threads)
    wrap = ort.OrtValue.ortvalue_from_numpy

    def step(feed: Feed) -> Step:
        values = {name: wrap(x) for name, x in feed.items() if x is not None}
        binding = session.io_binding()
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output("out", wrap(out))
        for name in in_place:
            binding.bind_ortvalue_output(f"{name}_out", values[name])
        binding.arrays = feed, values  # which it does not keep alive itself
        return functools.partial(session.run_with_iobinding, binding)

    def result() -> Array:
        return out if out.ndim == 4 else out.reshape(w.batch, w.queries, w.heads, w.dim).swapaxes(1, 2)

    label = f"{'causal ' * ('is_causal' in attributes)}{op} {out.dtype}"
    return Way(label, [step(feed) for feed in feeds], result)


def ways_in(case: Case, dtype: str) -> Iterator[Way]:
    w = case.w
    layout = w.layout if w.layout == "token_major" and w.folds == 1 else ""

    def heads_last(x: Array) -> Array:
        """[batch, tokens, heads x dim], over the memory of a token-major array."""
        return x.swapaxes(1, 2).reshape(w.batch, x.shape[2], -1)

    def token_major(x: Array) -> Array:
        return heads_last(case.stored(x, dtype, "token_major"))

    cap, bias = SOFTCAP if w.extra == "softcap" else 0.0, w.bias()
    if bias is not None:
        bias = placed(np.broadcast_to(narrowed(bias, dtype), (*bias.shape[:2], w.queries, w.keys)))
    caches = [(heads_last(k), heads_last(v)) if layout else (k, v) for k, v in case.caches(dtype, layout)]
    given: dict[str, float] = {"q_num_heads": w.heads, "kv_num_heads": w.kv_heads} if layout else {}
    if dtype == "f64":  # its own scale is a float, which would cost half the digits
        case, given = replace(case, q=case.q.astype(float) / np.sqrt(w.dim)), given | {"scale": 1.0}
    q = token_major(case.q)
    plain_q = q if layout else case.stored(case.q, dtype, "")
    plain: list[Feed] = [{"q": plain_q, "k": k, "v": v} for k, v in caches]

    if w.heads == w.kv_heads and not cap and dtype == "f32":
        feeds = [feed | {"q": q, "b": None, "padding": None, "mask": bias} for feed in plain]
        yield bound_way(case, "MultiHeadAttention", feeds, [], num_heads=w.heads)
    if w.causal and w.folds == 1 and w.queries == w.keys and not w.window and w.extra in ("", "softcap"):
        yield bound_way(case, "Attention", plain, [], softcap=cap, is_causal=1, **given)
    yield bound_way(case, "Attention", [feed | {"mask": bias} for feed in plain], [], softcap=cap, **given)

    takes_it = dtype != "f64" and w.dim % 8 == 0 and (w.batch == 1 or w.queries in (1, w.keys))
    if w.causal and w.folds == 1 and w.extra in ("", "softcap") and takes_it:
        new: Feed = {"q": q, "k": token_major(case.k[:, :, -w.queries :]), "v": token_major(case.v[:, :, -w.queries :])}
        lengths = {"lengths": w.key_lengths() - 1, "total": np.array([w.keys], np.int32)}
        feeds = [new | {"past_k": k, "past_v": v} | lengths for k, v in case.caches(dtype, "")]
        window = w.window + 1 if w.window else -1
        sizes = {"num_heads": w.heads, "kv_num_heads": w.kv_heads, "local_window_size": window}
        yield bound_way(case, "GroupQueryAttention", feeds, ["past_k", "past_v"], softcap=cap, **sizes)


def ways(case: Case) -> Iterator[Way]:
    w = case.w
    if w.is_training:
        return
    for dtype in ["f32", "f16"] if w.dtype in ("bf16", "f16") else [w.dtype]:  # its CPU operators have no bf16
        yield from ways_in(case, dtype)
