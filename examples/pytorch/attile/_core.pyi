"""The extension. An array is anything that speaks DLPack, or a DLPack capsule; a mask or bias may be None."""

from typing import Any, TypeAlias

# The position of query 0 if the call is causal; scale; softcap; dropout; its seed; threads, or 0 for attile's default;
# whether they are the host's OpenMP team, which has_host_openmp() must have found; and whether the output and its
# gradient have their queries before their heads.
Settings: TypeAlias = tuple[int | None, float | None, float, float, int, int, bool, bool]
Array: TypeAlias = Any

class Saved: ...

def has_host_openmp() -> bool: ...
def forward(
    out: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    bias: Array,
    settings: Settings,
    saved: Saved | None,
) -> None: ...
def backward(
    d_query: Array,
    d_key: Array,
    d_value: Array,
    d_bias: Array,
    d_out: Array,
    out: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    bias: Array,
    settings: Settings,
    saved: Saved,
) -> None: ...
