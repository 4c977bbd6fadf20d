"""Importing this gives Transformers `attn_implementation="attile"`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

from ._torch import attend

# Arguments that change the result, and that a few models pass.
_UNSUPPORTED = ("s_aux", "sinks", "block_indices")


class DescribedMask(Tensor):  # type: ignore[misc]
    """A [batch, 1, queries, keys] mask, kept as what attile needs: a causal offset and booleans, either of them None.

    To any other code it is the additive mask of `eager`, which is made on first use. So a model that edits its mask, or
    has attention of its own, is still right.
    """

    causal_offset: int | None
    keep: Tensor | None
    make_dense: Callable[[], Tensor]
    dense: Tensor | None = None

    def materialized(self) -> Tensor:
        if self.dense is None:
            self.dense = self.make_dense()
        return self.dense

    @classmethod
    def __torch_dispatch__(
        cls, func: Callable[..., object], types: object, args: object, kwargs: object = None
    ) -> object:
        positional, named = tree_map_only(cls, cls.materialized, (args, kwargs or {}))
        return func(*positional, **named)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., object] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    **options: Any,  # noqa: ANN401
) -> Tensor | None:
    """Called once in a forward pass. `attention_mask` is [batch, tokens so far], true at real ones."""
    if torch.compiler.is_compiling():
        arguments = (batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, attention_mask)
        return masking_utils.eager_mask(*arguments, dtype=dtype, **options)
    is_causal = mask_function is masking_utils.causal_mask_function
    is_full = mask_function is masking_utils.bidirectional_mask_function
    if is_full and attention_mask is None and options.get("allow_is_bidirectional_skip"):
        return None

    q_offset, kv_offset = int(q_offset), int(kv_offset)  # a static cache's are tensors, which it goes on to change
    arguments = (batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, attention_mask)
    options.update(allow_is_causal_skip=False, allow_is_bidirectional_skip=False)
    mask = Tensor._make_wrapper_subclass(DescribedMask, (batch_size, 1, q_length, kv_length), dtype=dtype, device="cpu")
    mask.make_dense = lambda: masking_utils.eager_mask(*arguments, dtype=dtype, **options)
    mask.causal_offset = q_offset - kv_offset if is_causal else None
    if is_causal or is_full:
        real = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        mask.keep = None if real is None else real[:, None, None, kv_offset : kv_offset + kv_length]
    else:  # any function of the indices; the extension finds the windows among them
        mask.keep = masking_utils.sdpa_mask(*arguments, **options)
    return mask


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    **others: object,
) -> tuple[Tensor, None]:
    """Called by each layer, with [batch, heads, tokens, dim]. Gives [batch, queries, heads, dim], and no weights."""
    for name in _UNSUPPORTED:
        if others.get(name) is not None:
            raise ValueError(f'attn_implementation="attile" does not support {type(module).__name__}\'s `{name}`')
    mask, offset = attention_mask, None
    if mask is None:  # as with `sdpa`, the module then decides, and a lone query is the newest token
        if query.shape[2] > 1 and (getattr(module, "is_causal", True) if is_causal is None else is_causal):
            offset = 0
    elif type(mask) is DescribedMask:
        is_intact = mask.dense is None and mask.shape[2:] == (query.shape[2], key.shape[2])
        mask, offset = (mask.keep, mask.causal_offset) if is_intact else (mask.materialized(), None)
    bias = None if position_bias is None else position_bias.contiguous()  # T5's has its heads innermost
    out = attend(query, key, value, mask, dropout, offset, scaling, True, bias, softcap or 0.0, tokens_first=True)
    return out, None


AttentionInterface.register("attile", attention)
AttentionMaskInterface.register("attile", make_mask)
