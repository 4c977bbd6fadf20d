"""Runs one ONNX node through attile, on every back end."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import load_file, save_file


class Runner:
    def __init__(self, program: str) -> None:
        self.program = program
        self.backends = subprocess.check_output([program], text=True).split()
        assert "portable" in self.backends

    def run(
        self, node_type: str, arguments: Mapping[str, ArrayLike], outputs: Iterable[str]
    ) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        """Yields each back end with its outputs. `arguments` holds the inputs and the attributes, by name."""
        with tempfile.TemporaryDirectory() as folder:
            node, result = Path(folder, "node.safetensors"), Path(folder, "outputs.safetensors")
            arrays = {name: np.asarray(value, order="C") for name, value in arguments.items()}
            save_file(arrays, node, {"type": node_type} | dict.fromkeys(outputs, "wanted"))
            for backend in self.backends:
                subprocess.run([self.program, node, result], check=True, env=os.environ | {"ATTILE_ISA": backend})
                yield backend, load_file(result)
