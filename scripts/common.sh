# shellcheck shell=bash
# What ./dev and the scripts beside this one share: installing what is missing, and building with the CMake presets.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

cache=${XDG_CACHE_HOME:-$HOME/.cache}/attile
python=$cache/venv/bin/python
conda=$cache/conda
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
full=${ATTILE_FULL:-0} # 1 under ./dev test all

say() { printf '== %s\n' "$*" >&2; }

# For a check that CI has no time for.
only_in_full_or_by_name() {
  ((full || ${ATTILE_NAMED:-1})) || { say "SKIPPED: it runs in ./dev test all, or when it is named" && exit; }
}

# Set-up

system_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu. If a step fails, install your system's versions of: $*"
    return
  fi
  local package missing=() root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing system packages: ${missing[*]}"
  ((EUID == 0)) || root=(sudo)
  # Lists that were fetched in the last half hour will do.
  [[ -n $(find /var/lib/apt/lists -maxdepth 1 -name '*Packages*' -cmin -30) ]] || "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

build_packages() { system_packages g++ cmake ninja-build libeigen3-dev "$@"; }
# shellcheck disable=SC2120 # many callers need no further packages
test_packages() { build_packages libgtest-dev libgmock-dev nlohmann-json3-dev libtbb-dev "$@"; }

python_packages() {
  system_packages python3 python3-venv
  [[ -x $cache/venv/bin/pip ]] || python3 -m venv "$cache/venv"
  say "Python packages, in $cache/venv: $*"
  "$python" -m pip install --quiet --disable-pip-version-check "$@"
}

has_micromamba() { command -v micromamba >/dev/null; }

# conda_package NAME MAJOR_VERSION
conda_package() {
  compgen -G "$conda/conda-meta/$1-$2.*.json" >/dev/null && return
  local action=create
  [[ -d $conda/conda-meta ]] && action=install
  say "Installing $1 $2 from conda-forge, in $conda"
  micromamba "$action" --yes --quiet --prefix "$conda" --channel conda-forge "$1=$2"
}

# Building

configure() { cmake --preset "$@" --log-level=WARNING >/dev/null; }

# together FUNCTION... calls them side by side, $jobs at a time, and fails if any did.
together() {
  local names=("$@") pids=() status=0 i
  for ((i = 0; i < $# + jobs; ++i)); do
    if ((i >= jobs)); then wait "${pids[i - jobs]}" || { say "Failed: ${names[i - jobs]}" && status=1; }; fi
    if ((i < $#)); then
      "${names[i]}" &
      pids+=($!)
    fi
  done
  return "$status"
}

# build PRESET [TARGET...]
build() { cmake --build "build/$1" --parallel "$jobs" ${2:+--target} "${@:2}"; }

# run_tests PRESET [CTEST ARGS]
run_tests() { ctest --test-dir "build/$1" --parallel "$jobs" --progress --output-on-failure --no-tests=error "${@:2}"; }

# some_tests PRESET REGEX FOLDER... builds those folders of tests/ and runs the cases that match.
# Under `./dev test all` it builds and runs everything.
some_tests() {
  local preset=$1 cases=$2 folders=("${@:3}")
  if ((full)); then
    build "$preset"
    run_tests "$preset"
  else
    build "$preset" "${folders[@]/%/_test}"
    run_tests "$preset" -R "$cases"
  fi
}

# shellcheck disable=SC2034 # for the scripts that call build_run_model
run_model=$PWD/build/demo/examples/models/run_model

build_run_model() {
  build_packages nlohmann-json3-dev
  configure demo
  build demo run_model
}
