"""The linear family in PyTorch: chunked forms of several sizes, eager and compiled, and Transformers' own.

A span is the tokens of one call: all its chunks go through each operation together, and its arrays stay in the cache.
Arrays are [batch, key heads, the heads that share one, tokens, dim], so q and k broadcast and are never repeated.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
import torch.nn.functional as nn
from forms import Arrays, Forms, Run
from torch import Tensor
from transformers import Mamba2Config
from transformers.models.mamba2 import modeling_mamba2 as mamba2
from transformers.models.qwen3_next import modeling_qwen3_next as qwen3_next

CHUNKS, SPANS = (16, 32, 64, 128), (256, 1024, 4096)
COMPILED_CHUNKS, COMPILED_SPAN = (32, 64), 1024

# (chunk, state, arrays of one span...) to (output, state)
Span = Callable[..., tuple[Tensor, Tensor]]
Ways = Iterator[tuple[str, Run]]


def chunks(size: int, *arrays: Tensor) -> list[Tensor]:
    return [x.unflatten(-2, (-1, size)) for x in arrays]


def decays_between(sums: Tensor) -> Tensor:
    """From running sums [..., n, 1] to the lower triangle of exp(sums[i] - sums[j])."""
    return (sums - sums.mT).clamp(max=0).exp().tril()


def features(x: Tensor) -> Tensor:
    """elu(x) + 1. PyTorch's own elu is several times slower than this."""
    return x.clamp(max=0).exp_().add_(x.relu())


def unit(x: Tensor) -> Tensor:
    return x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6)


def states_before(state: Tensor, added: Tensor, log_decays: Tensor) -> tuple[Tensor, Tensor]:
    """The state before each chunk and after the last, as one product. log_decays is [..., chunks, 1]."""
    between = decays_between(nn.pad(log_decays, (0, 0, 1, 0)).cumsum(-2))
    states = between @ torch.cat([state.unsqueeze(-3), added], -3).flatten(-2)
    states = states.unflatten(-1, state.shape[-2:])
    return states[..., :-1, :, :], states[..., -1, :, :]


def kernelised_span(chunk: int, state: Tensor, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The state's last column is the sum of the keys."""
    q, k, v = chunks(chunk, features(q), features(k), v)
    weights = (q @ k.mT).tril()
    added = torch.cat([k.mT @ v, k.sum(-2).unsqueeze(-1)], -1)
    before, state = states_before(state, added, q.new_zeros(q.shape[-3], 1))
    read = q @ before
    out = (read[..., :-1] + weights @ v) / (read[..., -1:] + weights.sum(-1, keepdim=True) + 1e-6)
    return out.flatten(-3, -2), state


def decayed_span(
    chunk: int, state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor
) -> tuple[Tensor, Tensor]:
    q, k, v, log_decay = chunks(chunk, q, k, v, log_decay)
    sums = log_decay.cumsum(-2)
    before, state = states_before(state, k.mT @ (v * (sums[..., -1:, :] - sums).exp()), sums[..., -1, :])
    out = torch.addcmul((q @ k.mT * decays_between(sums)) @ v, q @ before, sums.exp())
    return out.flatten(-3, -2), state


def retention_span(chunk: int, state: Tensor, q: Tensor, k: Tensor, v: Tensor, logs: Tensor) -> tuple[Tensor, Tensor]:
    """Every chunk has the same decays, so they are made for one. `logs` has a row for each token."""
    q, k, v = chunks(chunk, q, k, v)
    sums, scale = logs[..., None, :chunk, :].cumsum(-2), q.shape[-1] ** -0.5
    totals = sums[..., -1, :].expand(*logs.shape[:-2], q.shape[-3], 1)
    before, state = states_before(state, (k * (sums[..., -1:, :] - sums).exp()).mT @ v, totals)
    out = torch.addcmul((q @ k.mT * (scale * decays_between(sums))) @ v, q @ before, scale * sums.exp())
    return out.flatten(-3, -2), state


def scan_span(a: Tensor, d: Tensor, chunk: int, state: Tensor, *arrays: Tensor) -> tuple[Tensor, Tensor]:
    c, b, x, dt = arrays
    out, state = decayed_span(chunk, state, c, b, x * dt, dt * a)
    return torch.addcmul(out, x, d), state


def delta_span(chunk: int, state: Tensor, *arrays: Tensor) -> tuple[Tensor, Tensor]:
    """Inverts each chunk's triangle at once, which leaves only two products a chunk in the loop."""
    q, k, v, log_decay, beta = chunks(chunk, *arrays)
    q, k, sums = unit(q) * q.shape[-1] ** -0.5, unit(k), log_decay.cumsum(-2)
    between = decays_between(sums)
    inverse = torch.linalg.solve_triangular(
        k @ k.mT * between * beta, torch.eye(chunk), upper=False, unitriangular=True
    )
    fresh, probes = (inverse * beta.mT) @ v, (inverse * (beta * sums.exp()).mT) @ k
    written, kept = (k * (sums[..., -1:, :] - sums).exp()).mT, sums[..., -1:, :].exp()
    shape, state, updates, reads = state.shape, state.flatten(0, 2), [], []
    for parts in zip(*(x.flatten(0, 2).unbind(1) for x in (fresh, probes, q * sums.exp(), written, kept)), strict=True):
        updates.append(torch.baddbmm(parts[0], parts[1], state, alpha=-1))
        reads.append(parts[2] @ state)
        state = (state * parts[4]).baddbmm_(parts[3], updates[-1])
    out = torch.stack(reads, 1).view(v.shape) + (q @ k.mT * between) @ torch.stack(updates, 1).view(v.shape)
    return out.flatten(-3, -2), state.view(shape)


def in_spans(body: Span, state: Tensor, arrays: tuple[Tensor, ...]) -> Ways:
    tokens = arrays[0].shape[-2]

    def run(function: Span, chunk: int, span: int) -> Tensor:
        carried, outs = state, []
        for parts in zip(*(x.split(span, -2) for x in arrays), strict=True):
            out, carried = function(chunk, carried, *parts)
            carried = carried.contiguous()
            outs.append(out)
        return outs[0] if len(outs) == 1 else torch.cat(outs, -2)

    for chunk, span in product(CHUNKS, sorted({min(span, tokens) for span in SPANS})):
        if chunk <= span <= 64 * chunk:
            yield f"eager {chunk}/{span}", partial(run, body, chunk, span)
    for chunk in COMPILED_CHUNKS:
        yield f"compiled {chunk}", partial(run, torch.compile(body, dynamic=False), chunk, COMPILED_SPAN)


def grouped(arrays: Arrays, *names: str) -> tuple[Tensor, ...]:
    return tuple(arrays[name].unflatten(1, (arrays["k"].shape[1], -1)) for name in names)


def empty_state(k: Tensor, v: Tensor, more_columns: int = 0) -> Tensor:
    return torch.zeros(*v.shape[:3], k.shape[-1], v.shape[-1] + more_columns)


def retention_logs(heads: int) -> Tensor:
    return torch.log1p(-(2.0 ** (-5 - torch.arange(heads)))).view(1, heads, 1, 1, 1)


def tokens_first(arrays: Arrays, *names: str) -> list[Tensor]:
    """Transformers' layout, made before the timing. Gates lose their last axis."""
    return [arrays[name].transpose(1, 2).squeeze(-1).contiguous() for name in names]


def kernelised(arrays: Arrays) -> Ways:
    q, k, v = grouped(arrays, "q", "k", "v")
    yield from in_spans(kernelised_span, empty_state(k, v, 1), (q, k, v))


def kernelised_not_causal(arrays: Arrays) -> Ways:
    def write(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        k = features(k)
        return k.mT @ v, k.sum(-2, keepdim=True)

    def read(q: Tensor, state: Tensor, key_sums: Tensor) -> Tensor:
        q = features(q)
        return (q @ state).div_((q * key_sums).sum(-1, keepdim=True) + 1e-6)

    def run(writer: Callable[..., tuple[Tensor, Tensor]], reader: Callable[..., Tensor], span: int) -> Tensor:
        parts = map(writer, arrays["k"].split(span, 2), arrays["v"].split(span, 2))
        state, key_sums = (sum(terms) for terms in zip(*parts, strict=True))
        outs = [reader(q, state, key_sums) for q in arrays["q"].split(span, 2)]
        return outs[0] if len(outs) == 1 else torch.cat(outs, 2)

    for span in sorted({1024, 4096, arrays["q"].shape[2]}):
        yield f"eager {span}", partial(run, write, read, span)
        compiled_write, compiled_read = (torch.compile(f, dynamic=False) for f in (write, read))
        yield f"compiled {span}", partial(run, compiled_write, compiled_read, span)


def retention(arrays: Arrays) -> Ways:
    q, k, v = grouped(arrays, "q", "k", "v")
    logs = retention_logs(v.shape[1]).expand(-1, -1, -1, v.shape[3], -1)
    yield from in_spans(retention_span, empty_state(k, v), (q, k, v, logs))


def selective_scan(arrays: Arrays) -> Ways:
    c, b, x, dt, a, d = grouped(arrays, "q", "k", "v", "rate", "a", "d")
    yield from in_spans(partial(scan_span, a, d), empty_state(b, x), (c, b, x, dt))
    c, b, x, dt = tokens_first(arrays, "q", "k", "v", "rate")
    scan = partial(mamba2.mamba2_chunk_scan, x, dt, a.flatten(), b, c, D=d.flatten())
    for chunk in (64, 256):
        yield f"Transformers {chunk}", partial(lambda size: scan(chunk_size=size).transpose(1, 2), chunk)


def gated_delta(arrays: Arrays) -> Ways:
    names = ("q", "k", "v", "log_decay", "rate")
    inputs = grouped(arrays, *names)
    yield from in_spans(delta_span, empty_state(inputs[1], inputs[2]), inputs)
    rule = partial(qwen3_next.torch_chunk_gated_delta_rule, *tokens_first(arrays, *names), use_qk_l2norm_in_kernel=True)
    for chunk in (32, 64):
        yield f"Transformers {chunk}", partial(lambda size: rule(chunk_size=size)[0].transpose(1, 2), chunk)


def transformers_mixer(arrays: Arrays) -> mamba2.Mamba2Mixer:
    width, heads = arrays["x"].shape[-1], arrays["skip"].numel()
    config = Mamba2Config(
        hidden_size=width, num_heads=heads, head_dim=64, state_size=128, n_groups=1, num_hidden_layers=1
    )
    ours = {"in_proj.weight": "input.weight", "out_proj.weight": "output.weight", "conv1d.bias": "convolution_bias"}
    ours |= {"dt_bias": "step_bias", "A_log": "log_minus_a", "D": "skip", "norm.weight": "norm_weight"}
    tensors = {name: arrays[our_name].squeeze() for name, our_name in ours.items()}
    tensors["conv1d.weight"] = torch.stack([arrays[f"taps.{tap}"].view(-1, 1) for tap in range(config.conv_kernel)], -1)
    mixer = mamba2.Mamba2Mixer(config, layer_idx=0).eval()
    mixer.load_state_dict(tensors)
    mixer.taps = mixer.conv1d.weight[:, 0].T.contiguous()  # for mixer_span
    return mixer


def mixer_span(mixer: mamba2.Mamba2Mixer, scan: Span, state: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The mixer around a scan. The state holds the convolution's three last inputs, and then the scan's own."""
    inner, channels, heads = mixer.intermediate_size, mixer.conv_dim, mixer.num_heads
    gate, fresh, dt = mixer.in_proj(x).split([inner, channels, heads], -1)
    seen = torch.cat([state[: 3 * channels].view(3, -1), fresh])
    convolved = mixer.conv1d.bias
    for tap, weights in enumerate(mixer.taps):
        convolved = torch.addcmul(convolved, seen[tap : tap + len(x)], weights)
    v, b, c = nn.silu(convolved).split([inner, 128, 128], -1)
    v, dt = (y.view(1, 1, len(x), heads, -1).transpose(2, 3) for y in (v, nn.softplus(dt + mixer.dt_bias)))
    y, scanned = scan(state[3 * channels :].view(1, 1, heads, 128, -1), c[None, None, None], b[None, None, None], v, dt)
    out = mixer.out_proj(mixer.norm(y.transpose(2, 3).reshape(len(x), -1), gate))
    return out, torch.cat([seen[-3:].flatten(), scanned.flatten()])


def mixer_scalars(mixer: mamba2.Mamba2Mixer) -> tuple[Tensor, Tensor, Tensor]:
    """a, d and an empty state for mixer_span."""
    state = torch.zeros(3 * mixer.conv_dim + 128 * mixer.intermediate_size)
    return -mixer.A_log.exp().view(-1, 1, 1), mixer.D.view(-1, 1, 1), state


def mamba2_layer(arrays: Arrays) -> Ways:
    mixer, x = transformers_mixer(arrays), arrays["x"][0]
    a, d, empty = mixer_scalars(mixer)

    def body(chunk: int, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return mixer_span(mixer, partial(scan_span, a, d, chunk), state, tokens)

    def theirs(chunk: int) -> Tensor:
        mixer.chunk_size = chunk
        return mixer(x)

    yield from in_spans(body, empty, (x[0],))
    for chunk in (64, 256):
        yield f"Transformers {chunk}", partial(theirs, chunk)


FORMS: dict[str, Forms] = {
    forms.__name__: forms
    for forms in (kernelised, kernelised_not_causal, retention, selective_scan, gated_delta, mamba2_layer)
}
