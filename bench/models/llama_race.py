"""SmolLM2-135M reads a long prompt, then writes greedily. Decode is timed for each token."""

import argparse
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from model_runner import Runner, fetch
from race import Contender, Result

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 32
WARM_UP = 64  # tokens of an untimed first prompt
TEXT = Path(__file__).parents[2] / "LICENSE"


def prompt(length: int) -> list[int]:
    ids = Tokenizer.from_file(str(fetch(MODEL) / "tokenizer.json")).encode(TEXT.read_text()).ids
    return list(ids * length)[:length]


def result(way: str, steps: list[float], tokens: list[int]) -> Result:
    """The first step is the prefill. The text repeats, so every precision should continue it alike."""
    return Result(way, {"prefill": steps[0], "decode": statistics.median(steps[1:])}, [float(x) for x in tokens])


def greedy(way: str, next_token: Callable[[list[int]], int], ids: list[int]) -> Result:
    steps, tokens = [], []
    for _ in range(STEPS + 1):
        start = time.perf_counter()
        ids = [next_token(ids)]
        steps.append(time.perf_counter() - start)
        tokens += ids
    return result(way, steps, tokens)


def attile(args: argparse.Namespace, precision: str) -> Iterator[Result]:
    options = {"max_tokens": STEPS + 1, "end_ids": [], "cache": precision, "threads": args.threads}
    options["bfloat16_prefill"] = precision == "bfloat16"  # both peers round activations to the weights' type too
    with Runner(args.program, fetch(MODEL), precision) as runner:
        runner.ask(generate=prompt(WARM_UP), **options)
        *lines, _ = runner.stream(generate=prompt(args.context), **options)
    steps = np.diff([0, *(line["seconds"] for line in lines)]).tolist()
    yield result(f"{precision} cache", steps, [line["token"] for line in lines])


def transformers(args: argparse.Namespace, precision: str) -> Iterator[Result]:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(fetch(MODEL), dtype=getattr(torch, precision))

    def next_token(ids: list[int]) -> int:
        with torch.inference_mode():
            return int(model(torch.tensor([ids]), cache=cache, logits_to_keep=1).logits.argmax())

    cache = DynamicCache()
    next_token(prompt(WARM_UP))
    cache = DynamicCache()
    yield greedy("SDPA", next_token, prompt(args.context))


def gguf(folder: Path, precision: str) -> Path:
    """Converts once, with the converter in the source package of the installed llama-cpp-python."""
    from llama_cpp import __version__ as version

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"smollm2-{precision}.gguf"
    source = folder / f"llama_cpp_python-{version}"
    if not source.exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python", f"llama-cpp-python=={version}"]
        subprocess.run([sys.executable, "-m", "pip", *download, "--dest", folder], check=True)
        subprocess.run(["tar", "xf", f"{source.name}.tar.gz"], cwd=folder, check=True)
    if not path.exists():
        kind = {"float32": "f32", "bfloat16": "bf16"}[precision]
        converter, part = source / "vendor/llama.cpp/convert_hf_to_gguf.py", path.with_suffix(".part")
        subprocess.run([sys.executable, converter, fetch(MODEL), "--outtype", kind, "--outfile", part], check=True)
        part.rename(path)
    return path


def llama_cpp(args: argparse.Namespace, precision: str) -> Iterator[Result]:
    from llama_cpp import Llama, llama_get_logits_ith

    def next_token(ids: list[int]) -> int:
        model.eval(ids)
        return int(np.ctypeslib.as_array(llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),)).argmax())

    caches = {"float32": 0} if precision == "float32" else {"float16": 1, "bfloat16": 30}  # ggml's type numbers
    for cache, kind in caches.items():
        for flash in (True, False):
            way = f"{cache} cache, flash attention {'on' if flash else 'off'}"
            if not re.search(args.ways, way):
                continue
            model = Llama(
                str(gguf(args.files, precision)),
                n_ctx=args.context + STEPS + 1,
                n_threads=args.threads,
                n_threads_batch=args.threads,
                flash_attn=flash,
                type_k=kind,
                type_v=kind,
                verbose=False,
            )
            next_token(prompt(WARM_UP))
            model.reset()
            yield greedy(way, next_token, prompt(args.context))
            model.close()


CONTENDERS: dict[str, Contender] = {"attile": attile, "Transformers": transformers, "llama.cpp": llama_cpp}
