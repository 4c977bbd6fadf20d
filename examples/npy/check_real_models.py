"""Captures an attention layer of real models on real text, and checks attend_npy's output against PyTorch's."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AttentionInterface, AutoModel, AutoTokenizer

MODELS = ["openai-community/gpt2", "google-bert/bert-base-uncased"]
TEXT = Path(__file__).parents[2] / "LICENSE"  # a few hundred tokens of English


def capture(name: str, text: str) -> list[tuple[list[torch.Tensor], bool]]:
    """Each layer's Q, K and V, as [batch, heads, tokens, dim], and whether it is causal."""
    layers = []

    def record(module: torch.nn.Module, *inputs: torch.Tensor, **_: object) -> tuple[torch.Tensor, None]:
        qkv = list(inputs[:3])
        layers.append((qkv, bool(module.is_causal)))
        return torch_attention(qkv, module.is_causal).transpose(1, 2), None

    AttentionInterface.register("record", record)
    model = AutoModel.from_pretrained(name, attn_implementation="record", dtype=torch.float32)
    with torch.no_grad():
        model(**AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", truncation=True))
    return layers


def torch_attention(qkv: list[torch.Tensor], causal: bool) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal, enable_gqa=True)


def attile_attention(program: Path, qkv: list[torch.Tensor], causal: bool, flags: Sequence[str] = ()) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as folder:
        *inputs, output = (Path(folder, f"{name}.npy") for name in ("q", "k", "v", "out"))
        for path, tensor in zip(inputs, qkv, strict=True):
            np.save(path, tensor.numpy())
        subprocess.run([program.resolve(), *inputs, output, *["--causal"] * causal, *flags], check=True)
        return torch.from_numpy(np.load(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built attend_npy")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names or folders, for Transformers")
    parser.add_argument("--layer", type=int, default=5)
    parser.add_argument("--text", type=Path, default=TEXT)
    args = parser.parse_args()

    for name in args.models:
        qkv, causal = capture(name, args.text.read_text())[args.layer]
        exact = torch_attention([x.double() for x in qkv], causal)
        ours, theirs = (
            float((out - exact).norm() / exact.norm())
            for out in (attile_attention(args.program, qkv, causal), torch_attention(qkv, causal))
        )
        print(f"{name}, layer {args.layer}, {list(exact.shape)}: error {ours:.1e}; PyTorch's is {theirs:.1e}")
        if not ours <= 2 * theirs:
            sys.exit("attile's relative error against float64 is more than twice PyTorch's")


if __name__ == "__main__":
    main()
