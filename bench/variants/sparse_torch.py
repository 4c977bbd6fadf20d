"""The patterns of sparse_cases.cpp in PyTorch: SDPA under a mask, SDPA over blocks, and compiled FlexAttention."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from forms import Arrays, Forms, Run
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad
from torch.nn.functional import scaled_dot_product_attention as sdpa

Rule = Callable[[Tensor, Tensor], Tensor]  # whether query i sees key j
Partial = tuple[Tensor, Tensor]  # an output, and each row's log-sum-exp
Ways = Iterator[tuple[str, Run]]
MOST_QUADRATIC_TOKENS = 8192  # a form that visits every pair is far behind by then
BLOCKS = (64, 128, 256)  # sizes to try
flex = torch.compile(flex_attention, dynamic=False)


def additive(visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0, -1e30)  # finite, so that a row with no keys merges


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False) -> Partial:
    """SDPA's own kernel, which also gives the log-sum-exp."""
    out, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, is_causal=causal, attn_mask=mask)
    return out, lse


def joined(blocked: Partial) -> Partial:
    return blocked[0].flatten(1, 2), blocked[1].flatten(1, 2)


def merged(a: Partial, b: Partial) -> Tensor:
    return torch.lerp(a[0], b[0], torch.sigmoid(b[1] - a[1])[..., None])


def band(tokens: int, left: int, right: int, block: int, sees_itself: bool = True) -> Callable[..., Partial]:
    """A window over [heads, tokens, dim]: each block of queries reads an overlapping view of the keys."""
    width = left + block + right
    i = torch.arange(tokens).view(1, -1, block, 1)
    j = i[:, :, :1] - left + torch.arange(width)
    mask = additive((j >= 0) & (j < tokens) & (j >= i - left) & (j <= i + right) & ((i != j) | sees_itself))

    def run(q: Tensor, k: Tensor, v: Tensor) -> Partial:
        keys, values = (pad(x, (0, 0, left, right)).unfold(1, width, block).mT for x in (k, v))
        return joined(attend(q.unflatten(1, (-1, block)), keys, values, mask))

    return run


def block_mask(queries: int, keys: int, rule: Rule, block: int = 64) -> BlockMask:
    """As create_block_mask, but a strip at a time: the whole grid would take gigabytes."""
    rows, columns = (torch.arange(count, dtype=torch.int32) for count in (queries, keys + -keys % block))
    strips = ((rule(strip[:, None], columns) & (columns < keys)).view(block, -1, block) for strip in rows.split(block))
    counts = torch.stack([strip.sum((0, 2), dtype=torch.int32) for strip in strips])[None, None]
    partly, wholly = counts % block**2 > 0, counts == block**2
    lists = [x for grid in (partly, wholly) for x in (grid.sum(-1).int(), (~grid).argsort(stable=True).int())]
    return BlockMask.from_kv_blocks(
        *lists, block, lambda _b, _h, i, j: rule(i, j), seq_lengths=(queries, keys), compute_q_blocks=False
    )


def by_rule(x: Arrays, rule: Rule, block: int = 128, fills_blocks: bool = False) -> Ways:
    """The tokens stay where they are. That suits FlexAttention only if the pattern fills the blocks that it touches."""
    q, k, v = x["q"], x["k"], x["v"]
    n = q.shape[2]
    if n <= MOST_QUADRATIC_TOKENS:
        yield "masked", partial(sdpa, q, k, v, additive(rule(torch.arange(n)[:, None], torch.arange(n))))
    if n <= MOST_QUADRATIC_TOKENS or fills_blocks:
        yield "flex", partial(flex, q, k, v, None, block_mask(n, n, rule, block))


def longformer(x: Arrays) -> Ways:
    q, k, v = x["q"], x["k"], x["v"]
    n = q.shape[2]
    gap = n // 16
    far = additive((torch.arange(n)[:, None] - torch.arange(0, n, gap)).abs() > 256)

    def run(window: Callable[..., Partial]) -> Tensor:
        out = merged(window(q[0], k[0], v[0]), attend(q, k[:, :, ::gap], v[:, :, ::gap], far))
        out[:, :, ::gap] = sdpa(q[:, :, ::gap], k, v)
        return out

    def with_global_keys_last(i: Tensor, j: Tensor) -> Tensor:
        return torch.where(j < n, (i - j).abs() <= 256, (i - (j - n) * gap).abs() > 256)

    def run_flex(blocks: BlockMask) -> Tensor:
        out = flex(q, *(torch.cat([rows, rows[:, :, ::gap]], 2) for rows in (k, v)), None, blocks)
        out[:, :, ::gap] = sdpa(q[:, :, ::gap], k, v)
        return out

    yield from ((f"blocks of {block}", partial(run, band(n, 256, 256, block))) for block in BLOCKS)
    yield "flex rearranged", partial(run_flex, block_mask(n, n + 16, with_global_keys_last))
    yield from by_rule(x, lambda i, j: ((i - j).abs() <= 256) | (i % gap == 0) | (j % gap == 0))


def dilated(x: Arrays) -> Ways:
    def run(window: Callable[..., tuple[Tensor, object]]) -> Tensor:
        out, _ = window(*(x[name][0].unflatten(1, (-1, 4)).transpose(1, 2).flatten(0, 1) for name in "qkv"))
        return out.unflatten(0, (-1, 4)).transpose(1, 2).contiguous()

    def flex_window(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, None]:
        return flex(q[None], k[None], v[None], None, blocks)[0], None

    n = x["q"].shape[2] // 4
    blocks = block_mask(n, n, lambda i, j: (i - j).abs() <= 256)
    yield from ((f"blocks of {block}", partial(run, band(n, 256, 256, block))) for block in BLOCKS)
    yield "flex rearranged", partial(run, flex_window)
    yield from by_rule(x, lambda i, j: ((i - j).abs() <= 1024) & ((i - j) % 4 == 0))


def stride_for(tokens: int) -> int:
    return 16 * round(math.sqrt(tokens) / 16)


def in_blocks(x: Arrays, size: int) -> list[Tensor]:
    """q, k and v as [heads, blocks, size, dim]."""
    spare = -x["q"].shape[2] % size
    return [(pad(x[name][0], (0, 0, 0, spare)) if spare else x[name][0]).unflatten(1, (-1, size)) for name in "qkv"]


def strided(x: Arrays) -> Ways:
    n = x["q"].shape[2]
    stride = stride_for(n)

    def run(window: Callable[..., Partial]) -> Tensor:
        q, k, v = (rows.transpose(1, 2) for rows in in_blocks(x, stride))
        out, lse = attend(q, k, v, causal=True)
        out, lse = joined((out.transpose(1, 2), lse.transpose(1, 2)))
        return merged((out[:, :n], lse[:, :n]), window(x["q"][0], x["k"][0], x["v"][0]))

    for block in (32, *BLOCKS):
        yield f"blocks of {block}", partial(run, band(n, stride - 1, 0, block, sees_itself=False))
    yield from by_rule(x, lambda i, j: (j <= i) & ((i - j < stride) | ((i - j) % stride == 0)))


def fixed(x: Arrays) -> Ways:
    n = x["q"].shape[2]
    stride = stride_for(n)

    def staircase(first: int, end: int) -> Tensor:
        return additive(torch.arange((end - 1) // stride * 16 + 16) // 16 < torch.arange(first, end)[:, None] // stride)

    def run(masks: list[Tensor]) -> Tensor:
        q, k, v = in_blocks(x, stride)
        out, lse = joined(attend(q, k, v, causal=True))
        keys, values = (rows[:, :, -16:].flatten(1, 2)[None] for rows in (k, v))
        slabs, first = [], 0
        for mask in masks:
            rows, seen = slice(first, first := first + mask.shape[0]), slice(mask.shape[1])
            summaries = attend(x["q"][:, :, rows], keys[:, :, seen], values[:, :, seen], mask)
            slabs.append(merged((out[:, rows], lse[:, rows]), summaries))
        return torch.cat(slabs, 2)

    def with_summaries_last(i: Tensor, j: Tensor) -> Tensor:
        return torch.where(j < n, (j <= i) & (j >= i // stride * stride), j - n < i // stride * 16)

    def run_flex(blocks: BlockMask) -> Tensor:
        keys, values = (torch.cat([x[name], x[name].index_select(2, summary_keys)], 2) for name in "kv")
        return flex(x["q"], keys, values, None, blocks)

    summary_keys = torch.arange(n)[torch.arange(n) % stride >= stride - 16]
    yield "flex rearranged", partial(run_flex, block_mask(n, n + len(summary_keys), with_summaries_last))
    for slab in (256, 1024):
        yield f"slabs of {slab}", partial(run, [staircase(first, first + slab) for first in range(0, n, slab)])
    yield from by_rule(x, lambda i, j: (j <= i) & ((i // stride == j // stride) | (j % stride >= stride - 16)))


def over_blocks(x: Arrays, chosen: Tensor, mask: Tensor) -> Tensor:
    """Each block of 64 queries against its `chosen` blocks of keys, which are [heads or 1, blocks, count]."""
    q, k, v = in_blocks(x, 64)
    rows = (chosen + k.shape[1] * torch.arange(len(k))[:, None, None]).flatten()
    keys, values = (y.flatten(0, 1).index_select(0, rows).view(*k.shape[:2], -1, 64) for y in (k, v))
    return sdpa(q, keys, values, mask).flatten(1, 2)


def big_bird(x: Arrays) -> Ways:
    own = torch.arange(x["q"].shape[2] // 64)[:, None]
    window = own + torch.tensor([-1, 0, 1])
    inside = window.clamp(2, len(own) - 1)
    chosen = torch.cat([torch.arange(2).expand(len(own), 2), x["random"][0, 0].long(), inside], 1)
    mask = additive(pad(window == inside, (5, 0), value=True).repeat_interleave(64, 1))[None, :, None]
    grid = (own < 2).expand(-1, len(own)).scatter(1, chosen, True)

    def run() -> Tensor:
        out = over_blocks(x, chosen[None], mask)
        out[:, :128] = sdpa(x["q"][:, :, :128], x["k"], x["v"])[0]
        return out

    yield "gathered", run
    yield from by_rule(x, lambda i, j: grid[i // 64, j // 64], block=64, fills_blocks=True)


def chunked(x: Arrays) -> Ways:
    q, k, v = in_blocks(x, 1024)
    yield "blocks", lambda: sdpa(q, k, v, is_causal=True)
    yield from by_rule(x, lambda i, j: (j <= i) & (i // 1024 == j // 1024), fills_blocks=True)


def top_blocks(x: Arrays) -> Ways:
    own = torch.arange(x["q"].shape[2] // 64)[:, None]
    later = additive(own > own.T)
    earlier = (torch.arange(15) < own).repeat_interleave(64, 1)[:, None].expand(-1, 64, -1)
    mask = additive(torch.cat([earlier, torch.ones(64, 64).tril().bool().expand(len(own), -1, -1)], 2))[None]
    diagonal = own.int().expand(1, x["q"].shape[1], -1, len(own)).contiguous()
    ones, counts = torch.ones_like(diagonal[..., 0]), diagonal[..., 0].clamp(max=15)

    def best() -> Tensor:
        q, k, _ = in_blocks(x, 64)
        return (q.mean(2) @ k.mean(2).mT + later).topk(15).indices

    def causal(_b: Tensor, _h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return j <= i

    def run_flex() -> Tensor:
        lists = pad(best().int(), (0, len(own) - 15))[None]
        blocks = BlockMask.from_kv_blocks(ones, diagonal, counts, lists, 64, causal, compute_q_blocks=False)
        return flex(x["q"], x["k"], x["v"], None, blocks)

    yield "gathered", lambda: over_blocks(x, torch.cat([best(), own.expand(x["q"].shape[1], -1, 1)], 2), mask)
    yield "flex", run_flex


def with_previous(chunks: Tensor) -> Tensor:
    """Each of [heads, chunks, 64, ...] after the one before it."""
    return torch.cat([chunks.roll(1, 1), chunks], 2)


def lsh_mask(codes: Tensor, positions: Tensor) -> Tensor:
    """`codes` is [rounds so far, heads, chunks, 64]. A pair meets in a round if its codes there differ by 0 or 1."""
    gaps = (code[..., None] - with_previous(code)[..., None, :] for code in codes)
    *earlier, meets = ((gap == 0) | (gap == 1) for gap in gaps)
    for met in earlier:
        meets = meets & ~met
    return additive(meets & (with_previous(positions)[..., None, :] < positions[..., None]))


def lsh(x: Arrays) -> Ways:
    q, k, v, directions = x["q"][0], x["k"][0], x["v"][0], x["directions"][0]
    heads, n, _ = q.shape

    def run(make_mask: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        buckets = torch.zeros(len(directions), heads, n, dtype=torch.long)
        for columns in directions.split(32, 1):
            products = k @ columns.mT[:, None]
            index = products.abs().argmax(-1, keepdim=True)
            digits = index + columns.shape[1] * (products.gather(-1, index) < 0)
            buckets = buckets * 2 * columns.shape[1] + digits[..., 0]
        orders = buckets.argsort(stable=True)
        ranks = torch.empty_like(orders).scatter_(-1, orders, torch.arange(n).expand_as(orders))
        codes = (ranks // 64 + 2 * buckets).int()
        offsets = n * torch.arange(heads)[:, None]
        out, lse = v.flatten(0, 1), torch.full((heads * n,), -1e20)  # a token's own value, if it sees no other
        for done, (order, rank) in enumerate(zip(orders, ranks, strict=True)):
            rows, back = (order + offsets).view(heads, -1, 64), (rank + offsets).flatten()
            mask = make_mask(codes[: done + 1].flatten(1)[:, rows], rows.int())
            queries, keys, values = (
                torch.embedding(y.flatten(0, 1), i)
                for y, i in ((q, rows), (k, with_previous(rows)), (v, with_previous(rows)))
            )
            more, more_lse = attend(queries, keys, values, mask)
            more_lse = more_lse.flatten()[back]
            out = merged((out, lse), (more.flatten(0, 2).index_select(0, back), more_lse))
            lse = torch.logaddexp(lse, more_lse)
        return out

    yield "sorted", partial(run, lsh_mask)
    yield "sorted, masks compiled", partial(run, torch.compile(lsh_mask, dynamic=False))


FORMS: dict[str, Forms] = {
    forms.__name__: forms for forms in (longformer, dilated, strided, fixed, big_bird, chunked, lsh, top_blocks)
}
