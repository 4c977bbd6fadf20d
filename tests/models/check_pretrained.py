"""Checks real models against Transformers: hidden states, logits, attention weights and 64 greedy tokens.

It also checks the memory that loading takes, the diagnostics, and the commands.
Needs examples/models on PYTHONPATH, and Linux for the memory.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import load_file

from model_runner import Runner, fetch

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": hf.AutoModel,
    "google-bert/bert-base-uncased": hf.AutoModelForMaskedLM,
    "openai-community/gpt2": hf.AutoModelForCausalLM,
    "google-t5/t5-small": hf.AutoModelForSeq2SeqLM,
    "google/flan-t5-small": hf.AutoModelForSeq2SeqLM,
    "HuggingFaceTB/SmolLM2-135M-Instruct": hf.AutoModelForCausalLM,
}
TEXT = (
    "translate English to German: The old lighthouse keeper climbed the stairs every evening, lit the lamp, and "
    "watched the ships pass in the dark. In the morning he wrote their names in a book, walked down to the village, "
    "and bought bread from the baker, who always asked him about the weather. One winter night"
)
CAT = "The cat sat on the mat because it was tired"
STEPS = 64
PROGRAM_BYTES = 12 << 20  # the code, the libraries, the parsed header, and pages that the system maps ahead

failures = []


def report(passed, message):
    print(f"  {'ok' if passed else 'FAILED':6} {message}", flush=True)
    failures.extend([] if passed else [message])


def compare(name, ours, single, double):
    """To float rounding: no further from Transformers in float64 than twice Transformers in float32."""
    error, allowed = (float((x - double).norm() / double.norm()) for x in (ours, single))
    passed = ours.shape == double.shape and error <= 2 * allowed
    report(passed, f"{name}: error {error:.1e} against float64; Transformers' is {allowed:.1e}")


def check_memory(runner, model):
    status = Path(f"/proc/{runner.process.pid}/status").read_text()
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    weights, largest = runner.loaded["weight_bytes"], max(x.nbytes for x in model.parameters())
    message = (
        f"loading: {peak / 1e6:.0f} MB at most, for {weights / 1e6:.0f} of weights; a tensor is {largest / 1e6:.0f}"
    )
    stored = sum(
        x.nbytes if x.dim() == 2 else x.float().nbytes for x in model.parameters()
    )  # vectors are kept in float
    report(weights <= stored and peak <= weights + largest + PROGRAM_BYTES, message)


def outputs(model, ids, target):
    if model.config.is_encoder_decoder:
        out = model(ids, decoder_input_ids=target, output_hidden_states=True, output_attentions=True)
        found = {"encoded": out.encoder_last_hidden_state, "hidden": out.decoder_hidden_states[-1]}
        kinds = {"self": out.encoder_attentions, "decoder": out.decoder_attentions, "cross": out.cross_attentions}
    else:
        out = model(ids, output_hidden_states=True, output_attentions=True)
        found = {"hidden": out.hidden_states[-1]}
        kinds = {"self": out.attentions}
    found |= {f"{kind} attention": torch.stack(layers, 1) for kind, layers in kinds.items()}
    return {name: x[0] for name, x in (found | ({"logits": out.logits} if "logits" in out else {})).items()}


def captured(runner, ids, target, scratch):
    """Each kind of attention as [layers, heads, queries, keys]."""
    runner.ask(inspect=ids[0].tolist(), target=target[0].tolist(), save=str(scratch))
    layers = load_file(scratch)
    counts = Counter(name.split(".")[0] for name in layers)
    return {f"{kind} attention": torch.stack([layers[f"{kind}.{i}"] for i in range(n)]) for kind, n in counts.items()}


def check_greedy(runner, model, ids):
    """Transformers, given our tokens, must choose each of them next: then its own greedy run is the same."""
    tokens = [line["token"] for line in runner.stream(generate=ids[0].tolist(), end_ids=[]) if "token" in line]
    ours = torch.tensor([tokens])
    if model.config.is_encoder_decoder:
        start = torch.tensor([[model.config.decoder_start_token_id]])
        logits = model(ids, decoder_input_ids=torch.cat([start, ours[:, :-1]], 1)).logits
    else:
        logits = model(torch.cat([ids, ours[:, :-1]], 1), logits_to_keep=STEPS).logits
    same = int((logits.argmax(-1) == ours).cumprod(1).sum())
    report(same == STEPS, f"greedy: {same} of {STEPS} tokens are the same")
    return ours


def check_embeddings(runner, model, tokenizer, unit_length):
    texts = TEXT.split(", ")
    batch = tokenizer(texts, padding=True, return_tensors="pt")

    def pooled(dtype):
        mask = batch.attention_mask[:, :, None]
        mean = (model.to(dtype).base_model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        return torch.nn.functional.normalize(mean) if unit_length else mean

    ours = torch.tensor(runner.ask(embed=tokenizer(texts).input_ids)["embeddings"])
    compare("embeddings", ours, pooled(torch.float32), pooled(torch.float64))


def check_diagnosis(runner, model, ids, target):
    """Quiet as it is, gradients and all; saturated with its scores times sqrt(head_dim), as if the scale were gone."""
    request = {"inspect": ids[0].tolist(), "target": target[0].tolist()}
    healthy = runner.ask(**request, gradients=True)["report"]
    report(healthy.startswith("Nothing is wrong") and "gradients" in healthy, f"diagnosis: {healthy.strip()}")
    head_dim = getattr(model.config, "d_kv", model.config.hidden_size // model.config.num_attention_heads)
    unscaled = runner.ask(**request, temperature=head_dim**-0.5)["report"]
    report(unscaled.startswith("Saturation"), f"without the scale: {unscaled.split('.')[0]}")


def check(program, name, scratch):
    print(name, flush=True)
    folder = fetch(name)
    model = MODELS[name].from_pretrained(folder, attn_implementation="eager")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    ids = target = tokenizer(TEXT, return_tensors="pt").input_ids
    with Runner(program, folder) as runner:
        check_memory(runner, model)
        model.float()
        if model.config.model_type != "bert":
            tokens = check_greedy(runner, model, ids)
            target = tokens if model.config.is_encoder_decoder else ids
        runner.ask(forward=target[0].tolist(), source=ids[0].tolist(), save=str(scratch))
        ours, single, double = load_file(scratch), outputs(model, ids, target), outputs(model.double(), ids, target)
        ours |= captured(runner, ids, target, scratch)
        for key in double:
            compare(key, ours[key], single[key], double[key])
        check_diagnosis(runner, model, ids, target)
        if model.config.model_type == "bert":
            check_embeddings(runner, model, tokenizer, (folder / "modules.json").exists())


def check_commands(program, page):
    script = Path(__file__).parents[2] / "examples/models/text.py"
    for words, arguments in [
        ("Paris", ["generate", "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"]),
        (
            "Das Haus ist wunderbar.",
            ["generate", "google-t5/t5-small", "translate English to German: The house is wonderful."],
        ),
        ("1.000  猫 <b> $x  |  猫 <b> $x", ["embed", "sentence-transformers/all-MiniLM-L6-v2", *["猫 <b> $x"] * 2]),
        ("      8    10   0.880", ["view", "google-bert/bert-base-uncased", CAT, "--pair", "it", "cat", "--out", page]),
        ("Nothing is wrong in 144 heads", ["view", "google-t5/t5-small", "猫 </script> 🐈", "--out", page]),
    ]:
        out = subprocess.run([sys.executable, script, program, *arguments], capture_output=True, text=True)
        report(
            out.returncode == 0 and words in out.stdout, f"{arguments[0]}: {out.stdout or out.stderr!r}"[:160].strip()
        )
    arguments = ["view", "google-t5/t5-small", CAT, "--layers", "0", "6", "--out", page]
    out = subprocess.run([sys.executable, script, program, *arguments], capture_output=True, text=True)
    report(out.returncode != 0 and "no layer 6" in out.stderr, "view refuses a layer that the model lacks")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built run_model")
    parser.add_argument("--only", default="", help='a regular expression over the names, and "commands"')
    args = parser.parse_args()
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name in filter(re.compile(args.only).search, MODELS):
            check(args.program, name, Path(folder, "out.safetensors"))
        if re.search(args.only, "commands"):
            print("commands")
            check_commands(args.program, Path(folder, "page.html"))
    sys.exit(f"{len(failures)} checks failed" if failures else 0)


if __name__ == "__main__":
    main()
