#!/usr/bin/env bash
# The tests under AddressSanitizer and UndefinedBehaviorSanitizer, and the fuzzers.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages clang libclang-rt-dev llvm
configure sanitize
build sanitize
run_tests sanitize
