"""Embeds 1,000 sentences of mixed length with all-MiniLM-L6-v2, in float."""

import argparse
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from model_runner import Runner, fetch
from race import Contender, Result

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZES = [4, 8, 16, 32]

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]


def sentences() -> list[list[int]]:
    """Random words between [CLS] and [SEP]. The lengths are log-normal, with a median of 22 tokens and at most 128."""
    random = np.random.default_rng(0)
    words = random.lognormal(np.log(20), 0.7, 1000).round().clip(2, 126).astype(int)
    return [[101, *map(int, random.integers(1000, 30000, [count])), 102] for count in words]


def in_sorted_batches(way: str, encode: Callable[[Ids, Ids], Floats], rounds: int) -> Iterator[Result]:
    """Times encode(ids, mask) -> hidden states, and the pooling. Sorting and padding are not timed."""
    texts = sentences()
    order = np.argsort([-len(text) for text in texts], kind="stable")
    for size in BATCH_SIZES:
        batches = []
        for first in range(0, len(order), size):
            rows = order[first : first + size]
            ids = np.array([texts[row] + [0] * (len(texts[rows[0]]) - len(texts[row])) for row in rows])
            batches.append((rows, ids, (ids > 0).astype(np.int64)))
        out = np.empty((len(texts), 384), np.float32)
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            for rows, ids, mask in batches:
                out[rows] = (mask[:, None].astype(np.float32) @ encode(ids, mask))[:, 0]
            out /= np.linalg.norm(out, axis=1, keepdims=True)
            times.append(time.perf_counter() - start)
        yield Result(f"{way}, batches of {size}", {"embed": min(times)}, out[::50].ravel().tolist())


def attile(args: argparse.Namespace, _: str) -> Iterator[Result]:
    with Runner(args.program, fetch(MODEL), "float32") as runner:
        answers = [runner.ask(embed=sentences(), threads=args.threads) for _ in range(args.rounds)]
    sample = np.ravel(answers[0]["embeddings"][::50]).tolist()
    yield Result("packed", {"embed": min(answer["seconds"] for answer in answers)}, sample)


def transformers(args: argparse.Namespace, _: str) -> Iterator[Result]:
    import torch
    from transformers import AutoModel

    torch.set_num_threads(args.threads)
    model = AutoModel.from_pretrained(fetch(MODEL))

    def encode(ids: Ids, mask: Ids) -> Floats:
        with torch.inference_mode():
            return np.asarray(model(torch.from_numpy(ids), torch.from_numpy(mask)).last_hidden_state.numpy())

    yield from in_sorted_batches("SDPA", encode, args.rounds)


def onnx_runtime(args: argparse.Namespace, _: str) -> Iterator[Result]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    fused = optimize_model(exported, "bert", num_heads=12, hidden_size=384).model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL

    def encoder(graph: str | bytes) -> Callable[[Ids, Ids], Floats]:
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return lambda ids, mask: session.run(
            None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        )[0]

    yield from in_sorted_batches("as exported", encoder(exported), args.rounds)
    yield from in_sorted_batches("BERT fusions", encoder(fused), args.rounds)


CONTENDERS: dict[str, Contender] = {"attile": attile, "Transformers": transformers, "ONNX Runtime": onnx_runtime}
