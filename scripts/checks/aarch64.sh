#!/usr/bin/env bash
# Attention tests on 64-bit Arm, under emulation.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages g++-aarch64-linux-gnu qemu-user googletest
configure aarch64
some_tests aarch64 '^attention\.(Properties|Positions|Layouts|Shapes\.(Every|Any)|Extremes\.Two)' attention
