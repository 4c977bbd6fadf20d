#!/usr/bin/env bash
# The attention tests on Eigen 5.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

only_in_full_or_by_name
if ! has_micromamba; then
  say "SKIPPED: Eigen 5 comes from conda-forge, and micromamba is not installed"
  exit
fi
test_packages
conda_package eigen 5
configure eigen5 -DEigen3_DIR="$conda/share/eigen3/cmake"
some_tests eigen5 '^attention\.' attention
