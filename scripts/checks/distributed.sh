#!/usr/bin/env bash
# Attention across 1 to 4 local ranks of Open MPI. A rank that hangs runs into the time limit.
# shellcheck source=scripts/mpi.sh
source "$(dirname "$0")/../mpi.sh"

test_packages libopenmpi-dev openmpi-bin
configure test -DATTILE_MPI=ON
build test distributed_test
tests=(--timeout 300 --mca mpi_yield_when_idle 1 build/test/tests/distributed/distributed_test)
((!full)) || tests+=(--gtest_also_run_disabled_tests)
for ranks in 1 2 3 4; do
  say "Ranks: $ranks"
  on_ranks "$ranks" vader "${tests[@]}"
done
say "Ranks: 3, over TCP"
on_ranks 3 tcp "${tests[@]}" --gtest_filter='Messages.*:Ring.Long*'
