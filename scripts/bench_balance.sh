#!/usr/bin/env bash
# ./dev bench balance
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build_packages libbenchmark-dev nlohmann-json3-dev
configure bench
build bench balance >&2
build/bench/bench/balance/balance "${1:-bench/peers/workloads.csv}"
