"""PyTorch's training step, written for speed: joined projections, SDPA with no mask, and fused AdamW."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from step_workloads import StepWorkload


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, work: StepWorkload, cross: bool, causal: bool = False) -> None:
        super().__init__()
        self.work, self.causal = work, causal
        self.own = nn.Linear(work.width, (1 if cross else 3) * work.width)
        self.other = nn.Linear(work.width, 2 * work.width) if cross else None
        self.output = nn.Linear(work.width, work.width)

    def split(self, x: Tensor) -> list[Tensor]:
        parts = x.unflatten(2, (-1, self.work.heads, self.work.width // self.work.heads)).unbind(2)
        return [part.transpose(1, 2) for part in parts]

    def forward(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        q, k, v = self.split(self.own(x)) + (self.split(self.other(memory)) if self.other else [])
        y = functional.scaled_dot_product_attention(q, k, v, dropout_p=self.work.dropout, is_causal=self.causal)
        return self.output(y.transpose(1, 2).flatten(2))


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, work: StepWorkload, decoder: bool) -> None:
        super().__init__()
        self.work = work
        attentions = [Attention(work, cross=False, causal=decoder)] + ([Attention(work, cross=True)] if decoder else [])
        feed_forward = nn.Sequential(nn.Linear(work.width, work.hidden), nn.ReLU(), nn.Linear(work.hidden, work.width))
        self.parts = nn.ModuleList([*attentions, feed_forward])
        self.norms = nn.ModuleList(nn.LayerNorm(work.width) for _ in self.parts)

    def forward(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        for part, norm in zip(self.parts, self.norms, strict=True):
            y = norm(x) if self.work.norm_first else x
            x = x + functional.dropout(part(y, memory) if isinstance(part, Attention) else part(y), self.work.dropout)
            x = x if self.work.norm_first else norm(x)
        return x


class Model(nn.Module):  # type: ignore[misc]
    """From ids to the loss."""

    def __init__(self, work: StepWorkload) -> None:
        super().__init__()
        self.work = work
        self.embedding = nn.Embedding(work.vocabulary, work.width)
        nn.init.normal_(self.embedding.weight, std=work.width**-0.5)
        self.encoder = nn.ModuleList(Layer(work, decoder=False) for _ in range(work.encoder_layers))
        self.decoder = nn.ModuleList(Layer(work, decoder=True) for _ in range(work.decoder_layers))
        self.norms = nn.ModuleList(nn.LayerNorm(work.width) if work.norm_first else nn.Identity() for _ in range(2))
        rates = 10000 ** -(torch.arange(0, work.width, 2) / work.width)
        angles = torch.arange(max(work.source, work.target))[:, None] * rates
        self.positions = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)

    def stack(self, ids: Tensor, memory: Tensor | None = None) -> Tensor:
        x = self.embedding(ids) * self.work.width**0.5 + self.positions[: ids.shape[1]]
        x = functional.dropout(x, self.work.dropout).to(torch.bfloat16 if self.work.bf16 else torch.float32)
        for layer in self.encoder if memory is None else self.decoder:
            x = layer(x, memory)
        return self.norms[0 if memory is None else 1](x)

    def forward(self, source: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(self.stack(target, self.stack(source)), self.embedding.weight)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.1)


def make_step(work: StepWorkload, compiled: bool) -> tuple[Callable[[], None], int]:
    """A step, and the number of parameters."""
    torch.manual_seed(0)
    model = Model(work)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True)
    ids = [torch.randint(work.vocabulary, (work.batch, tokens)) for tokens in (work.source, work.target, work.target)]
    if compiled:
        torch.compiler.reset()
        # A deep model's layers share one compilation, which saves minutes; its products dwarf what lies between them.
        for part in [*model.encoder, *model.decoder] if work.encoder_layers > 2 else [model]:
            part.compile(dynamic=False)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=work.bf16):
            loss = model(*ids)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return step, sum(parameter.numel() for parameter in parameters)
