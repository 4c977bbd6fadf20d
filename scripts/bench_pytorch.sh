#!/usr/bin/env bash
# ./dev bench pytorch [calls | models] [ARGS]: one of the two scripts in bench/pytorch, or with no arguments both.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

calls() {
  configure bench
  build bench attile_adapter
  "$python" bench/pytorch/call_speed.py build/bench/bench/peers/attile.so "$@"
}

models() { "$python" bench/pytorch/model_speed.py "$@"; }

[[ ${1:-calls} =~ ^(calls|models)$ ]] || { say "Usage: ./dev bench pytorch [calls | models] [ARGS]" && exit 2; }
build_packages libbenchmark-dev python3-dev
python_packages numpy threadpoolctl torch transformers scikit-build-core nanobind
# Kept out of the shared environment, and built again only where it changed.
"$python" -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps --upgrade \
  --target build/pytorch/bench --config-settings=build-dir="$PWD/build/pytorch/bench_build" ./examples/pytorch
export PYTHONPATH=build/pytorch/bench:bench/peers
for part in ${1:-calls models}; do "$part" "${@:2}"; done
