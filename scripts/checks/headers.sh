#!/usr/bin/env bash
# Each header compiles alone.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages libopenmpi-dev
configure test -DATTILE_MPI=ON
build test headers_alone
