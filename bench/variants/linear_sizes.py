"""Sets the recurrence/ cases of attile_bench beside PyTorch: the linear family at real models' sizes, and decoding."""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import linear_torch as prompts
import torch
from compare_forms import keep_freed_memory, time_attile, time_forms
from forms import Arrays, Forms
from linear_torch import Ways, features, grouped, tokens_first, unit
from torch import Tensor
from transformers.models.mamba2 import modeling_mamba2 as mamba2
from transformers.models.qwen3_next import modeling_qwen3_next as qwen3_next

# How a step multiplies a row by its state. Eagerly a product is faster; compiled, a sum fuses with the update.
Read = Callable[[Tensor, Tensor], Tensor]
READS: dict[str, Read] = {"product": torch.matmul, "sum": lambda row, state: (row.mT * state).sum(-2, keepdim=True)}


def stepping(step: Callable[..., Tensor], states: tuple[Tensor, ...], *inputs: Tensor) -> Ways:
    """step(read, states..., inputs...) changes the states in place, so each form gets its own."""
    for name, read in READS.items():
        for mode, function in (("eager", step), ("compiled", torch.compile(step, dynamic=False))):
            yield f"{mode} {name}", partial(function, read, *(state.clone() for state in states), *inputs)


def kernelised(arrays: Arrays) -> Ways:
    def step(read: Read, state: Tensor, key_sums: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k = features(q), features(k).mT
        return read(q, state.addcmul_(k, v)) / (read(q, key_sums.add_(k)) + 1e-6)

    yield from stepping(step, grouped(arrays, "state", "key_sums"), *grouped(arrays, "q", "k", "v"))


def retention(arrays: Arrays) -> Ways:
    def step(read: Read, state: Tensor, q: Tensor, k: Tensor, v: Tensor, decays: Tensor) -> Tensor:
        return read(q * q.shape[-1] ** -0.5, state.mul_(decays).addcmul_(k.mT, v))

    decays = prompts.retention_logs(arrays["v"].shape[1]).exp()
    yield from stepping(step, grouped(arrays, "state"), *grouped(arrays, "q", "k", "v"), decays)


def scan_step(read: Read, state: Tensor, a: Tensor, d: Tensor, *inputs: Tensor) -> Tensor:
    c, b, x, dt = inputs
    return torch.addcmul(read(c, state.mul_((dt * a).exp()).addcmul_(b.mT, x * dt)), x, d)


def selective_scan(arrays: Arrays) -> Ways:
    yield from stepping(scan_step, grouped(arrays, "state"), *grouped(arrays, "a", "d", "q", "k", "v", "rate"))
    c, b, x, dt = (arrays[name][:, :, 0] for name in ("q", "k", "v", "rate"))
    state, a, d = arrays["state"].mT.contiguous(), arrays["a"][0], arrays["d"][0, :, 0]
    yield "Transformers", partial(mamba2.mamba2_selective_state_update, state, x, dt, a, b, c, d)


def gated_delta(arrays: Arrays) -> Ways:
    def step(read: Read, state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor) -> Tensor:
        q, k, decay = unit(q) * q.shape[-1] ** -0.5, unit(k), log_decay.exp()
        update = beta * (v - read(k * decay, state))
        return read(q, state.mul_(decay.mT).addcmul_(k.mT, update))

    names = ("q", "k", "v", "log_decay", "rate")
    yield from stepping(step, grouped(arrays, "state"), *grouped(arrays, *names))
    if arrays["log_decay"].shape[-1] == 1:
        rule = partial(qwen3_next.torch_recurrent_gated_delta_rule, *tokens_first(arrays, *names), arrays["state"])
        yield "Transformers", lambda: rule(use_qk_l2norm_in_kernel=True)[0]


def mamba2_layer(arrays: Arrays) -> Ways:
    mixer = prompts.transformers_mixer(arrays)
    a, d, empty = prompts.mixer_scalars(mixer)

    def step(read: Read, state: Tensor, x: Tensor) -> Tensor:
        def scan(part: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
            return scan_step(read, part, a, d, *inputs), part[:0]  # it is updated where it lies

        out, recent = prompts.mixer_span(mixer, scan, state, x)
        state[: len(recent)] = recent
        return out

    yield from stepping(step, (empty,), arrays["x"][0, 0])


STEPS: dict[str, Forms] = {f.__name__: f for f in (kernelised, retention, selective_scan, gated_delta, mamba2_layer)}
STEPS["gated_delta_by_dim"] = gated_delta


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built attile_bench")
    parser.add_argument("--only", default="", help="a regular expression for <kind>/<size>")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_grad_enabled(False)

    listed = subprocess.check_output([args.program, "--benchmark_list_tests"], text=True)
    for case, kind, size in re.findall(r"^(recurrence/(\w+)/(\w+))", listed, re.MULTILINE):
        forms = (STEPS if size.startswith("step") else prompts.FORMS).get(kind)
        if forms is None or not re.search(args.only, case):
            continue
        with tempfile.TemporaryDirectory() as folder:
            ours, threads = time_attile(args.program, case, folder)
            torch.set_num_threads(threads)
            torch.compiler.reset()
            times = sorted(time_forms(forms, Path(folder, case)).items(), key=lambda form: form[1])
        theirs = ", ".join(f"{label} {time:.3g}" for label, time in times)
        print(f"{case:<42} {times[0][1] / ours:5.2f}x   attile {ours:.3g} ms; PyTorch: {theirs}", flush=True)


if __name__ == "__main__":
    main()
