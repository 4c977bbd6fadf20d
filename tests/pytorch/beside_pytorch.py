"""Compares a call, and its gradients, with PyTorch's own in float64."""

import torch
from torch.nn.functional import scaled_dot_product_attention as theirs

from attile import scaled_dot_product_attention as ours

EPSILONS = {torch.float64: 64, torch.float32: 32, torch.float16: 2, torch.bfloat16: 2}


def largest(x):
    return x.abs().max().item() if x.numel() else 0


def assert_near(got, wanted, dtype, terms=1):
    """Within a few roundings of the largest element, or of the terms that may have cancelled in it."""
    assert got.shape == wanted.shape
    size = max(1, terms, largest(wanted))
    torch.testing.assert_close(got.double(), wanted, rtol=0, atol=EPSILONS[dtype] * torch.finfo(dtype).eps * size)


def widened(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x is not None and x.is_floating_point() else x


def with_our_dropout(query, key, value, attn_mask, dropout_p, **options):
    """The two draw differently, so PyTorch's weights are dropped where ours are. Values of I show each's weights."""
    identity = torch.eye(key.shape[-2], dtype=torch.float64).expand(*value.shape[:-1], -1)
    torch.manual_seed(0)
    kept = ours(query.detach() * 0, key.detach(), identity, attn_mask, dropout_p, **options) != 0
    weights = theirs(query, key, identity, attn_mask, **options)
    if options.get("enable_gqa"):
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    return (weights * kept / (1 - dropout_p)) @ value


def check(query, key, value, attn_mask=None, dropout_p=0.0, **options):
    arrays = (query, key, value, attn_mask)
    wide = [widened(x) for x in arrays]
    wanted = (with_our_dropout if dropout_p else theirs)(*wide, dropout_p, **options)
    for tracks in (False, True):
        torch.manual_seed(0)
        with torch.set_grad_enabled(tracks):
            got = ours(*arrays, dropout_p, **options)
        assert (got.dtype, got.requires_grad) == (query.dtype, tracks and wanted.requires_grad)
        assert_near(got, wanted, query.dtype)
    if not wanted.requires_grad:
        return
    d_out = torch.randn_like(got)
    learned, wide_learned = ([x for x in xs if x is not None and x.requires_grad] for xs in (arrays, wide))
    gradients = torch.autograd.grad(got, learned, d_out), torch.autograd.grad(wanted, wide_learned, d_out.double())
    terms = largest((d_out * wanted).sum(-1))  # what softmax's gradient subtracts; the value's is not through it
    for x, gradient, wanted_gradient in zip(learned, *gradients, strict=True):
        assert gradient.dtype == x.dtype
        coarser = max(x.dtype, query.dtype, key=lambda t: torch.finfo(t).eps)
        assert_near(gradient, wanted_gradient, coarser, 1 if x is value and x is not key else terms)
