"""Measures each approximate variant against full attention, on the Q, K and V of every layer of real models."""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from cache_error import MODELS
from check_real_models import capture


def layer_results(program: Path, qkv: list[torch.Tensor]) -> list[list[str]]:
    """For each variant: its name, its error, and the keys that the mean query sees."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Path(folder, f"{name}.npy") for name in "qkv"]
        for path, tensor in zip(inputs, qkv, strict=True):
            np.save(path, tensor[0].contiguous().numpy())
        lines = subprocess.check_output([program.resolve(), *inputs], text=True).splitlines()
    return [line.split("\t") for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built attend_variants")
    parser.add_argument("text", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, help="causal models: names or folders")
    parser.add_argument("--tokens", type=int, default=1024, help="the most to read")
    args = parser.parse_args()

    text = " ".join(args.text.read_text().split()[: args.tokens])  # a word is at least one token
    for model in args.models:
        layers = [[x[:, :, : args.tokens] for x in qkv] for qkv, _ in capture(model, text)]
        errors, keys = defaultdict(list), defaultdict(list)
        for qkv in layers:
            for name, error, seen in layer_results(args.program, qkv):
                errors[name].append(float(error))
                keys[name].append(float(seen))
        print(f"{model}: {len(layers)} layers, queries {list(layers[0][0].shape)}")
        for name, each in errors.items():
            print(f"  {name:<54}{np.mean(keys[name]):4.0f} keys, mean {np.mean(each):4.0%}, worst {max(each):4.0%}")


if __name__ == "__main__":
    main()
