#!/usr/bin/env bash
# Each header compiles alone.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages
configure test
build test headers_alone
