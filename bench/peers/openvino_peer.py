"""OpenVINO: ScaledDotProductAttention without and with its KV cache, and PagedAttention."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from case import Case, placed, rotation
from ways import Step, Way
from workload import SOFTCAP, STORED_AS, Array, narrowed, to_float

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment] # or the import below reports to its makers

import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

VERSION = ov.get_version().partition("-")[0]
CORE = ov.Core()
PAGE_TOKENS = 32  # fixed by the CPU plugin
Node = Any


def compiled(model: ov.Model, threads: int, precision: str, **settings: str) -> ov.CompiledModel:
    latency = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    return CORE.compile_model(model, "CPU", latency | settings)


def type_of(x: Array) -> ov.Type:
    return ov.Type.bf16 if x.dtype == STORED_AS["bf16"] else ov.Type(x.dtype)


def shared(x: Array) -> ov.Tensor:
    """A tensor over the array's own memory."""
    if x.dtype == STORED_AS["bf16"]:
        return ov.Tensor(x, ov.Shape(x.shape), ov.Type.bf16)
    return ov.Tensor(x, shared_memory=True)


def parameter(x: Array, dynamic_axes: tuple[int, ...] = ()) -> Node:
    return ops.parameter([-1 if axis in dynamic_axes else size for axis, size in enumerate(x.shape)], type_of(x))


def bound(model: ov.CompiledModel, inputs: list[Array], out: Array) -> ov.InferRequest:
    request = model.create_infer_request()
    for index, x in enumerate(inputs):
        request.set_input_tensor(index, shared(x))
    request.set_output_tensor(0, shared(out))
    request.arrays = inputs, out  # which its tensors do not keep alive
    return request


def step_of(request: ov.InferRequest) -> Step:
    """The native method, without the wrapper that sorts out its arguments, and with the output left in place."""
    return functools.partial(super(ov.InferRequest, request).infer, {}, True, False)


def repeated(x: Node, case: Case) -> Node:
    """K or V for each query head, in the form that the plugin recognises and does not carry out."""
    w = case.w
    if w.heads == w.kv_heads:
        return x
    wide = ops.broadcast(ops.unsqueeze(x, 2), [1, 1, w.heads // w.kv_heads, 1, 1], broadcast_spec="BIDIRECTIONAL")
    return ops.reshape(wide, [0, w.heads, -1, w.dim], special_zero=True)


def stateless_way(case: Case, dtype: str, form: str, dynamic: bool, snippets: str) -> Way:
    w = case.w
    layout = w.layout if w.layout == "token_major" and w.folds == 1 else ""
    order = (0, 2, 1, 3) if layout else (0, 1, 2, 3)
    q, out = (case.stored(case.q, dtype, layout).transpose(order) for _ in range(2))
    caches = [[x.transpose(order) for x in pair] for pair in case.caches(dtype, layout)]
    by_flag = form == "sdpa" and not dynamic and w.is_triangular and w.queries == w.keys and not w.adds_to_scores
    bias = None if by_flag else w.bias()
    masks = [] if bias is None else [placed(narrowed(bias, dtype))]

    parameters = [parameter(x, (0, order[2]) * dynamic) for x in (q, *caches[0])]
    a, b, c = (ops.transpose(x, list(order)) if layout else x for x in parameters)
    mask = [parameter(x, (2, 3) * dynamic) for x in masks]
    if form == "sdpa":
        y = ops.scaled_dot_product_attention(a, repeated(b, case), repeated(c, case), *mask, causal=by_flag)
    else:
        y = formula(case, a, b, c, mask, type_of(q))
    model = ov.Model([ops.transpose(y, list(order)) if layout else y], parameters + mask)
    program = compiled(model, w.threads, dtype, SNIPPETS_MODE=snippets)
    requests = [bound(program, [q, *pair, *masks], out) for pair in caches]
    label = f"{form} {'dynamic' if dynamic else 'static'} {dtype}{', unfused' * (snippets == 'DISABLE')}"
    return Way(label, [step_of(request) for request in requests], lambda: to_float(out).transpose(order))


def formula(case: Case, q: Node, k: Node, v: Node, mask: list[Node], kind: ov.Type) -> Node:
    """The operator written out, which snippets fuses. A group's heads are an axis over which K and V broadcast."""
    w, group = case.w, case.w.heads // case.w.kv_heads

    def times(x: Node, factor: float) -> Node:
        return ops.multiply(x, ops.convert(ops.constant(np.float32(factor)), kind))

    def grouped(x: Node) -> Node:
        return ops.unsqueeze(x, 2) if x.shape[1] == 1 else ops.reshape(x, [0, w.kv_heads, group, -1, w.keys], True)

    if group > 1:
        q = ops.reshape(q, [0, w.kv_heads, group, -1, w.dim], special_zero=True)
        k, v = ops.unsqueeze(k, 2), ops.unsqueeze(v, 2)
    scores = ops.matmul(q, k, transpose_a=False, transpose_b=True)
    if w.extra == "softcap":
        scores = times(ops.tanh(times(scores, w.dim**-0.5 / SOFTCAP)), SOFTCAP)
    else:
        scores = times(scores, w.dim**-0.5)
    for each in mask:
        scores = ops.add(scores, grouped(each) if group > 1 else each)
    y = ops.matmul(ops.softmax(scores, -1), v, transpose_a=False, transpose_b=False)
    return ops.reshape(y, [0, w.heads, -1, w.dim], special_zero=True) if group > 1 else y


def stateful_way(case: Case, dtype: str) -> Way:
    """Each step appends its keys to the built-in cache. Samples lie evenly to both sides of the workload's length."""
    w, past, reach = case.w, case.w.keys - case.w.queries, 2
    q, out = (placed(narrowed(case.q, dtype)) for _ in range(2))
    k, v = narrowed(case.k, dtype), narrowed(case.v, dtype)
    inputs = [q, placed(k[:, :, past:]), placed(v[:, :, past:]), np.arange(w.batch, dtype=np.int32)]
    parameters = [parameter(x, (0, 2)) for x in inputs]
    wholes, sinks = [], []
    for name, new in zip("kv", parameters[1:3], strict=True):
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = new.partial_shape, type_of(q), name
        variable = ov.op.util.Variable(info)
        empty = ops.constant(ov.Tensor(type_of(q), [w.batch, w.kv_heads, 0, w.dim]))
        whole = ops.concat([ops.gather(ops.read_value(empty, variable), parameters[3], 0), new], 2)
        sinks.append(ops.assign(whole, variable))
        wholes.append(repeated(whole, case))
    y = ops.scaled_dot_product_attention(parameters[0], *wholes, causal=bool(w.causal))
    program = compiled(ov.Model([ops.result(y)], sinks, parameters), w.threads, dtype, KV_CACHE_PRECISION=dtype)
    requests = [bound(program, inputs, out) for _ in rotation(w, k.nbytes + v.nbytes)]
    steps = [step_of(request) for request in requests]

    def restart(count: int, length: int) -> None:
        held = {"k": placed(k[:, :, :length]), "v": placed(v[:, :, :length])}
        for request, step in zip(requests[:count], steps, strict=False):
            for state in request.query_state():
                state.state = shared(held[state.name])
            step()  # which also reserves room for the later ones

    def rewind(count: int) -> int:
        restart(count, past - (reach + 1) * w.queries)
        return 2 * reach + 1

    def result() -> Array:
        restart(1, past)
        return to_float(out)

    def first_token() -> None:
        requests[0].reset_state()
        steps[0]()

    if not past:
        return Way(f"stateful {dtype}", [first_token], lambda: to_float(out))
    return Way(f"stateful {dtype}", steps, result, rewind=rewind)


def paged_inputs(
    case: Case, qkv: list[Array], cache: list[Array], past: Array, begins: Array, pages: Array
) -> list[Array]:
    """PagedAttention's inputs in order. Sequence s has tokens begins[s] to begins[s + 1], and row s of `pages`."""
    w = case.w

    def ints(x: object) -> Array:
        return np.array(x, np.int32)

    no_ints, no_floats, zero = ints([]), np.zeros(0, np.float32), ints(0)
    where = [ints(past), ints(begins), ints(pages.ravel()), ints(np.arange(len(pages) + 1) * pages.shape[1])]
    pattern = [np.array(w.dim**-0.5, np.float32), ints(w.window and w.window + 1)]
    pattern += [w.slopes() if w.extra == "alibi" else no_floats, ints(max(past + np.diff(begins)))]
    unused = [no_ints, no_ints, no_ints, no_floats, no_floats, zero, zero, no_floats.reshape(0, 0, 0, 0)]
    unused += [zero, no_ints, no_ints, no_ints, no_ints, np.zeros(0, np.uint8), no_ints]
    return [*qkv, *cache, *where, *pattern, *unused]


def paged_way(case: Case, dtype: str, stored: str) -> Way:
    """The operator behind OpenVINO GenAI. It is always causal, and each step writes its keys into their pages."""
    w, past = case.w, case.w.keys - case.w.queries
    each = -(-w.keys // PAGE_TOKENS)
    pages = np.arange(w.batch * each).reshape(w.batch, each)

    def rows(x: Array) -> Array:
        return placed(narrowed(x.swapaxes(1, 2).reshape(-1, x.shape[1] * w.dim), dtype))

    def program_for(inputs: list[Array]) -> ov.CompiledModel:
        parameters = [parameter(x, (0,)) for x in inputs[:3]]
        parameters += [ops.parameter([-1] * 4, ov.Type.dynamic) for _ in "kv"]
        parameters += [parameter(x, (0,)) for x in inputs[5:9]]
        node = ov.op._PagedAttentionExtension([x.output(0) for x in parameters + [ops.constant(x) for x in inputs[9:]]])
        for name in "kv":
            node.get_rt_info()[f"num_{name}_heads"], node.get_rt_info()[f"{name}_head_size"] = w.kv_heads, w.dim
        return compiled(ov.Model([node.output(0)], parameters), w.threads, dtype, KV_CACHE_PRECISION=stored)

    lengths = w.query_lengths()
    real = (np.arange(w.queries) < lengths[:, None]).ravel()
    qkv = [placed(rows(x)[real]) for x in (case.q, case.k[:, :, past:], case.v[:, :, past:])]
    out = placed(qkv[0])
    inputs = paged_inputs(case, qkv, qkv[1:], np.full(w.batch, past), np.cumsum([0, *lengths]), pages)
    program = program_for(inputs)
    page_shapes = ([size.get_length() for size in program.input(i).partial_shape[1:]] for i in (3, 4))
    cache = [placed(np.zeros((pages.size, *shape), STORED_AS.get(stored, np.uint8))) for shape in page_shapes]
    if past:  # the operator fills its own pages: each as a sequence, which costs little
        k, v = (rows(np.pad(x, ((0, 0), (0, 0), (0, -w.keys % PAGE_TOKENS), (0, 0)))) for x in (case.k, case.v))
        begins = np.arange(pages.size + 1) * PAGE_TOKENS
        filling = paged_inputs(case, [k, k, v], cache, np.zeros(pages.size), begins, pages.reshape(-1, 1))
        step_of(bound(program_for(filling), filling[:9], placed(k)))()
    copies = rotation(w, cache[0].nbytes + cache[1].nbytes)
    requests = [bound(program, [*qkv, *map(placed, cache), *inputs[5:9]], out) for _ in copies]

    def result() -> Array:
        whole = np.zeros((w.batch * w.queries, w.heads * w.dim), np.float32)
        whole[real] = to_float(out)
        return whole.reshape(w.batch, w.queries, w.heads, w.dim).swapaxes(1, 2)

    return Way(f"paged {dtype}, cache {stored}", [step_of(request) for request in requests], result)


def makers(case: Case, dtype: str) -> Iterator[functools.partial[Way]]:
    w = case.w
    if w.causal and w.folds == 1 and w.extra in ("", "alibi", "packed"):
        yield functools.partial(paged_way, case, dtype, dtype)
        if w.is_cold and w.dtype != "f32":
            yield functools.partial(paged_way, case, dtype, "u8")
    if w.folds == 1 and not (w.extra or w.window) and (w.queries == w.keys or 8 * w.queries <= w.keys):
        yield functools.partial(stateful_way, case, dtype)
    for snippets in ("IGNORE_CALLBACK", "DISABLE"):  # the first fuses even where the plugin would choose not to
        yield functools.partial(stateless_way, case, dtype, "formula", False, snippets)
    if w.extra != "softcap":
        for dynamic in (False, True):
            yield functools.partial(stateless_way, case, dtype, "sdpa", dynamic, "ENABLE")


def ways(case: Case) -> Iterator[Way]:
    w = case.w
    if w.is_training or w.dtype == "f64":
        return
    capabilities = CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    is_native = {"f32": "FP32", "bf16": "BF16", "f16": "FP16"}[w.dtype] in capabilities
    for make in makers(case, w.dtype if is_native else "f32"):
        try:
            way = make()
            way.steps[0]()
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]
            print(f"{w.name}: openvino refuses {make.func.__name__}{make.args[1:]}: {reason}", file=sys.stderr)
        else:
            yield way
