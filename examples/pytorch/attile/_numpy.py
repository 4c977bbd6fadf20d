"""The call on NumPy arrays, which runs on attile's own threads."""

import numpy as np

from . import _core
from ._arguments import Array, broadcast, check_dropout, is_plain, message, wrong_kind


def _readable(x: Array) -> Array:
    """DLPack has no word for another byte order, or for elements that lie askew, as a packed record's fields do."""
    if x.dtype.kind not in "fb" or x.itemsize > 8:
        raise RuntimeError(message(f"an array is {x.dtype}, but must be float16, float32, float64, or for a mask bool"))
    return x if x.flags.aligned and x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    dropout: float,
    causal_offset: int | None,
    scale: float | None,
    grouped: bool,
) -> Array:
    if not (isinstance(key, np.ndarray) and isinstance(value, np.ndarray) and isinstance(mask, np.ndarray | None)):
        raise wrong_kind(np.ndarray, query, key, value, mask)
    query, key, value, mask = (x if x is None else _readable(x) for x in (query, key, value, mask))
    if not is_plain(query.shape, key.shape, value.shape, grouped) or (mask is not None and mask.ndim > 4):
        query, key, value, mask = broadcast(query, key, value, [mask], grouped, np.broadcast_to)
    mask, bias = (mask, None) if mask is None or mask.dtype == bool else (None, mask)
    seed = 0
    if dropout:
        check_dropout(dropout)
        seed = int(np.random.randint(1 << 63, dtype=np.uint64))  # noqa: NPY002 (the signature has no generator)
    out = np.empty((*query.shape[:-1], value.shape[-1]), query.dtype)
    settings = (causal_offset, scale, 0.0, dropout, seed, 0, False, False)
    _core.forward(out, query, key, value, mask, bias, settings, None)
    return out
