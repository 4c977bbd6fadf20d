"""PyTorch: scaled_dot_product_attention, and FlexAttention wherever there is a pattern or a rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

from case import Case
from ways import Gradients, Way
from workload import DROPOUT, RULE_SLOPE, SOFTCAP, Array, Workload

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
VERSION = torch.__version__
DTYPES = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
MOST_FORMULA_SCORES = 1 << 22  # with more, they leave the caches and the plain formula is far behind


def fused_calls(w: Workload, dtype: torch.dtype) -> Iterator[tuple[str, Attend]]:
    group = w.heads // w.kv_heads
    is_causal = bool(w.causal and w.queries == w.keys and w.folds == 1 and not w.window and not w.adds_to_scores)
    is_small = w.batch * w.heads * w.queries * w.keys <= MOST_FORMULA_SCORES
    bias = None if is_causal and not is_small else w.bias()
    mask = None if bias is None else torch.tensor(bias, dtype=dtype)
    if w.extra != "softcap":
        yield "sdpa", lambda q, k, v: sdpa(q, k, v, None if is_causal else mask, 0, is_causal, enable_gqa=group > 1)
        if is_small and group == 1:
            yield "formula", lambda q, k, v: formula(q, k, v, mask, 0)
    if w.folds == 1 and w.group in ("masked", "bias", "rule", "packed"):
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


def as_array(x: Tensor) -> Array:
    array: Array = x.detach().to(torch.promote_types(x.dtype, torch.float32)).numpy()
    return array


def training_way(label: str, attend: Attend, leaves: list[Tensor], d_out: Tensor) -> Way:
    """`leaves` are Q, K, V and any learned bias."""
    last: list[Tensor] = []

    def train() -> None:
        torch.default_generator.manual_seed(0)
        last[:] = [attend(*leaves[:3])]
        last.extend(torch.autograd.grad(last[0], leaves, d_out))

    def gradients() -> Gradients:
        d_q, d_k, d_v, *d_bias = map(as_array, last[1:])
        return Gradients(d_q, d_k, d_v, d_bias[0][0] if d_bias else None)

    return Way(label, [train], lambda: as_array(last[0]), gradients)


def ways(case: Case) -> Iterator[Way]:
    w = case.w
    torch.set_num_threads(w.threads)

    def way(label: str, attend: Attend, dtype: str, learned: list[Tensor]) -> Way:
        def tensor(x: Array) -> Tensor:
            return torch.from_numpy(x).view(DTYPES[dtype]).requires_grad_(w.is_training)

        q = tensor(case.stored(case.q, dtype, w.layout))
        caches = [(tensor(k), tensor(v)) for k, v in case.caches(dtype, w.layout)]
        if w.is_training:
            return training_way(label, attend, [q, *caches[0], *learned], torch.tensor(w.d_out(), dtype=q.dtype))
        steps = [functools.partial(attend, q, k, v) for k, v in caches]
        return Way(label, steps, lambda: as_array(steps[0]()))

    for dtype in dict.fromkeys([w.dtype, "f64" if w.dtype == "f64" else "f32"]):
        calls, learned = fused_calls(w, DTYPES[dtype]), []
        if w.is_training:
            bias = w.bias()
            mask = None if bias is None else torch.tensor(bias, dtype=DTYPES[dtype], requires_grad=w.learns_bias)
            calls, learned = training_calls(w, mask), [mask] if mask is not None and w.learns_bias else []
        for label, attend in calls:
            yield way(f"{label} {dtype}", attend, dtype, learned)
