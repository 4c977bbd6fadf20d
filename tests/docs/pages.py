"""The project's Markdown pages. Run alone, it lists them."""

from pathlib import Path


def all_pages() -> list[Path]:
    """Those under the current folder, except in build and hidden folders."""
    found = Path().rglob("*.md")
    return sorted(page for page in found if not any(part == "build" or part[0] == "." for part in page.parts))


if __name__ == "__main__":
    print(*all_pages(), sep="\n")
