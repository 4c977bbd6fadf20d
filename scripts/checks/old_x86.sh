#!/usr/bin/env bash
# The programs of ./dev test on emulated x86 CPUs: with no AVX, with AVX alone, and with AVX2 but no AVX-512.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

if [[ $(uname -m) != x86_64 ]]; then
  say "SKIPPED: this is no x86 machine"
  exit
fi
test_packages qemu-user
configure test
build test attention_test runtime_test builds_plain_file_first

# on CPU PROGRAM CASES
on() {
  qemu-x86_64 -cpu "$1,check=off" "build/test/tests/$2" --gtest_brief=1 --gtest_filter="$3" | tee /dev/stderr |
    grep -E 'PASSED  . [1-9]' >/dev/null
}

cases='Properties.*:Layouts.*:Shapes.Every*:Extremes.Two*'
((!full)) || cases='*'

no_avx() { on qemu64 attention_test "$cases"; }
the_rest() {
  on qemu64 builds/builds_plain_file_first '*NeedsNoAvx'
  for cpu in qemu64 SandyBridge Haswell; do on "$cpu" runtime_test 'Cpuid.*:Threads.CallsFromInsideAHostsPool'; done
}
together no_avx the_rest
