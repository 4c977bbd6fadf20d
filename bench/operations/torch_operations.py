"""Every way in which PyTorch's users could run each operation. The first, in float64, is also the right answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

FIRST_POSITION = 1000  # as in operations_adapter.cpp
COMPILED_FROM = 1 << 16  # elements; with fewer, a compiled call's own cost is more than the eager one

Ways = Iterator[tuple[str, Callable[[], Tensor]]]


def eager_and_compiled(function: Callable[..., Tensor], *inputs: Tensor) -> Ways:
    yield "eager", partial(function, *inputs)
    if inputs[0].numel() >= COMPILED_FROM:
        yield "compiled", partial(torch.compile(function, dynamic=False), *inputs)


def with_and_without_out(function: Callable[..., Tensor], *inputs: object, **options: object) -> Ways:
    yield "eager", partial(function, *inputs, **options)
    yield "out=", partial(function, *inputs, **options, out=function(*inputs, **options))


def turn(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def rope(x: Tensor) -> Ways:
    """Its cosines and sines are ready-made, while attile works out its own."""
    pairs = x.shape[2] // 2
    positions = torch.arange(x.shape[1], dtype=torch.float64) + FIRST_POSITION
    angles = positions[:, None] * 10000 ** (-torch.arange(pairs, dtype=torch.float64) / pairs)
    return eager_and_compiled(turn, x, angles.cos().to(x.dtype), angles.sin().to(x.dtype))


def has_onednn(dtype: torch.dtype) -> bool:
    return dtype == torch.float32 or (dtype == torch.bfloat16 and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported()))


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Ways:
    """With the weights packed beforehand for oneDNN or MKL, as torch.compile does to a frozen model."""
    weight, bias, rows = weight[0], bias[0, 0], x.shape[1]
    yield "eager", partial(functional.linear, x, weight, bias)
    if has_onednn(x.dtype):
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
        yield "oneDNN, packed", partial(torch.ops.mkldnn._linear_pointwise.default, x, packed, bias, "none", [], "")
    if x.dtype == torch.float32 and torch.backends.mkl.is_available():
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
        yield "MKL, packed", partial(torch.ops.mkl._mkl_linear.default, x, packed, weight, bias, rows)


def matmul(a: Tensor, b: Tensor) -> Ways:
    """Neither operand is constant, so nothing is packed beforehand."""
    yield from with_and_without_out(torch.bmm, a, b)
    if len(a) == 1:
        yield from with_and_without_out(torch.mm, a[0], b[0])
    if len(a) == 1 and has_onednn(a.dtype):
        yield "oneDNN", partial(torch.ops.mkldnn._linear_pointwise.default, a, b[0].T, None, "none", [], "")
        yield (
            "oneDNN, transposed",
            lambda: torch.ops.mkldnn._linear_pointwise.default(b.mT, a[0], None, "none", [], "").mT,
        )


def softmax(x: Tensor, axis: int) -> Ways:
    yield from with_and_without_out(torch.softmax, x, axis)
    if not x.is_contiguous():
        yield "transposed", lambda: torch.softmax(x.mT, -3 - axis).mT


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Ways:
    return eager_and_compiled(lambda x, w, b: torch.layer_norm(x, w.shape, w, b), x, weight[0, 0], bias[0, 0])


def rms_norm(x: Tensor, weight: Tensor, _: Tensor) -> Ways:
    return eager_and_compiled(lambda x, w: torch.rms_norm(x, w.shape, w, 1e-5), x, weight[0, 0])


def silu(x: Tensor) -> Ways:
    yield "eager", partial(torch._C._nn.silu, x)
    yield "out=", partial(torch._C._nn.silu, x, out=torch.empty_like(x))


def append(k: Tensor, v: Tensor) -> Ways:
    """Into a cache of a fixed size, whose slices are ready-made."""
    keys, values = (x.new_zeros(len(x), FIRST_POSITION + x.shape[1], x.shape[2])[:, FIRST_POSITION:] for x in (k, v))
    yield "copy_", lambda: (keys.copy_(k), values.copy_(v))[0]


def weights(q: Tensor, k: Tensor, causal: bool) -> Ways:
    """Like attile's, the result is newly allocated."""
    mask = q.new_full((q.shape[1], k.shape[1]), -torch.inf).triu(1) if causal else q.new_zeros(())
    scores = partial(torch.baddbmm, mask, q, k.mT, beta=float(causal), alpha=q.shape[2] ** -0.5)
    yield "eager", lambda: scores().softmax(-1)
    yield "in place", lambda: torch.softmax(x := scores(), -1, out=x)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Ways:
    yield "sdpa", partial(functional.scaled_dot_product_attention, q[None], k[None], v[None], is_causal=causal)
    for label, weigh in weights(q, k, causal):
        yield f"formula, {label}", partial(lambda weigh: weigh() @ v, weigh)


OPERATIONS: dict[str, Callable[..., Ways]] = {
    "rope": rope,
    "rope_tables": partial(eager_and_compiled, turn),
    "softmax": partial(softmax, axis=-1),
    "softmax_down": partial(softmax, axis=-2),
    "matmul": matmul,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "relu": partial(with_and_without_out, torch.clamp_min, min=0),
    "gelu": partial(with_and_without_out, functional.gelu),
    "gelu_tanh": partial(with_and_without_out, functional.gelu, approximate="tanh"),
    "silu": silu,
    "linear": linear,
    "append": append,
    "weights": partial(weights, causal=False),
    "causal_weights": partial(weights, causal=True),
    "attention": partial(attention, causal=False),
    "causal_attention": partial(attention, causal=True),
}
