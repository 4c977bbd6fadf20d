"""Measures what each of a KVCache's storage types does to attention's output, on every layer of real models."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from check_real_models import TEXT, capture, torch_attention
from numpy.typing import NDArray

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
STORAGES = ["float32", "float16", "bfloat16", "int8"]


def through_plain_int8(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """One scale for each row, set by its largest element."""
    scale = np.maximum(np.abs(rows).max(axis=-1, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return np.asarray(np.rint(rows / scale) * scale, dtype=np.float32)


def layer_errors(program: Path, qkv: list[torch.Tensor]) -> dict[str, float]:
    """For each way to store K and V, the norm of the output's error as a share of the output's."""
    outputs = {}
    with tempfile.TemporaryDirectory() as folder:
        *inputs, output = (Path(folder, f"{name}.npy") for name in ("q", "k", "v", "out"))
        for path, tensor in zip(inputs, qkv, strict=True):
            np.save(path, tensor[0].contiguous().numpy())
        for storage in STORAGES:
            subprocess.run([program.resolve(), *inputs, output, storage], check=True)
            outputs[storage] = torch.from_numpy(np.load(output))
    plain = [torch.from_numpy(through_plain_int8(x.numpy())) for x in qkv[1:]]
    outputs["plain int8"] = torch_attention([qkv[0], *plain], True)
    exact = torch_attention([x.double() for x in qkv], True)
    return {name: float((out - exact).norm() / exact.norm()) for name, out in outputs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built attend_cached")
    parser.add_argument("--models", nargs="+", default=MODELS, help="causal models: names or folders")
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument("--words", type=int, default=800, help="how much of the text to read")
    args = parser.parse_args()

    text = " ".join(args.text.read_text().split()[: args.words])
    for name in args.models:
        layers = capture(name, text)
        errors = [layer_errors(args.program, qkv) for qkv, _ in layers]
        print(f"{name}: {len(layers)} layers, keys {list(layers[0][0][1].shape)}")
        for storage in errors[0]:
            each = [100 * layer[storage] for layer in errors]
            print(f"  {storage:<10}  mean {np.mean(each):.3g}%, worst {max(each):.3g}% in layer {np.argmax(each)}")


if __name__ == "__main__":
    main()
