#!/usr/bin/env bash
# ./dev bench operations
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build_packages libbenchmark-dev nlohmann-json3-dev python3-dev
python_packages numpy torch
configure bench
build bench operations_adapter >&2
PYTHONPATH=bench/peers "$python" bench/operations/compare_operations.py build/bench/bench/operations/operations.so "$@"
