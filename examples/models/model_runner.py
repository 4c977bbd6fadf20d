"""Fetches a model from Hugging Face, and talks to the run_model program about it."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

FILES = ["*config.json", "tokenizer.json", "modules.json", "chat_template.jinja", "model*.safetensors*"]


def fetch(model: str) -> Path:
    """The model's folder. A name is downloaded once, with progress bars, to Hugging Face's cache."""
    if Path(model).is_dir():
        return Path(model)
    try:
        return Path(snapshot_download(model, allow_patterns=FILES))
    except (OSError, ValueError) as error:
        sys.exit(f"{model} is not a folder, and cannot be downloaded: {error}")


class Runner:
    """A running run_model. If it fails, it has said why, and this program ends too."""

    def __init__(self, program: Path, folder: Path, weights: str = "stored", ignore: Sequence[str] = ()) -> None:
        command = [str(program.resolve()), str(folder.resolve()), weights, *ignore]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.loaded = self.read()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()

    def read(self) -> dict[str, Any]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            sys.exit(self.process.wait() or 1)
        return dict(json.loads(line))

    def stream(self, **request: object) -> Iterator[dict[str, Any]]:
        """Each line of the answer, as it comes. The last has "done"."""
        print(json.dumps(request), file=self.process.stdin, flush=True)
        while "done" not in (line := self.read()):
            yield line
        yield line

    def ask(self, **request: object) -> dict[str, Any]:
        return list(self.stream(**request))[-1]
