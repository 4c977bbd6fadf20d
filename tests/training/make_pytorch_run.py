"""Writes pytorch_run.safetensors: a tiny Transformer's first weights, 20 batches, and PyTorch's run on them in float64.

Run it with torch and safetensors installed, and commit what changes. pytorch_test.cpp has the same settings.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

WIDTH, VOCABULARY, STEPS, EXAMPLES, LONGEST = 8, 11, 20, 3, 7


def make_model(norm_first):
    torch.manual_seed(0)
    activation = "gelu" if norm_first else "relu"
    body = nn.Transformer(WIDTH, 2, 2, 2, 12, 0.0, activation, batch_first=True, norm_first=norm_first)
    model = nn.ModuleDict({"embedding": nn.Embedding(VOCABULARY, WIDTH), "body": body})
    for name, parameter in model.named_parameters():  # zero biases and unit gains would hide slips
        nn.init.normal_(parameter, float(parameter.dim() == 1 and name.endswith("weight")), 0.3)
    return model


def embed(model, ids):
    angles = torch.arange(ids.shape[1]).double()[:, None] * 10000 ** -(torch.arange(0, WIDTH, 2).double() / WIDTH)
    return model.embedding(ids.clamp(min=0).long()) * WIDTH**0.5 + torch.stack([angles.sin(), angles.cos()], 2).flatten(
        1
    )


def train(model, sources, targets):
    """Each step's loss, and its gradient's norm. Padding is -1."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.2, betas=(0.9, 0.98), eps=1e-9, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: WIDTH**-0.5 * min((done + 1) ** -0.5, (done + 1) * 8**-1.5)
    )
    future = torch.ones(LONGEST - 1, LONGEST - 1, dtype=torch.bool).triu(1)
    run = []
    for source, target in zip(sources, targets, strict=True):
        hidden = model.body(
            embed(model, source),
            embed(model, target[:, :-1]),
            tgt_mask=future,
            src_key_padding_mask=source < 0,
            memory_key_padding_mask=source < 0,
        )
        logits = hidden @ model.embedding.weight.T
        loss = nn.functional.cross_entropy(logits.mT, target[:, 1:].long(), ignore_index=-1, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        run.append([loss.item(), nn.utils.clip_grad_norm_(model.parameters(), 1.5).item()])
        optimizer.step()
        schedule.step()
    return torch.tensor(run, dtype=torch.float64)


def padded_ids():
    ids = torch.randint(VOCABULARY, (STEPS, EXAMPLES, LONGEST), dtype=torch.int8)
    return ids.masked_fill(torch.arange(LONGEST) >= torch.randint(2, LONGEST + 1, (STEPS, EXAMPLES, 1)), -1)


if __name__ == "__main__":
    tensors = make_model(False).state_dict() | {"sources": padded_ids(), "targets": padded_ids()}
    for name, norm_first in (("norm_after", False), ("norm_first", True)):
        tensors[name] = train(make_model(norm_first).double(), tensors["sources"], tensors["targets"])
        print(name, tensors[name].T)
    save_file(tensors, Path(__file__).parent / "pytorch_run.safetensors")
