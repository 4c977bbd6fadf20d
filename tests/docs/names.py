"""Compares docs/reference.md with the names that the headers declare in namespace attile. Takes clang's flags."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Diagnostic, TranslationUnit

HEADERS = Path("include/attile")
PAGE = Path("docs/reference.md")
PRIVATE_NAMESPACES = {"detail", "kernels", "formula"}
INLINE_NAMESPACE = "compiled"  # what ATTILE_BUILD stands for under ATTILE_COMPILED
CODE = re.compile(r"`([^`]+)`")

Places = dict[str, set[str]]  # for each name, the headers that declare it


def declarations(namespace: Cursor, prefix: str = "") -> Iterator[tuple[str, str]]:
    for child in namespace.get_children():
        if child.kind == CursorKind.NAMESPACE:
            if child.spelling not in PRIVATE_NAMESPACES:
                yield from declarations(child, prefix + f"{child.spelling}::" * (child.spelling != INLINE_NAMESPACE))
        elif re.match(r"\w", child.spelling) and child.semantic_parent.kind == CursorKind.NAMESPACE:
            yield prefix + child.spelling, Path(child.location.file.name).relative_to(HEADERS).as_posix()


def declared_names(flags: list[str]) -> Places:
    source = "".join(f"#include <attile/{header.relative_to(HEADERS)}>\n" for header in sorted(HEADERS.rglob("*.hpp")))
    unit = TranslationUnit.from_source(
        "all.cpp",
        flags,
        unsaved_files=[("all.cpp", source)],
        options=TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    if errors := [str(found) for found in unit.diagnostics if found.severity >= Diagnostic.Error]:
        sys.exit("\n".join(errors))
    places: Places = defaultdict(set)
    for namespace in unit.cursor.get_children():
        if namespace.spelling == "attile":
            for name, header in declarations(namespace):
                places[name].add(header)
    return dict(places)


def problems(page: str, declared: Places, words: set[str]) -> Iterator[str]:
    """A row is | names | headers | meaning |. Code in its meaning, such as a member's name, must be among `words`."""
    missing = {(name, header) for name, headers in declared.items() for header in headers}
    for number, line in enumerate(page.splitlines(), 1):
        cells = [CODE.findall(cell) for cell in line.split("|")[1:-1]]
        if len(cells) != 3 or not any(code.endswith(".hpp") for code in cells[1]):
            continue
        names, headers, meaning = cells
        for name in names:
            if name not in declared:
                yield f"{PAGE}:{number}: attile::{name} is gone; remove it"
            elif declared[name].isdisjoint(headers):
                yield f"{PAGE}:{number}: attile::{name} is in {', '.join(sorted(declared[name]))}; correct its header"
            missing -= {(name, header) for header in declared.get(name, ())}
        for word in sorted(set(re.findall(r"[A-Za-z_]\w+", " ".join(meaning))) - words):
            yield f"{PAGE}:{number}: no header has the word {word}; correct it"
    for name, header in sorted(missing, key=lambda place: place[::-1]):
        yield f"{PAGE}: add this row, or move the name to attile::detail:  | `{name}` | `{header}` | What it is |"


def main() -> int:
    mistakes = "| `gone`, `moved` | `a.hpp` | has `renamed` |"
    if len(list(problems(mistakes, {"moved": {"b.hpp"}, "added": {"a.hpp"}}, set()))) != 4:
        sys.exit("The check itself is broken, since it missed a known mistake")

    declared = declared_names(sys.argv[1:])
    words = {word for header in HEADERS.rglob("*.hpp") for word in re.findall(r"\w+", header.read_text("utf-8"))}
    found = list(problems(PAGE.read_text("utf-8"), declared, words))
    print(*found, f"{len(declared)} public names, and {len(found)} problems in {PAGE}.", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
