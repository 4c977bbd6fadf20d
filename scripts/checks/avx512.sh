#!/usr/bin/env bash
# The attention tests with AVX-512 emulated.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

if ((!full && !${ATTILE_NAMED:-1})) && grep -qw avx512_bf16 /proc/cpuinfo; then
  say "SKIPPED: this CPU ran the AVX-512 back end natively in ./dev test"
  exit
fi
if ! grep -qw avx2 /proc/cpuinfo; then
  say "SKIPPED: emulating AVX-512 needs AVX2"
  exit
fi
test_packages clang libsimde-dev
configure avx512
some_tests avx512 '^attention\.' attention
