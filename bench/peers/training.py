"""Checks a training step against float64: its output and its gradients, under its own dropout."""

from __future__ import annotations

import numpy as np

from case import Case
from ways import Contender, Gradients
from workload import DROPOUT, Array


def kept_by_each_way(contender: Contender, case: Case) -> dict[str, Array]:
    """Which weights each way's dropout keeps, as [batch, heads, queries, keys]. A way must use one seed throughout.

    With zero queries a row's weights are equal. Key j's value is a power of two in channel j % dim, so each channel of
    the output spells out, in binary, which of its keys were kept.
    """
    w = case.w
    bit, channel = np.divmod(np.arange(w.keys), w.dim)
    if w.dtype != "f32" or bit[-1] >= 16:
        raise ValueError(f"{w.name}: dropout is checked only in f32, with at most 16 keys for each dim")
    v = np.zeros_like(case.k)
    v[:, :, np.arange(w.keys), channel] = 2.0**bit
    kept = {}
    for way in contender(Case(w, np.zeros_like(case.q), case.k, v)):
        way.steps[0]()
        words = np.rint(way.result() * (1 - DROPOUT) * w.visible().sum(-1, keepdims=True)).astype(np.uint16)
        kept[way.label] = (words[..., channel] >> bit.astype(np.uint16)) % 2 == 1
    return kept


def training_error(case: Case, out: Array, got: Gradients, kept: Array | None) -> float:
    """The worst relative L2 error of the output and the gradients, over the last K/V head of every sequence."""
    w = case.w
    heads = slice(w.heads - w.heads // w.kv_heads, None)
    q, d_out = (x[:, heads].astype(float) for x in (case.q, w.d_out()))
    k, v = (x[:, -1:].astype(float) for x in (case.k, case.v))
    scores = q @ k.mT / np.sqrt(w.dim)
    if (bias := w.bias()) is not None:
        scores += np.broadcast_to(bias, (w.batch, w.heads, w.queries, w.keys))[:, heads]
    softmax = np.exp(scores - scores.max(-1, keepdims=True))
    softmax /= softmax.sum(-1, keepdims=True)
    weights = softmax
    if kept is not None:
        if abs(kept[:, heads].sum() / np.isfinite(scores).sum() - (1 - DROPOUT)) > 0.005:
            return np.inf
        weights = softmax * kept[:, heads] / (1 - DROPOUT)

    own = weights * (d_out @ v.mT)
    d_scores = own - softmax * own.sum(-1, keepdims=True)
    pairs = [
        (out[:, heads], weights @ v),
        (got.q[:, heads], d_scores @ k / np.sqrt(w.dim)),
        (got.k[:, -1], (d_scores.mT @ q).sum(1) / np.sqrt(w.dim)),
        (got.v[:, -1], (weights.mT @ d_out).sum(1)),
    ]
    if w.learns_bias:
        if got.bias is None:
            return np.inf
        d_bias = d_scores.sum(0)
        if got.bias.ndim == 2:
            d_bias = np.array([np.bincount(w.diagonals().ravel(), head.ravel()) for head in d_bias])
        pairs.append((got.bias[heads], d_bias))
    return float(np.max([np.linalg.norm(actual - wanted) / np.linalg.norm(wanted) for actual, wanted in pairs]))
