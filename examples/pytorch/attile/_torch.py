"""The call on tensors: autocast, autograd, the seed and the threads."""

import sys
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils.dlpack import to_dlpack

from . import _core
from ._arguments import Array, Shape, broadcast, check_dropout, is_plain, message, wrong_kind

_Gradients: TypeAlias = tuple[Tensor | None, ...]

_MAKE_FX = torch._C._TorchDispatchModeKey.PROXY

on_torch_threads = torch.backends.openmp.is_available() and _core.has_host_openmp()


def _capsule(x: Tensor | None) -> Array:
    """Tensor.__dlpack__ takes ten times as long, and refuses a tensor that needs a gradient."""
    if x is None:
        return None
    if type(x) is not Tensor and type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise RuntimeError(message(f"a {type(x).__name__} has operators of its own, and perhaps no memory to read"))
    is_lazy = x.is_neg() or x._is_zerotensor()  # its memory does not hold its values
    return to_dlpack(x.clone() if is_lazy else x)


def _autocast(x: Tensor | None) -> Tensor | None:
    if x is None or not x.is_floating_point() or x.dtype == torch.float64:
        return x
    return x.to(torch.get_autocast_dtype("cpu"))


def _offset_of_causal_bias(mask: Tensor, query: Tensor, key: Tensor) -> int | None:
    """For torch.nn.attention.bias's causal_upper_left and causal_lower_right, which hold no elements."""
    biases = sys.modules.get("torch.nn.attention.bias")  # slow to import, and without it there is no such mask
    if not biases or not isinstance(mask, biases.CausalBias):
        return None
    if mask.variant == biases.CausalVariant.UPPER_LEFT or mask.seq_len_q == mask.seq_len_kv:
        return 0
    queries, keys = int(query.shape[-2]), int(key.shape[-2])
    if (mask.seq_len_q, mask.seq_len_kv) != (queries, keys):
        sizes = f"{mask.seq_len_q} queries and {mask.seq_len_kv} keys"
        raise RuntimeError(message(f"attn_mask is for {sizes}, but there are {queries} and {keys}"))
    return keys - queries


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    settings: "_core.Settings",
    out_shape: Shape | None,
    saved: _core.Saved | None,
) -> Tensor:
    """With no shape, the output has the query's shape and layout."""
    out = torch.empty_like(query) if out_shape is None else query.new_empty(*out_shape)
    _core.forward(
        _capsule(out), _capsule(query), _capsule(key), _capsule(value), _capsule(mask), _capsule(bias), settings, saved
    )
    return out


class _LastDerivative(torch.autograd.Function):  # type: ignore[misc]
    """Ties gradients to what they depend on. once_differentiable does not, so a Hessian would come out as zeros."""

    @staticmethod
    def forward(_ctx: object, gradients: _Gradients, *_sources: Tensor) -> _Gradients:
        return gradients

    @staticmethod
    def backward(*_: object) -> NoReturn:
        raise RuntimeError(message("it cannot be differentiated twice"))


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:  # noqa: ANN401
        *arrays, ctx.settings, _ = arguments
        ctx.state = _core.Saved()
        out = _forward(*arguments, saved=ctx.state)  # type: ignore[misc]
        ctx.save_for_backward(out, *arrays)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> _Gradients:  # noqa: ANN401
        out, query, key, value, mask, bias = ctx.saved_tensors
        d_query, d_key, d_value = map(torch.empty_like, (query, key, value))
        sums = torch.promote_types(query.dtype, torch.float32)  # autograd narrows this one to the bias's type
        d_bias = bias.new_empty(bias.shape, dtype=sums) if ctx.needs_input_grad[4] else None
        arrays = (d_query, d_key, d_value, d_bias, d_out, out, query, key, value, mask, bias)
        _core.backward(*map(_capsule, arrays), ctx.settings, ctx.state)  # type: ignore[call-arg]
        gradients = (d_query, d_key, d_value, None, d_bias, None, None)
        return _LastDerivative.apply(gradients, d_out, out) if torch.is_grad_enabled() else gradients


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal_offset: int | None,
    scale: float | None,
    grouped: bool,
    bias: Tensor | None = None,
    softcap: float = 0.0,
    tokens_first: bool = False,
) -> Tensor:
    """With a causal offset, query i sees keys 0 to i + causal_offset. A mask and a bias both apply on top of that.

    `tokens_first` is for calls of rank 4, and makes the output [batch, queries, heads, value_dim].
    """
    if is_dynamo_compiling():
        arguments = (query, key, value, mask, dropout, causal_offset, scale, grouped, bias, softcap, tokens_first)
        return torch.compiler.disable(attend)(*arguments)
    are_tensors = isinstance(query, Tensor) and isinstance(key, Tensor) and isinstance(value, Tensor)
    if not are_tensors or not (mask is None or isinstance(mask, Tensor)):
        raise wrong_kind(Tensor, query, key, value, mask)
    if query.is_nested or key.is_nested or value.is_nested:
        raise RuntimeError(message("nested tensors are not supported"))
    if torch._C._is_tracing() or torch._C._get_dispatch_mode(_MAKE_FX):
        raise RuntimeError(message("a trace would miss this call, which is no PyTorch operator"))

    if mask is not None and mask.dtype != torch.bool:
        if (offset := _offset_of_causal_bias(mask, query, key)) is None:
            bias = mask if bias is None else bias + mask
        else:
            causal_offset = offset
        mask = None
    if torch.is_autocast_enabled("cpu"):
        query, key, value, bias = map(_autocast, (query, key, value, bias))

    q_shape, v_shape = query.shape, value.shape
    plain = is_plain(q_shape, key.shape, v_shape, grouped)
    if not plain or (mask is not None and mask.ndim > 4) or (bias is not None and bias.ndim > 4):
        query, key, value, mask, bias = broadcast(query, key, value, [mask, bias], grouped, Tensor.expand)
        q_shape = query.shape
    seed = 0
    if dropout:
        check_dropout(dropout)
        seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    settings = (causal_offset, scale, softcap, dropout, seed, torch.get_num_threads(), on_torch_threads, tokens_first)

    learns_bias = bias is not None and bias.requires_grad
    out_shape: Shape | None
    if tokens_first:
        out_shape = (q_shape[0], q_shape[2], q_shape[1], v_shape[3])
    elif plain and q_shape[3] == v_shape[3] and not dropout and not learns_bias and query.stride(3) == 1:
        out_shape = None  # callers' views rely on PyTorch's layout, which in just these calls follows the query's
    else:
        out_shape = (*q_shape[:-1], v_shape[-1])
    learns = learns_bias or query.requires_grad or key.requires_grad or value.requires_grad
    if (learns and torch.is_grad_enabled()) or forward_ad._current_level >= 0:  # where a tangent must not go unnoticed
        return _Attention.apply(query, key, value, mask, bias, settings, out_shape)
    return _forward(query, key, value, mask, bias, settings, out_shape, None)
