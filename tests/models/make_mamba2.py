"""Writes mamba2.safetensors: two of Transformers' Mamba-2 mixers, each with an input and what it makes of that.

Run it with torch and transformers installed, and commit what changes.
"""

from pathlib import Path

import torch
from make_checkpoints import randomised, write
from transformers import Mamba2Config
from transformers.models.mamba2.modeling_mamba2 import Mamba2Mixer

SIZES = {"hidden_size": 12, "state_size": 5, "num_hidden_layers": 1, "chunk_size": 8}
UNUSUAL = {"use_bias": True, "use_conv_bias": False, "layer_norm_epsilon": 0.1, "time_step_limit": (0.4, 1.1)}
CONFIGS = {
    "plain": Mamba2Config(**SIZES, num_heads=4, head_dim=6, n_groups=1),
    "unusual": Mamba2Config(**SIZES, **UNUSUAL, expand=3, num_heads=6, head_dim=6, n_groups=2, conv_kernel=3),
}


def main():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    tensors = {}
    for name, config in CONFIGS.items():
        mixer = randomised(Mamba2Mixer(config, layer_idx=0))
        mixer.A_log -= torch.linspace(0, 4, config.num_heads)  # some heads remember the whole sequence
        x = torch.randn(2, 37, config.hidden_size)
        tensors |= mixer.state_dict(prefix=f"{name}.mixer.") | {f"{name}.x": x, f"{name}.out": mixer(x)}
    write(Path(__file__).parent / "mamba2.safetensors", tensors)


if __name__ == "__main__":
    main()
