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

# on CPU PROGRAM CASES fails if a case does, or if there is none.
on() {
  local report status=0
  report=$(qemu-x86_64 -cpu "$1,check=off" "build/test/tests/$2" --gtest_brief=1 --gtest_filter="$3") || status=1
  echo "$2 on $1: $report"
  ((status == 0)) && [[ $report =~ PASSED\ +]\ [1-9] ]]
}

cases='Properties.*:Layouts.*:Shapes.Every*:Extremes.Two*'

no_avx() { on qemu64 attention_test "$cases"; }
the_rest() {
  on qemu64 builds/builds_plain_file_first '*NeedsNoAvx'
  for cpu in qemu64 SandyBridge Haswell; do on "$cpu" runtime_test 'Cpuid.*:Threads.CallsFromInsideAHostsPool'; done
}
together no_avx the_rest
