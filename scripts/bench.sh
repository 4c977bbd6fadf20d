#!/usr/bin/env bash
# ./dev bench
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

bench_peers() {
  local peers=(torch ort ggml openvino) onednn='' preload=${LD_PRELOAD:-} ours=bench compiler=${CXX:-}
  unset CXX # it chooses attile's compiler alone
  build_packages libbenchmark-dev python3-dev
  python_packages numpy threadpoolctl tqdm matplotlib torch onnx onnxruntime llama-cpp-python
  python_packages --no-deps openvino # its other dependency is its telemetry
  if has_micromamba; then
    conda_package onednn 3
    onednn=$conda
    peers+=(build/bench/bench/peers/onednn.so)
    preload+=" $conda/lib/libstdc++.so.6" # oneDNN needs this newer one, and NumPy would load the system's first
  else
    say "oneDNN is left out: it comes from conda-forge, and micromamba is not installed"
  fi
  configure bench -DATTILE_ONEDNN_PREFIX="$onednn"
  build bench print_limits ${onednn:+onednn_adapter} >&2
  if [[ $compiler ]]; then
    ours=bench-${compiler##*/}
    CXX=$compiler configure bench -B "build/$ours"
  fi
  build "$ours" attile_adapter >&2
  LD_PRELOAD=$preload "$python" bench/peers/compare.py "${peers[@]}" --ours "build/$ours/bench/peers/attile.so" \
    --limits build/bench/bench/peers/print_limits "$@"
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
  "$python" bench/variants/compare_forms.py "$program" "${@:2}"
}

[[ ${1:-} != pytorch ]] || exec scripts/bench_pytorch.sh "${@:2}"
[[ ${1:-} != distributed ]] || exec scripts/bench_distributed.sh "${@:2}"
[[ ! ${1:-} =~ ^(operations|balance)$ ]] || exec "scripts/bench_$1.sh" "${@:2}"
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
