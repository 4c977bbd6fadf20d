"""PyTorch: scaled_dot_product_attention, and FlexAttention wherever there is a pattern or a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

from ways import Way
from workload import RULE_SLOPE, SOFTCAP, Array, Workload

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


def ways(w: Workload, q: Array, k: Array, v: Array, threads: int) -> Iterator[Way]:
    torch.set_num_threads(threads)
    train = w.extra == "backward"

    def way(label: str, attend: Attend, dtype: torch.dtype) -> Way:
        def tensor(x: Array) -> Tensor:
            return torch.tensor(x, dtype=dtype, requires_grad=train)

        tq, upstream = tensor(q), torch.randn(q.shape, dtype=dtype)
        caches = [(tensor(k), tensor(v)) for _ in range(w.copies)]
        last: dict[str, Tensor] = {}

        def run(i: int) -> None:
            last["out"] = attend(tq, *caches[i])
            if train:
                torch.autograd.grad(last["out"], (tq, *caches[i]), upstream)

        return Way(label, run, lambda: last["out"].detach().float().numpy().reshape(q.shape))

    for dtype in DTYPES[w.dtype]:
        for label, attend in fused_calls(w, dtype):
            yield way(f"{label} {str(dtype).removeprefix('torch.')}", attend, dtype)
