"""Trains a small Transformer to rewrite dates, and draws its loss and its cross-attention. It fails below 99%."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from tqdm import tqdm

PASS_MARK = 0.99


def train(program: Path, seed: int, steps: int) -> tuple[list[float], dict[str, Any]]:
    """Each step's loss, and the result."""
    losses: list[float] = []
    result: dict[str, Any] = {}
    with (
        subprocess.Popen([program.resolve(), str(seed), str(steps)], stdout=subprocess.PIPE) as process,
        tqdm(total=steps, desc="Training", unit="step", mininterval=0.1 if sys.stderr.isatty() else 2) as bar,
    ):
        for line in process.stdout or ():
            result = json.loads(line)
            if "loss" in result:
                losses.append(result["loss"])
                bar.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)
                bar.update()
    if process.returncode:
        sys.exit(f"{program} failed with status {process.returncode}")
    return losses, result


def draw_loss(losses: list[float], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    axes.semilogy(range(1, len(losses) + 1), losses, color="#1f63b4", linewidth=0.8)
    axes.set(title="Learning to rewrite dates", xlabel="step", ylabel="cross-entropy per character")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(path, dpi=110)


def draw_attention(cases: list[dict[str, Any]], path: Path) -> None:
    widths = [len(case["text"]) for case in cases]
    figure, panels = plt.subplots(1, len(cases), figsize=(11, 3), width_ratios=widths, layout="constrained")
    for axes, case in zip(panels, cases, strict=True):
        text, answer = case["text"], case["answer"]
        weights = np.reshape(case["weights"], (-1, len(answer), len(text))).mean(0)
        image = axes.imshow(weights[:-1], cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(text)), text)
        axes.set_yticks(range(len(answer) - 1), answer[:-1])
        axes.tick_params(length=0)
    figure.colorbar(image, ax=panels, shrink=0.7, pad=0.01)
    figure.suptitle("Where the decoder looks (across) as it writes each character (down), averaged over the heads")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev train", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=0, help="for the weights, the unseen days and the batches")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--pictures", type=Path, default=Path("build/dates"), metavar="FOLDER")
    args = parser.parse_args()
    if args.steps < 1 or not 0 <= args.seed < 2**64:
        parser.error("--steps must be positive, and --seed from 0 to 2^64 - 1")
    args.pictures.mkdir(parents=True, exist_ok=True)

    start = time.perf_counter()
    losses, result = train(args.program, args.seed, args.steps)
    seconds = time.perf_counter() - start

    answers = result["answers"]
    wrong = [row for row in answers if row[1] != row[2]]
    for text, answer, right in answers[:: len(answers) // 8 + 1] + wrong[:3]:
        print(f"{text:>32}  ->  {answer.removesuffix('$')}", "" if answer == right else " wrong")
    accuracy = 1 - len(wrong) / len(answers)
    tried = f"{len(answers):,} spellings of {result['days']:,} unseen days"
    print(f"\n{accuracy:.2%} exact on {tried}, with {len(wrong):,} wrong.")
    print(f"Training {result['parameters']:,} parameters and testing them took {seconds:.1f} s.")

    draw_loss(losses, args.pictures / "dates_loss.png")
    draw_attention(result["attention"], args.pictures / "dates_attention.png")
    print(f"Drew dates_loss.png and dates_attention.png in {args.pictures}")
    if accuracy < PASS_MARK:
        sys.exit(f"That is below the pass mark of {PASS_MARK:.0%}.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
