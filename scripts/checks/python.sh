#!/usr/bin/env bash
# ONNX's own cases, errors beside PyTorch's, and files through NumPy and safetensors.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages
python_packages torch safetensors
python_packages --upgrade onnx
configure test -DATTILE_PYTHON="$python"
build test
run_tests test -R '^(onnx|interop)'
