"""attile's attention for PyTorch tensors and NumPy arrays. `import attile.transformers` registers it there too."""

import importlib
import sys
from typing import TypeVar

from numpy import ndarray

from . import _numpy
from ._arguments import as_float, message

__all__ = ["scaled_dot_product_attention"]

_Array = TypeVar("_Array")


def scaled_dot_product_attention(
    query: _Array,
    key: _Array,
    value: _Array,
    attn_mask: _Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> _Array:
    """torch.nn.functional.scaled_dot_product_attention, on CPU tensors or on NumPy arrays.

    Args:
        query: [..., heads, queries, dim]. The axes before the last two broadcast with key's and value's.
        key: [..., heads, keys, dim].
        value: [..., heads, keys, value_dim].
        attn_mask: broadcasts to [..., heads, queries, keys]. Booleans are true where a query may attend, and numbers
            are added to the scores.
        dropout_p: the chance of dropping each weight. Draws follow torch.manual_seed, or numpy.random.seed.
        is_causal: query i sees keys 0 to i. It cannot be combined with a mask.
        scale: multiplies the scores; 1 / sqrt(dim) by default.
        enable_gqa: key and value may have fewer heads, each shared by a group of query's.

    Returns:
        [..., heads, queries, value_dim], of query's kind and type. A query that sees no key gets zeros.
    """
    if type(is_causal) is not bool or type(enable_gqa) is not bool:
        raise TypeError(message(f"is_causal is {is_causal!r} and enable_gqa is {enable_gqa!r}, but both must be bool"))
    if type(dropout_p) is not float:
        dropout_p = as_float("dropout_p", dropout_p)
    if scale is not None and type(scale) is not float:
        scale = as_float("scale", scale)
    if is_causal and attn_mask is not None:
        raise RuntimeError(message("attn_mask cannot be given with is_causal=True"))
    if isinstance(query, ndarray):
        attend = _numpy.attend
    elif "torch" in sys.modules:  # without which there can be no tensor
        attend = (sys.modules.get("attile._torch") or importlib.import_module("attile._torch")).attend
    else:
        raise TypeError(message(f"query is a {type(query).__name__}, but must be a tensor or a NumPy array"))
    out: _Array = attend(query, key, value, attn_mask, dropout_p, 0 if is_causal else None, scale, enable_gqa)
    return out
