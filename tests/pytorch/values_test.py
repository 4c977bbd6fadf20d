"""Outputs and gradients beside PyTorch's: on its own samples, and on seeded random calls."""

import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

from beside_pytorch import EPSILONS, check

DTYPES = list(EPSILONS)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pytorchs_own_samples(dtype):
    (operator,) = (op for op in op_db if op.name == "nn.functional.scaled_dot_product_attention")
    samples = list(operator.sample_inputs("cpu", dtype, requires_grad=True))
    assert len(samples) >= 25
    for sample in samples:
        check(sample.input, *sample.args, **sample.kwargs)


def laid_out(rng, x):
    """The same elements, with two axes exchanged in memory or with gaps between rows."""
    if x.ndim >= 2 and rng.random() < 0.4:
        a, b = rng.sample(range(x.ndim), 2)
        return x.transpose(a, b).contiguous().transpose(a, b)
    return torch.cat([x, x], -1)[..., : x.shape[-1]] if rng.random() < 0.2 else x


def thinned(rng, shape, kept_axes, chance):
    """A shape that broadcasts to this one."""
    free = len(shape) - kept_axes
    shape = [1 if axis < free and rng.random() < chance else size for axis, size in enumerate(shape)]
    return shape[rng.randint(0, max(free - 1, 0)) :] if rng.random() < chance else shape


@pytest.mark.parametrize("seed", range(400))
def test_random_call(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype, rank = rng.choice(DTYPES), rng.choice([2, 3, 4, 4, 4, 4, 5, 6])
    queries, keys = rng.choice([1, 2, 13, 50, 70]), rng.choice([1, 5, 64, 65, 150])
    dim = rng.choice([1, 8, 24, 64])
    grouped = rank > 2 and rng.random() < 0.5
    batch = [rng.randint(1, 3) for _ in range(rank - 3)]
    heads = [rng.choice([1, 4, 6])] if rank > 2 else []
    k_heads, v_heads = (
        [rng.choice([n for n in (1, 2, 3, 6) if h % n == 0]) if grouped else h for h in heads] for _ in "kv"
    )
    shapes = [
        [*batch, *heads, queries, dim],
        [*batch, *k_heads, keys, dim],
        [*batch, *rng.choice([k_heads, k_heads, v_heads]), keys, rng.choice([dim, dim, 5])],
    ]
    if rng.random() < 0.4:
        shapes = [thinned(rng, shape, 3 if grouped else 2, 0.3) for shape in shapes]
    arrays = [laid_out(rng, torch.randn(shape, dtype=dtype)).requires_grad_(rng.random() < 0.8) for shape in shapes]

    k_axes = [*shapes[1][:-3], 1] if grouped else shapes[1][:-2]
    scores = [*torch.broadcast_shapes(shapes[0][:-2], k_axes), queries, keys]
    mask_shape = thinned(rng, scores, 0, 0.3)
    mask_shape = [1] * (2 - len(mask_shape)) + mask_shape
    kind, mask = rng.choice(["none", "causal", "bool", "bool", "float"]), None
    if kind == "bool":
        mask = laid_out(rng, torch.rand(mask_shape) < rng.choice([0.1, 0.7, 0.99]))
    elif kind == "float":
        numbers = torch.randn(mask_shape, dtype=rng.choice([dtype, torch.float32]))
        mask = laid_out(rng, numbers.masked_fill(torch.rand(mask_shape) < 0.2, -torch.inf))
        mask.requires_grad_(rng.random() < 0.7)
    options = {"is_causal": kind == "causal", "scale": rng.choice([None, None, 0.1]), "enable_gqa": grouped}
    check(*arrays, mask, rng.choice([0, 0, 0, 0.25]), **options)


@pytest.mark.parametrize("seed", range(500))
def test_bands_and_their_near_misses(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    batch, queries, keys = rng.randint(1, 3), rng.choice([1, 2, 7, 70]), rng.choice([1, 3, 40, 300])
    i, j = torch.arange(queries)[:, None], torch.arange(keys)

    def for_each_sequence(most):
        return torch.randint(most + 1, (batch, 1, 1, 1))

    offset = rng.choice([0, keys - queries, rng.randint(-queries, keys)])
    rules = [
        j <= i + offset,
        j > i + offset - rng.randint(1, 20),
        j >= for_each_sequence(keys // 2),
        j < keys - for_each_sequence(keys),
        i < queries - for_each_sequence(queries),
    ]
    mask = torch.ones(1, keys, dtype=torch.bool)
    for rule in rng.sample(rules, rng.randint(0, 4)):
        mask = mask & rule
    if rng.random() < 0.3:
        mask = mask.expand(batch, 2, queries, keys).clone()
    if rng.random() < 0.4:  # one pair off, at an edge of a run or anywhere
        edges = (mask != mask.roll(rng.choice([-1, 1]), -1)).flatten().nonzero().flatten().tolist()
        mask.view(-1)[rng.choice(edges if edges and rng.random() < 0.7 else range(mask.numel()))] ^= True
    dtype = rng.choice(DTYPES)
    if rng.random() < 0.4:
        mask = torch.randn(mask.shape, dtype=dtype).masked_fill(~mask, -torch.inf).requires_grad_()
    if rng.random() < 0.3:
        mask = mask.expand(batch, 2, queries, keys)
    query, key, value = (torch.randn(batch, 2, n, 8, dtype=dtype, requires_grad=True) for n in (queries, keys, keys))
    check(query, key, value, mask, rng.choice([0, 0, 0.25]))


def test_any_byte_but_zero_is_true():
    mask = torch.tensor([[0, 2, 1, 255, 0], [0, 0, 7, 0, 0]], dtype=torch.uint8)
    query, key = torch.randn(1, 1, 2, 8), torch.randn(1, 1, 5, 8)
    check(query, key, key, mask.view(torch.bool))


@pytest.mark.parametrize("axis", ["batch", "heads", "queries", "keys", "dim", "value_dim"])
def test_an_empty_axis(axis):
    batch, heads, queries, keys, dim, value_dim = (
        {"batch": 2, "heads": 2, "queries": 3, "keys": 5, "dim": 4, "value_dim": 4} | {axis: 0}
    ).values()
    shapes = (queries, dim), (keys, dim), (keys, value_dim)
    arrays = [torch.randn(batch, heads, *shape) for shape in shapes]
    check(*arrays)
    check(*arrays, torch.ones(queries, keys, dtype=torch.bool))
    check(*(x.expand(2, *x.shape) for x in arrays))
