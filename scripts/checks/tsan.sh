#!/usr/bin/env bash
# The threaded tests under ThreadSanitizer.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages clang libclang-rt-dev llvm
configure tsan
some_tests tsan '^runtime\.|^(attention|cache)\..*Thread' runtime attention cache
