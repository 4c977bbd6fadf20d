# shellcheck shell=bash
# Open MPI on this machine alone, for the distributed check and benchmark.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# on_ranks COUNT LINK [MPIRUN ARGS] PROGRAM [ARGS]: LINK is vader for shared memory, or tcp for the loopback interface.
on_ranks() {
  mpirun -n "$1" --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated --mca pml ob1 \
    --mca btl "self,$2" --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo "${@:3}"
}
