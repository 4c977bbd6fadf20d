"""PyTorch's rules for the arguments, on tensors and NumPy arrays alike. attile checks the rest."""

from collections.abc import Callable
from math import lcm
from typing import Any, TypeAlias

from numpy import broadcast_shapes

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


def message(cause: str) -> str:
    return f"attile::scaled_dot_product_attention: {cause}"


def wrong_kind(kind: type, *arrays: Array) -> TypeError:
    kinds = ", ".join(type(x).__name__ for x in arrays)
    return TypeError(message(f"query, key, value and any attn_mask must each be a {kind.__name__}, but are {kinds}"))


def as_float(name: str, number: Any) -> float:  # noqa: ANN401
    if getattr(number, "requires_grad", False) or not hasattr(number, "__float__"):
        raise TypeError(message(f"{name} is {number!r}, but must be a number that needs no gradient"))
    return float(number)


def check_dropout(probability: float) -> None:
    if not 0 <= probability <= 1:
        raise RuntimeError(message(f"dropout_p is {probability}, but must be from 0 to 1"))


def is_plain(query: Shape, key: Shape, value: Shape, grouped: bool) -> bool:
    """Whether these are [batch, heads, tokens, dim] with nothing to broadcast, as most calls' are."""
    return (
        len(query) == len(key) == len(value) == 4
        and query[0] == key[0] == value[0]
        and key[1] == value[1]
        and (grouped or query[1] == key[1])
    )


def broadcast(
    query: Array, key: Array, value: Array, masks: list[Array], grouped: bool, expand: Callable[[Array, Shape], Array]
) -> list[Array]:
    """Views of query, key, value and each mask or None, which agree in every axis before the heads.

    K and V keep as few heads as they can, and masks their axes of size 1, since attile shares those itself.
    """

    def refusal(cause: str) -> RuntimeError:
        shapes = f"query is {list(query.shape)}, key is {list(key.shape)} and value is {list(value.shape)}"
        return RuntimeError(message(f"{cause} ({shapes})"))

    def common(cause: str, *shapes: Shape) -> Shape:
        try:
            return broadcast_shapes(*shapes)
        except ValueError:
            raise refusal(cause) from None

    least = 3 if grouped else 2
    if min(query.ndim, key.ndim, value.ndim) < least:
        raise refusal(f"each array needs at least {least} axes")
    q_axes, k_axes, v_axes = (tuple(x.shape[:-2]) for x in (query, key, value))
    k_heads, v_heads = (axes[-1] if axes else 1 for axes in (k_axes, v_axes))
    kv_heads = lcm(k_heads, v_heads)
    if grouped:
        if q_axes[-1] % kv_heads if kv_heads else q_axes[-1]:
            raise refusal("key's and value's heads must each divide query's")
        k_axes, v_axes = (*k_axes[:-1], 1), (*v_axes[:-1], 1)
    axes = common(
        "the axes before the last two do not broadcast; grouped heads need enable_gqa", q_axes, k_axes, v_axes
    )

    def with_kv_heads(x: Array, heads: int) -> Array:
        if heads not in (1, kv_heads):  # K and V are grouped differently, which no view can say
            x = x[..., [head * heads // kv_heads for head in range(kv_heads)], :, :]
        return expand(x, (*axes[:-1], kv_heads, *x.shape[-2:])) if axes else x

    def fitted(mask: Array) -> Array:
        scores = (*broadcast_shapes(q_axes, k_axes), query.shape[-2], key.shape[-2])
        if len(scores) == 3 and mask.ndim == 4:
            scores = (1, *scores)
        cause = f"attn_mask is {list(mask.shape)}, which does not broadcast to {list(scores)}"
        if common(cause, tuple(mask.shape), scores) != scores:
            raise refusal(cause)
        return expand(mask, (*axes[:-2], *(1, 1, 1, 1, *mask.shape)[-4:])) if len(axes) > 2 else mask

    arrays = [expand(query, (*axes, *query.shape[-2:])), with_kv_heads(key, k_heads), with_kv_heads(value, v_heads)]
    return arrays + [None if mask is None else fitted(mask) for mask in masks]
