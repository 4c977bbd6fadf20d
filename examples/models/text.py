"""From text to generated text, embeddings or the viewer. Hugging Face's tokenizers make the ids, and attile runs."""

import argparse
import json
import os
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import view
from model_runner import Runner, fetch

TYPES = ["float32", "bfloat16", "float16", "int8"]


def utf8(text: str) -> str:
    return text.encode().decode()  # a stray byte raises a ValueError, which argparse reports


def load_tokenizer(folder: Path) -> Tokenizer:
    if not (folder / "tokenizer.json").exists():
        sys.exit(f"{folder} has no tokenizer.json")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" or "<|im_end|>" in the user's text is only text
    return tokenizer


def has_chat_template(folder: Path) -> bool:
    settings = folder / "tokenizer_config.json"
    in_settings = settings.exists() and json.loads(settings.read_bytes()).get("chat_template")
    return bool(in_settings) or (folder / "chat_template.jinja").exists()


def chat_ids(folder: Path, tokenizer: Tokenizer, text: str) -> list[int]:
    """The text as a user's turn, in the form that the model was tuned on."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it needs no PyTorch for this, but would say so
    from transformers import PreTrainedTokenizerFast

    chat = PreTrainedTokenizerFast.from_pretrained(folder)

    def turn(content: str) -> str:
        messages = [{"role": "user", "content": content}]
        return str(chat.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def markup(part: str) -> list[int]:
        return list(chat.encode(part, add_special_tokens=False))

    plain = list(tokenizer.encode(text, add_special_tokens=False).ids)
    if markup(text) == plain:
        return markup(turn(text))
    before, after = turn("\0").split("\0")
    return markup(before) + plain + markup(after)


def generate(args: argparse.Namespace, folder: Path, runner: Runner) -> None:
    tokenizer = load_tokenizer(folder)
    is_chat = not args.raw and has_chat_template(folder)
    ids = chat_ids(folder, tokenizer, args.text) if is_chat else tokenizer.encode(args.text).ids
    continues = not is_chat and not runner.loaded["has_encoder"]
    stream = DecodeStream(ids if continues else [], skip_special_tokens=True)
    options = {key: vars(args)[key] for key in ("max_tokens", "temperature", "top_k", "top_p", "seed", "cache")}
    times: list[float] = []
    for line in runner.stream(generate=ids, **options):
        if "token" in line:
            prompt = args.text if continues and not times else ""
            print(prompt, stream.step(tokenizer, line["token"]) or "", sep="", end="", flush=True)
            times.append(line["seconds"])
    print()
    if line["context_full"]:
        print("[stopped: the model's context is full]", file=sys.stderr)
    if len(times) > 1:
        rate = (len(times) - 1) / (times[-1] - times[0])
        print(
            f"[read {len(ids)} tokens in {times[0]:.2f} s; wrote {len(times)} at {rate:.0f} a second]", file=sys.stderr
        )


def embed(args: argparse.Namespace, folder: Path, runner: Runner) -> None:
    ids = [encoding.ids for encoding in load_tokenizer(folder).encode_batch(args.texts)]
    vectors = np.array(runner.ask(embed=ids)["embeddings"], np.float32)
    if args.save:
        np.save(args.save, vectors)
    for text, vector in zip(args.texts, vectors, strict=True):
        print("[" + " ".join(f"{x:+.4f}" for x in vector[:4]), f"... {len(vector)} numbers]  {text}")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pairs = [(vectors[i] @ vectors[j], args.texts[i], args.texts[j]) for i, j in combinations(range(len(ids)), 2)]
    if pairs:
        print("\nCosine similarities:")
    for similarity, first, second in sorted(pairs, reverse=True):
        print(f"{similarity:6.3f}  {first}  |  {second}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built run_model")
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("model", help="a name on Hugging Face, or a folder")
    shared.add_argument("--weights", choices=["stored", *TYPES], default="stored")
    shared.add_argument("--ignore", action="append", default=[], metavar="KEY", help="an unknown key of config.json")
    commands = parser.add_subparsers(required=True, prog="./dev")

    command = commands.add_parser("generate", parents=[shared])
    command.set_defaults(run=generate)
    command.add_argument("text", type=utf8)
    command.add_argument("--raw", action="store_true", help="continue the text, even with a chat model")
    command.add_argument("--max-tokens", type=int, default=128)
    command.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    command.add_argument("--top-k", type=int, default=0)
    command.add_argument("--top-p", type=float, default=1)
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--cache", choices=TYPES, default="float32")

    command = commands.add_parser("embed", parents=[shared])
    command.set_defaults(run=embed)
    command.add_argument("texts", nargs="+", type=utf8)
    command.add_argument("--save", type=Path, metavar="FILE.npy", help="write the embeddings here")

    command = commands.add_parser("view", parents=[shared])
    command.set_defaults(run=lambda args, folder, runner: view.view(args, load_tokenizer(folder), runner))
    command.add_argument("text", type=utf8)
    view.add_arguments(command)

    args = parser.parse_args()
    folder = fetch(args.model)
    with Runner(args.program, folder, args.weights, args.ignore) as runner:
        args.run(args, folder, runner)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(str(error))
