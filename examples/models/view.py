"""./dev view: from a sentence to the viewer's page, a list of heads and a diagnosis."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from tokenizers import Encoding, Tokenizer

from model_runner import Runner


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", type=Path, default=Path("attention.html"), metavar="FILE.html")
    command.add_argument(
        "--pair",
        nargs=2,
        action="append",
        default=[],
        metavar=("FROM", "TO"),
        help="two words of the text; the#2 is the second 'the'. The heads in which the first pair's FROM looks most "
        "at its TO are listed, and heads that follow all the pairs are classed as syntactic",
    )
    command.add_argument("--top", type=int, default=5, help="how many heads to list")
    command.add_argument("--layers", type=int, nargs="+", default=[], metavar="N", help="keep only these, from 0")
    command.add_argument("--heads", type=int, nargs="+", default=[], metavar="N", help="keep only these, from 0")
    command.add_argument("--target", help="what T5's decoder reads; by default, the model's own answer")
    command.add_argument("--temperature", type=float, default=1, help="divides the attention scores")
    command.add_argument("--diagnose", action="store_true", help="print every head's measures, and the gradients")


def labels_of(tokenizer: Tokenizer, ids: list[int]) -> list[str]:
    """Each token as text. One that is only a space, or part of a character, keeps its name in the vocabulary."""
    texts = [tokenizer.decode([token], skip_special_tokens=False).strip(" ") for token in ids]
    return [
        text if text and "\ufffd" not in text else tokenizer.id_to_token(token) or f"<{token}>"
        for token, text in zip(ids, texts, strict=True)
    ]


def tokens_of(word: str, text: str, encoding: Encoding) -> tuple[int, int]:
    """The first and last token of a word. Case is ignored."""
    numbered = re.fullmatch(r"(.+)#([1-9][0-9]*)", word)
    name, which = (numbered[1], int(numbered[2])) if numbered else (word, 1)
    # Scripts without spaces have no whole words to find.
    found = list(re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE))
    found = found or list(re.finditer(re.escape(name), text, re.IGNORECASE) if not name.isascii() else [])
    if len(found) < which:
        sys.exit(f"--pair: the text has {name!r} {len(found)} times")
    start, end = found[which - 1].span()
    tokens = [i for i, (left, right) in enumerate(encoding.offsets) if left < end and right > start]
    if not tokens:
        sys.exit(f"--pair: the tokenizer drops {name!r}")
    return tokens[0], tokens[-1]


def target_of(args: argparse.Namespace, tokenizer: Tokenizer, runner: Runner, ids: list[int]) -> list[int]:
    if runner.loaded["start_id"] is None:
        if args.target is not None:
            sys.exit("--target is for a model with an encoder and a decoder")
        return []
    if args.target is not None:
        return [runner.loaded["start_id"], *tokenizer.encode(args.target).ids]
    return [runner.loaded["start_id"], *(line["token"] for line in runner.stream(generate=ids) if "token" in line)]


def list_heads(args: argparse.Namespace, heads: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Returns the first."""
    ranked = sorted((head for head in heads if head.get("weight")), key=lambda head: -head["weight"])[
        : max(args.top, 1)
    ]
    source, target = args.pair[0]
    if not ranked:
        print(f"In no head does {source!r} look at {target!r}; in a causal model, no word sees a later one.\n")
        return None
    print(f"Where {source!r} looks most at {target!r}:\n  layer  head  weight")
    for head in ranked:
        print(f"  {head['layer']:5}  {head['head']:4}  {head['weight']:6.3f}")
    print()
    return ranked[0]


def view(args: argparse.Namespace, tokenizer: Tokenizer, runner: Runner) -> None:
    encoding = tokenizer.encode(args.text)
    if not encoding.ids:
        sys.exit("the text has no tokens")
    pairs = [[tokens_of(word, args.text, encoding) for word in pair] for pair in args.pair]
    target = target_of(args, tokenizer, runner, encoding.ids)
    answer = runner.ask(
        inspect=encoding.ids,
        target=target,
        labels=labels_of(tokenizer, encoding.ids),
        target_labels=labels_of(tokenizer, target),
        title=f"{Path(args.model).name}: {args.text}",
        page=str(args.out),
        pairs=pairs,
        layers=args.layers,
        heads=args.heads,
        temperature=args.temperature,
        gradients=args.diagnose,
    )
    address = args.out.resolve().as_uri()
    if pairs and (best := list_heads(args, answer["heads"])):
        address += f"#layer={best['layer']}&head={best['head']}&query={pairs[0][0][0]}"
    classes = Counter(head["class"] for head in answer["heads"]).most_common()
    print("Heads:", ", ".join(f"{count} {name}" for name, count in classes))
    print(answer["tables"] if args.diagnose else "", answer["report"], "Open ", address, sep="")
