#!/usr/bin/env bash
# The C++ in every Markdown page compiles, or in those named, from the project's root.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"
# shellcheck source=scripts/every_header.sh
source scripts/every_header.sh

python_packages markdown-it-py
warnings="-Wall -Wextra -Wpedantic -Wconversion -Werror -Wno-unused -Wno-unused-parameter"
"$python" tests/docs/snippets.py --jobs "$jobs" "$@" --compiler "clang++ ${clang_flags[*]} $warnings"
