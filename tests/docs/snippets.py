"""Compiles the C++ in Markdown pages. CONTRIBUTING.md says how a page becomes a source file."""

import argparse
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from markdown_it import MarkdownIt
from pages import all_pages

ALWAYS_INCLUDED = "#include <attile/attile.hpp>\n#include <iostream>\n#include <string>\n#include <vector>\n"
FENCE = re.compile(r"(?:cpp|c\+\+|cxx|cc|hpp)(?:\s+(?P<top>top-level)|\s.*)?", re.IGNORECASE)
COMMENT = re.compile(r"\s*<!-- *cpp\b(?P<top> +top-level)?(?P<code>.*?)-->", re.DOTALL)
INCLUDE = re.compile(r"^ *#include.*", re.MULTILINE)

# Each of these is a mistake that a page could make, on its third line. The check fails if one goes unnoticed.
MISTAKES = [
    "```cpp\nauto x = attile::zeros<float>({2, 2});\nattile::attend(x, x, x);\n```",
    "```cpp\n// fields out of order\nattile::Options options{.scale = 1, .causal = true};\n```",
    "```c++ top-level\n// a header that the page does not include\nattile::Linear layer(2, 2);\n```",
    "<!-- cpp\nint known;\nunknown = known; -->",
]


@dataclass
class Block:
    code: str
    line: int
    top_level: bool


def blocks_of(text: str) -> list[Block]:
    blocks = []
    for token in MarkdownIt().parse(text):
        first_line = token.map[0] + 1 if token.map else 0
        if token.type == "fence" and (fence := FENCE.fullmatch(token.info.strip())):
            blocks.append(Block(token.content, first_line + 1, bool(fence["top"])))
        elif token.type == "html_block" and (comment := COMMENT.match(token.content)):
            blocks.append(Block(comment["code"], first_line, bool(comment["top"])))
    return blocks


def source_of(name: str, blocks: list[Block]) -> str:
    """The includes, then the top-level blocks, then one function in which each other block opens a scope."""
    includes, top_level, statements = [], [], []
    for block in blocks:
        for number, line in enumerate(block.code.splitlines(), block.line):
            if INCLUDE.match(line):
                includes.append(f'#line {number} "{name}"\n{line}\n')
        code = f'#line {block.line} "{name}"\n{INCLUDE.sub("", block.code)}\n'
        if block.top_level:
            top_level.append(code)
        else:
            statements.append("{\n" + code)
    return "".join([*includes, *top_level, "void page_statements() {\n", *statements, "}" * len(statements), "}\n"])


def errors_in(name: str, text: str, compiler: list[str]) -> str:
    command = [*compiler, "-fsyntax-only", "-xc++", "-"]
    result = subprocess.run(command, input=source_of(name, blocks_of(text)), capture_output=True, encoding="utf-8")
    return f"{result.stderr}{name} does not compile\n" if result.returncode else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", type=shlex.split, required=True, help="clang, with its flags")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("pages", type=Path, nargs="*", default=all_pages())
    arguments = parser.parse_args()
    texts = {str(page): page.read_text(encoding="utf-8") for page in arguments.pages}
    pages = {name: text for name, text in texts.items() if blocks_of(text)}

    with TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        header, precompiled = Path(folder, "always.hpp"), f"{folder}/always.pch"
        header.write_text(ALWAYS_INCLUDED)
        subprocess.run([*arguments.compiler, "-fpch-instantiate-templates", header, "-o", precompiled], check=True)
        compiler = [*arguments.compiler, "-include-pch", precompiled]
        for mistake in MISTAKES:
            if not re.search(r"^mistake:3:\d+: error", errors_in("mistake", mistake, compiler), re.MULTILINE):
                sys.exit(f"The check itself is broken, since it found no error on line 3 of:\n{mistake}")
        errors = [text for text in pool.map(lambda name: errors_in(name, pages[name], compiler), pages) if text]

    print(*errors, f"The C++ compiles in {len(pages) - len(errors)} of {len(pages)} pages.", sep="\n")
    if errors:
        print("CONTRIBUTING.md shows how to declare names that the reader need not see.")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
