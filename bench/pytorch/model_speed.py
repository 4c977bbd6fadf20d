#!/usr/bin/env python3
"""Transformers' models in float32, with attn_implementation "sdpa" and "attile".

Only attention differs, so its own time is shown beside the whole forward pass's. The last column is attile on its own
thread pool in place of PyTorch's. The three take turns, and times are medians. The weights are random, which changes no
time, and the output layer is left out.
"""

from __future__ import annotations

import argparse
import itertools
import re
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from transformers import AttentionInterface, AutoConfig, AutoModel, DynamicCache

import attile._torch
import attile.transformers

CHECKPOINTS = {
    "gpt2": "openai-community/gpt2",
    "llama": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "vit": "google/vit-base-patch16-224",
    "whisper": "openai/whisper-tiny",
}
TURN_SECONDS = 0.1  # short passes repeat, as they do in use, so that a way runs with its own code in the caches
WAYS = {"sdpa": ("sdpa", True), "attile": ("attile", True), "own pool": ("attile", False)}


class Case(NamedTuple):
    model: str
    tokens: int
    cached: int = 0
    padded: bool = False  # a batch of 4, from the full length down to a quarter of it

    def __str__(self) -> str:
        return f"{self.model} {self.tokens}" + f" after {self.cached}" * bool(self.cached) + " padded" * self.padded


CASES = [
    *(Case("gpt2", tokens) for tokens in (1, 16, 128, 1024)),
    *(Case("gpt2", 1, cached) for cached in (16, 1000)),
    Case("gpt2", 1, 256, padded=True),
    Case("gpt2", 256, padded=True),
    *(Case("llama", tokens) for tokens in (1, 16, 128, 1024, 8192)),
    *(Case("llama", 1, cached) for cached in (16, 1024, 8191)),
    Case("llama", 1, 1024, padded=True),
    Case("llama", 512, padded=True),
    *(Case("bert", tokens) for tokens in (2, 16, 128, 512)),
    Case("bert", 256, padded=True),
    Case("vit", 197),
    Case("whisper", 1500),
]


def forward_pass(model: torch.nn.Module, case: Case) -> Callable[[], object]:
    config = model.config
    if case.model == "vit":
        pixels = torch.randn(1, 3, config.image_size, config.image_size)
        return lambda: model(pixels)
    if case.model == "whisper":
        features = torch.randn(1, config.num_mel_bins, 2 * case.tokens)
        return lambda: model.encoder(features)

    length, batch = case.cached + case.tokens, 4 if case.padded else 1
    ids = torch.randint(1000, (batch, case.tokens))
    real = torch.arange(length) < (length * torch.arange(4, 4 - batch, -1) // 4)[:, None]
    real = real if case.model == "bert" else real.flip(1)
    if not case.cached:
        return lambda: model(ids, attention_mask=real, use_cache=False)
    cache, heads = DynamicCache(config=config), config.num_attention_heads
    shape = (batch, getattr(config, "num_key_value_heads", heads), case.cached, config.hidden_size // heads)
    for layer in range(config.num_hidden_layers):
        cache.update(torch.randn(shape), torch.randn(shape), layer)
    return lambda: (model(ids, attention_mask=real, cache=cache), cache.crop(-case.tokens))


def time_attention(name: str, spent: list[float]) -> None:
    """Has every later call of that implementation append its seconds."""
    function = AttentionInterface()[name]

    def timed(*arguments: object, **options: object) -> object:
        start = time.perf_counter()
        result = function(*arguments, **options)
        spent.append(time.perf_counter() - start)
        return result

    AttentionInterface.register(name, timed)


def measure(model: torch.nn.Module, case: Case, spent: list[float], seconds: float) -> list[tuple[float, float]]:
    """For each way, the milliseconds of a pass and of the attention within it."""
    run = forward_pass(model, case)
    samples: dict[str, list[tuple[float, float]]] = {way: [] for way in WAYS}
    orders = itertools.cycle(itertools.permutations(WAYS.items()))  # each leaves the heap in its own state
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for way, (implementation, attile._torch.on_torch_threads) in next(orders):
            model.set_attn_implementation(implementation)
            turn_ends = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < turn_ends:
                spent.clear()
                run()
                samples[way].append((time.perf_counter() - start, sum(spent)))
    return [
        (1e3 * statistics.median(whole for whole, _ in pairs), 1e3 * statistics.median(part for _, part in pairs))
        for pairs in samples.values()
    ]


@torch.inference_mode()  # type: ignore[untyped-decorator]
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression over the cases' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--layers", type=int, help="cut each model to so many, for a quicker run")
    parser.add_argument("--seconds", type=float, default=2, help="for each case, at least")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    spent: list[float] = []
    for name in ("sdpa", "attile"):
        time_attention(name, spent)

    print("| model, tokens | sdpa ms | attile ms | gain | in sdpa ms | in attile ms | gain | own pool: ms | in it ms |")
    print("|---|" + "--:|" * 8)
    for name, checkpoint in CHECKPOINTS.items():
        if not (cases := [case for case in CASES if case.model == name and re.search(args.only, str(case))]):
            continue
        config = AutoConfig.from_pretrained(checkpoint)
        config.num_hidden_layers = min(config.num_hidden_layers, args.layers or config.num_hidden_layers)
        model = AutoModel.from_config(config, dtype=torch.float32).eval()
        for case in cases:
            theirs, ours, own_pool = measure(model, case, spent, args.seconds)
            cells = [f"{a:.4g} | {b:.4g} | {a / b:.2f}" for a, b in zip(theirs, ours, strict=True)]
            print(f"| {case} | {cells[0]} | {cells[1]} | {own_pool[0]:.4g} | {own_pool[1]:.4g} |", flush=True)


if __name__ == "__main__":
    main()
