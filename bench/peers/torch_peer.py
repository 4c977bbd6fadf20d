"""PyTorch: scaled_dot_product_attention, and FlexAttention wherever there is a pattern or a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

from ways import Gradients, Way
from workload import DROPOUT, RULE_SLOPE, SOFTCAP, Array, Workload

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
DTYPES = {"f32": [torch.float32], "bf16": [torch.float32, torch.bfloat16], "f16": [torch.float16]}


def fused_calls(w: Workload, dtype: torch.dtype) -> Iterator[tuple[str, Attend]]:
    group = w.heads // w.kv_heads
    is_causal = bool(w.causal and w.queries == w.keys and not w.window and w.extra not in ("alibi", "bias", "rule"))
    bias = None if is_causal else w.bias()
    mask = None if bias is None else torch.tensor(bias, dtype=dtype)
    if w.extra != "softcap":
        yield "sdpa", lambda q, k, v: sdpa(q, k, v, mask, is_causal=is_causal, enable_gqa=group > 1)
    if w.is_decode and group > 1 and not w.extra:
        rows = None if mask is None else mask.repeat(1, 1, group, 1)
        shape = (w.batch, w.kv_heads, -1, w.dim)
        yield "sdpa folded", lambda q, k, v: sdpa(q.view(shape), k, v, rows)
    if w.group in ("masked", "bias", "rule", "packed"):
        yield "flex", flex_call(w)


def flex_call(w: Workload) -> Attend:
    lengths, slopes = torch.tensor(w.key_lengths()), torch.tensor(w.slopes())
    dense = torch.tensor(w.dense_bias()[0] if w.extra == "bias" else 0)
    shift, reach, grouped = w.keys - w.queries, w.window or w.keys, w.heads > w.kv_heads

    def visible(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        if w.extra == "padding":
            return j < lengths[b]
        if w.extra == "packed":
            return (i < lengths[b]) & (j <= i if w.causal else j < lengths[b])
        return (i + shift >= j) & (i + shift - j <= reach)

    rules: dict[str, Callable[..., Tensor]] = {
        "alibi": lambda s, b, h, i, j: s - slopes[h] * (i + shift - j),
        "softcap": lambda s, b, h, i, j: SOFTCAP * torch.tanh(s / SOFTCAP),
        "bias": lambda s, b, h, i, j: s + dense[h, i, j],
        "rule": lambda s, b, h, i, j: s - RULE_SLOPE * torch.abs(i + shift - j),
    }
    rule, blocks = rules.get(w.extra), None
    if w.causal or w.is_ragged:
        blocks = create_block_mask(visible, w.batch, None, w.queries, w.keys, device="cpu")
    torch.compiler.reset()
    flex = torch.compile(flex_attention, dynamic=False)
    return lambda q, k, v: flex(q, k, v, rule, blocks, enable_gqa=grouped)


def formula(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    weights = torch.softmax(scores if mask is None else scores + mask, -1)
    return (torch.dropout(weights, dropout, train=True) if dropout else weights) @ v


def training_calls(w: Workload, mask: Tensor | None) -> Iterator[tuple[str, Attend]]:
    """The plain formula can beat SDPA here. FlexAttention has no backward pass on a CPU."""
    dropout = DROPOUT * (w.extra == "dropout")
    is_causal, grouped = bool(w.causal and not w.learns_bias), w.heads > w.kv_heads
    torch.compiler.reset()
    compiled = torch.compile(formula, dynamic=False)
    yield "sdpa", lambda q, k, v: sdpa(q, k, v, None if is_causal else mask, dropout, is_causal, enable_gqa=grouped)
    if grouped:
        return
    yield "formula", lambda q, k, v: formula(q, k, v, mask, dropout)
    yield "compiled formula", lambda q, k, v: compiled(q, k, v, mask, dropout)


def ways(w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    torch.set_num_threads(threads)

    def way(label: str, attend: Attend, dtype: torch.dtype, learned: list[Tensor]) -> Way:
        def tensor(x: Array) -> Tensor:
            return torch.tensor(x, dtype=dtype, requires_grad=w.is_training)

        tq, upstream = tensor(q), torch.tensor(w.d_out(), dtype=dtype)
        caches = [(tensor(k), tensor(v)) for _ in range(w.copies)]
        last: list[Tensor] = []

        def run(i: int) -> None:
            last[:] = [attend(tq, *caches[i])]

        def train(i: int) -> None:
            torch.default_generator.manual_seed(0)
            run(i)
            last.extend(torch.autograd.grad(last[0], (tq, *caches[i], *learned), upstream))

        def gradients() -> Gradients:
            d_q, d_k, d_v, *d_bias = (x.float().numpy() for x in last[1:])
            return Gradients(d_q, d_k, d_v, d_bias[0][0] if d_bias else None)

        def result() -> Array:
            out: Array = last[0].detach().float().numpy()
            return out.reshape(q.shape)

        return Way(label, train if w.is_training else run, result, gradients)

    for dtype in DTYPES[w.dtype]:
        calls, learned = fused_calls(w, dtype), []
        if w.is_training:
            bias = w.bias()
            mask = None if bias is None else torch.tensor(bias, dtype=dtype, requires_grad=w.learns_bias)
            calls, learned = training_calls(w, mask), [mask] if mask is not None and w.learns_bias else []
        for label, attend in calls:
            yield way(f"{label} {str(dtype).removeprefix('torch.')}", attend, dtype, learned)
