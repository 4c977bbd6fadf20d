"""The models and batches whose training step is timed."""

from typing import NamedTuple


class StepWorkload(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int
    heads: int
    hidden: int
    vocabulary: int
    norm_first: bool
    batch: int
    source: int  # tokens in each sequence; none is padding
    target: int
    steps: int  # timed in each round
    dropout: float = 0
    bf16: bool = False  # activations and products, over float weights


DATES = StepWorkload(64, 2, 1, 4, 128, 91, True, batch=32, source=14, target=11, steps=50)
BASE = StepWorkload(512, 6, 6, 8, 2048, 8000, False, batch=16, source=64, target=64, steps=1)

WORKLOADS = {
    "dates": DATES,
    "base": BASE,
    "base_dropout": BASE._replace(dropout=0.1),
    "base_bf16": BASE._replace(bf16=True),
}
