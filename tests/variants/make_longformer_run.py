"""Writes longformer_run.npy: a LongformerSelfAttention's six projections of a padded batch, and then its output.

Run it with torch and transformers installed, and commit what changes. sparse_test.cpp has the same
radius, lengths and global tokens.
"""

from pathlib import Path

import numpy as np
import torch
from transformers import LongformerConfig
from transformers.models.longformer.modeling_longformer import LongformerSelfAttention

WIDTH, HEADS, RADIUS, TOKENS = 8, 2, 4, 40
LENGTHS, GLOBAL_TOKENS = [40, 29, 33], [[0, 1, 17, 39], [12], []]
PROJECTIONS = ["query", "key", "value", "query_global", "key_global", "value_global"]

if __name__ == "__main__":
    torch.manual_seed(0)
    config = LongformerConfig(hidden_size=WIDTH, num_attention_heads=HEADS, attention_window=[2 * RADIUS])
    layer = LongformerSelfAttention(config, layer_id=0).eval().requires_grad_(False)
    x = 3 * torch.randn(len(LENGTHS), TOKENS, WIDTH)
    kinds = torch.zeros(len(LENGTHS), TOKENS)  # negative for padding, and positive for a global token
    for row, length, tokens in zip(kinds, LENGTHS, GLOBAL_TOKENS, strict=True):
        row[length:], row[tokens] = -10000, 10000
    (out,) = layer(x, kinds, is_index_masked=kinds < 0, is_index_global_attn=kinds > 0, is_global_attn=True)
    arrays = [*(getattr(layer, name)(x) for name in PROJECTIONS), out]
    np.save(Path(__file__).parent / "longformer_run.npy", torch.stack(arrays).numpy())
