"""A block of your own in PyTorch. This saves its weights, with an input and its output, for own_block.cpp."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, nhead=4, dim_feedforward=32, activation="gelu", norm_first=True)
        self.query = nn.Parameter(torch.randn(1, 16))
        self.pool = nn.MultiheadAttention(16, num_heads=2)
        self.score = nn.Linear(16, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # [tokens, 16] to [1, 3]
        x = self.layer(x)
        return self.score(self.pool(self.query, x, x)[0])


if __name__ == "__main__":
    torch.manual_seed(0)
    model, x = Classifier().eval(), torch.randn(10, 16)
    save_file(model.state_dict() | {"x": x, "y": model(x).detach()}, Path(__file__).with_suffix(".safetensors"))
