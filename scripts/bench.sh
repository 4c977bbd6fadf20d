#!/usr/bin/env bash
# ./dev bench
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

bench_peers() {
  local peers=(torch ort ggml) onednn='' preload=${LD_PRELOAD:-}
  build_packages libbenchmark-dev python3-dev
  python_packages numpy torch onnx onnxruntime llama-cpp-python
  if has_micromamba; then
    conda_package onednn 3
    onednn=$conda
    peers+=(build/bench/bench/peers/onednn.so)
    preload+=" $conda/lib/libstdc++.so.6" # oneDNN needs this newer one, and NumPy would load the system's first
  else
    say "oneDNN is left out: it comes from conda-forge, and micromamba is not installed"
  fi
  configure bench -DATTILE_ONEDNN_PREFIX="$onednn"
  build bench attile_adapter ${onednn:+onednn_adapter}
  LD_PRELOAD=$preload "$python" bench/peers/compare.py "${peers[@]}" --ours build/bench/bench/peers/attile.so "$@"
}

bench_models() {
  build_run_model
  python_packages torch transformers onnx onnxruntime llama-cpp-python sentencepiece requests
  PYTHONPATH=examples/models "$python" bench/models/compare_models.py "$run_model" "$@"
}

bench_training() {
  build_packages libbenchmark-dev nlohmann-json3-dev python3-dev
  python_packages numpy torch
  configure bench
  build bench training_step
  "$python" bench/training/compare_steps.py build/bench/bench/training/training_step "$@"
}

# bench_variants [REGEX | torch [ARGS]]; with neither it runs everything, and redraws the plot.
bench_variants() {
  local program=build/bench/bench/variants/variants_bench results=build/bench/variants.json
  build_packages libbenchmark-dev nlohmann-json3-dev python3-dev
  configure bench
  build bench variants_bench
  if [[ ${1:-} != torch ]]; then
    "$program" --benchmark_filter="${1:-.}" --benchmark_out="$results" "${@:2}"
    (($# == 0)) || return 0
    python_packages matplotlib
    "$python" bench/plot_scaling.py variants "$results" docs/images/variants.svg
  fi
  python_packages numpy torch
  "$python" bench/variants/compare.py "$program" "${@:2}"
}

if [[ ${1:-} =~ ^(peers|models|training|variants)$ ]]; then
  "bench_$1" "${@:2}"
  exit
fi
build_packages libbenchmark-dev
(($#)) || python_packages matplotlib
configure bench
build bench attile_bench
build/bench/bench/attile_bench --benchmark_filter="${1:-.}" --benchmark_out=build/bench/results.json "${@:2}"
(($#)) || "$python" bench/plot_scaling.py attention build/bench/results.json docs/images/scaling.svg
