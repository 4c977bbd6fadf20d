#!/usr/bin/env bash
# ./dev bench distributed [PART OF A NAME]
# shellcheck source=scripts/mpi.sh
source "$(dirname "$0")/mpi.sh"

build_packages libbenchmark-dev libopenmpi-dev openmpi-bin
configure bench -DATTILE_MPI=ON
build bench distributed_bench
say "Over shared memory"
on_ranks 2 vader build/bench/bench/distributed/distributed_bench "$@"
say "Over TCP, on the loopback interface"
on_ranks 2 tcp build/bench/bench/distributed/distributed_bench "$@"
