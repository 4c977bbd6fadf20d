#!/usr/bin/env bash
# The C++ in every Markdown page compiles, or in those named, from the project's root.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

build_packages clang pkg-config nlohmann-json3-dev libopenmpi-dev libomp-dev libtbb-dev
python_packages markdown-it-py
libraries=$(pkg-config --cflags-only-I eigen3 mpi-c)
warnings="-Wall -Wextra -Wpedantic -Wconversion -Werror -Wno-unused -Wno-unused-parameter"
"$python" tests/docs/snippets.py --jobs "$jobs" "$@" \
  --compiler "clang++ -std=c++20 -fopenmp -DATTILE_COMPILED -DOMPI_SKIP_MPICXX -Iinclude ${libraries//-I/-isystem} $warnings"
