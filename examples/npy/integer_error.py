"""What products in 16-bit integers cost real models: each layer's error, and the perplexity of a text."""

import argparse
import math
import sys
from pathlib import Path

import torch
from check_real_models import attile_attention, capture, torch_attention
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TEXT = Path(__file__).parents[2] / "docs/attention.md"  # newer than the models, so not learnt by heart
WINDOW = 1024  # tokens
LIMIT = 0.005  # on the change in perplexity


def perplexity(name: str, text: str, program: Path, flags: list[str]) -> float:
    """With attend_npy as the model's attention."""

    def attend(_: torch.nn.Module, *inputs: torch.Tensor, **__: object) -> tuple[torch.Tensor, None]:
        return attile_attention(program, list(inputs[:3]), True, flags).transpose(1, 2), None

    AttentionInterface.register("attend_npy", attend)
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="attend_npy", dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids
    windows = [window for window in ids.split(WINDOW, dim=1) if window.shape[1] > 1]
    with torch.no_grad():
        losses = [float(model(window, labels=window).loss) * (window.shape[1] - 1) for window in windows]
    return math.exp(sum(losses) / sum(window.shape[1] - 1 for window in windows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built attend_npy")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names or folders, for Transformers")
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument("--characters", type=int, default=8000, help="how much of the text to take")
    args = parser.parse_args()
    text = args.text.read_text()[: args.characters]

    for name in args.models:
        errors = []
        for qkv, causal in capture(name, text[: len(text) // 3]):
            exact = torch_attention([x.double() for x in qkv], causal)
            errors.append(
                float((attile_attention(args.program, qkv, causal, ["--int16"]) - exact).norm() / exact.norm())
            )
        before, after = (perplexity(name, text, args.program, flags) for flags in ([], ["--int16"]))
        print(f"{name}: error {sum(errors) / len(errors):.1e} a layer, and {max(errors):.1e} at worst; ", end="")
        print(f"perplexity {before:.4f} exact and {after:.4f} in integers ({after / before - 1:+.4%})")
        if not abs(after / before - 1) < LIMIT:
            sys.exit(f"the perplexity moved by more than {LIMIT:.1%}")


if __name__ == "__main__":
    main()
