"""Usage: accuracy_test.py RUN_NODE

On the same inputs, attile's error against exact arithmetic is at most twice that of PyTorch's
scaled_dot_product_attention. Prints the ratio of the two: root mean square, and largest.
"""

import itertools
import sys

import ml_dtypes
import numpy as np
import torch
from runner import Runner

# The types of Q and the output, and of K and V. PyTorch is given K and V widened to Q's type.
FORMATS = {
    "float": (np.float32, np.float32),
    "double": (np.float64, np.float64),
    "bf16": (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    "f16": (np.float16, np.float16),
    "float/bf16": (np.float32, ml_dtypes.bfloat16),
    "float/f16": (np.float32, np.float16),
}
# heads, queries, keys, dim, causal
SHAPES = [
    (32, 8, 8, 64, False),
    (4, 200, 200, 64, True),
    (2, 64, 200, 256, False),
    (2, 64, 100, 576, False),
    (32, 1, 300, 128, False),
    (1, 48, 32768, 32, False),
    (8, 1, 32768, 16, False),
]
# The spread of the scores, and the mean of the values: with a mean, rounding errors add up and do not cancel.
INPUTS = {"plain": (1, 0), "mean 5": (1, 5), "peaked": (6, 0)}


def exact(q, k, v, causal):
    wide = np.longdouble if q.dtype == np.float64 else np.float64
    q, k, v = (x.astype(wide) for x in (q, k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(wide(q.shape[3]))
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return weights @ v / weights.sum(3, keepdims=True)


def pytorch(q, k, v, causal):
    tensors = (torch.from_numpy(x.astype(np.float64)).to(getattr(torch, q.dtype.name)) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=causal).double().numpy()


def errors(actual, expected):
    error = np.abs(actual.astype(expected.dtype) - expected)
    return np.array([np.sqrt(np.mean(error**2)), error.max()], dtype=float)


def main():
    runner = Runner(sys.argv[1])
    random = np.random.default_rng(1)
    failures = 0
    print(f"{'':52}{'PyTorch rms':>12}", *(f"{backend:>12}" for backend in runner.backends))
    for (heads, queries, keys, dim, causal), (inputs, (spread, mean)) in itertools.product(SHAPES, INPUTS.items()):
        normal = [random.standard_normal((1, heads, tokens, dim)) for tokens in (queries, keys, keys)]
        for name, (q_type, kv_type) in FORMATS.items():
            q, k, v = (spread * normal[0]).astype(q_type), normal[1].astype(kv_type), (mean + normal[2]).astype(kv_type)
            expected = exact(q, k, v, causal)
            theirs = errors(pytorch(q, k, v, causal), expected)
            node = {"Q": q, "K": k, "V": v, "is_causal": causal}
            ratios = [errors(outputs["Y"], expected) / theirs for _, outputs in runner.run("Attention", node, ["Y"])]
            passed = np.all(np.array(ratios) <= 2)
            failures += not passed
            label = f"{name:11}{inputs:7}{heads:3} heads, {queries} x {keys}, dim {dim}"
            cells = (f"{rms:7.2f} {largest:.2f}" for rms, largest in ratios)
            print(f"{label:52}{theirs[0]:12.1e}", *cells, "" if passed else "FAILED")
    assert failures == 0, f"{failures} rows are worse than twice PyTorch"


if __name__ == "__main__":
    main()
