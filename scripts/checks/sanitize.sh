#!/usr/bin/env bash
# The tests that handle memory and files, or in full all, under ASan and UBSan; and the fuzzers.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages clang libclang-rt-dev llvm
configure sanitize
build sanitize npy_fuzz safetensors_fuzz
attention='Shapes|Layouts|Paged|SharedPrefix|Unusual|Properties|Hidden|IntegerProducts|FiniteDifferences|GradientMemory'
some_tests sanitize "^(fuzz|io|runtime|cache)\.|^attention\.($attention)\." attention cache io runtime
