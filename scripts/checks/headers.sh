#!/usr/bin/env bash
# Each header compiles alone.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

only_in_full_or_by_name
test_packages libopenmpi-dev
configure test -DATTILE_MPI=ON
build test headers_alone
