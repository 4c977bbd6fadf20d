"""Times whole models in attile and its peers, checks that they agree, and prints attile's speed-up over each."""

import argparse
import json
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import embedding_race
import llama_race
from race import Contender, Result

RACES = [
    ("MiniLM", "float32", embedding_race.CONTENDERS),
    ("SmolLM2", "float32", llama_race.CONTENDERS),
    ("SmolLM2", "bfloat16", llama_race.CONTENDERS),
]


def run(contender: Contender, args: argparse.Namespace, precision: str) -> list[Result]:
    results = []
    for result in contender(args, precision):
        print(f"  {result.way}:", *(f"{phase} {1e3 * x:.1f} ms" for phase, x in result.seconds.items()), flush=True)
        results.append(result)
    return results


def report(title: str, results: dict[str, list[Result]]) -> bool:
    """Prints each contender's best way in each phase. False if an answer differs from attile's."""
    ours = results["attile"][0] if "attile" in results else None
    agreed = True
    for name, ways in results.items():
        for phase in ways[0].seconds:
            seconds, way = min((result.seconds[phase], result.way) for result in ways)
            speed_up = f"{seconds / ours.seconds[phase]:.2f}x" if ours and name != "attile" else ""
            print(f"| {title} | {phase} | {name} | {way} | {1e3 * seconds:.1f} | {speed_up} |")
        for result in ways:
            if ours and not np.allclose(result.answer, ours.answer, rtol=0, atol=1e-4):
                print(f"{title}: the answer of {name} ({result.way}) differs from attile's", file=sys.stderr)
                agreed = False
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built run_model")
    parser.add_argument("--files", type=Path, default=Path("build/gguf"), help="where converted models are kept")
    parser.add_argument("--only", default="", help='a regular expression over "model precision contender"')
    parser.add_argument("--ways", default="", help="a regular expression over llama.cpp's ways")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="of embedding; the fastest counts")
    parser.add_argument("--context", type=int, default=8000, help="tokens in the prompt")
    parser.add_argument("--json", type=Path, help="write every result here")
    args = parser.parse_args()

    results: dict[str, dict[str, list[Result]]] = {}
    for model, precision, contenders in RACES:
        title = f"{model} {precision}"
        for name, contender in contenders.items():
            if not re.search(args.only, f"{title} {name}"):
                continue
            print(title, name, flush=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as alone:
                if ways := alone.submit(run, contender, args, precision).result():
                    results.setdefault(title, {})[name] = ways
    if not results:
        sys.exit("--only and --ways match nothing")
    if args.json:
        args.json.write_text(json.dumps(results))
    print("\n| Model | Phase | Contender | Its best way | ms | attile's speed-up |\n|---|---|---|---|--:|--:|")
    sys.exit(sum(not report(title, race) for title, race in results.items()))


if __name__ == "__main__":
    main()
