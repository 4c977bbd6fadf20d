#!/usr/bin/env bash
# ./dev lint, and with "format" ./dev format.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cpp_files() { find include tests bench examples cmake -name '*.[ch]pp' -o -name '*.inl' -o -name '*.h'; }

# By diff, because --dry-run always objects to the closing comment of a nested inline namespace.
is_formatted() {
  local file status=0
  while read -r file; do
    "$cache/venv/bin/clang-format" "$file" | diff -u "$file" - || status=1
  done < <(cpp_files)
  return "$status"
}

# clang-format's output changes from version to version, so everyone uses one.
formatters=(clang-format==14.0.6 ruff)

command_format() {
  python_packages "${formatters[@]}"
  cpp_files | xargs "$cache/venv/bin/clang-format" -i
  "$python" -m ruff check --quiet --select I --fix
  "$python" -m ruff format --quiet
}

command_lint() {
  local failed=()
  test_packages libbenchmark-dev libopenmpi-dev libomp-dev clang clang-tidy-22 shellcheck python3-dev
  python_packages "${formatters[@]}" mypy numpy nanobind
  configure lint -DATTILE_NANOBIND_HEADERS="$("$python" -m nanobind --include_dir)"
  is_formatted || failed+=(clang-format)
  "$python" -m ruff format --check --quiet || failed+=("ruff format")
  "$python" -m ruff check --quiet || failed+=("ruff check")
  "$python" -m mypy || failed+=(mypy)
  shellcheck -x dev .ci/run scripts/*.sh scripts/checks/*.sh || failed+=(shellcheck)
  # Older versions also search Eigen and the standard library, and take twice as long. omp.h is the compiler's.
  run-clang-tidy-22 -p build/lint -j "$jobs" -quiet -extra-arg="-idirafter$(clang++ -print-resource-dir)/include" ||
    failed+=(clang-tidy)
  ((${#failed[@]} == 0)) || { say "Failed: ${failed[*]}. ./dev format mends formatting." && exit 1; }
}

"command_$1"
