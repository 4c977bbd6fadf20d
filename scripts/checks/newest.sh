#!/usr/bin/env bash
# The tour on Eigen 5, with conda-forge's newest g++, and its newest clang on libc++.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"
# shellcheck source=scripts/tour.sh
source scripts/tour.sh

if ! has_micromamba; then
  say "SKIPPED: the newest compilers come from conda-forge, and micromamba is not installed"
  exit
fi
prepare_tours
conda_package eigen 5
conda_compilers gxx_impl_linux-64 clangxx libcxx-devel
eigen=$conda/include/eigen3

# newest NAME COMPILER FLAGS...
newest() {
  "$compilers/bin/$2" --version | sed -n 1p
  check_kernels "$compilers/bin/$2" "${@:3}" -Wno-unused-command-line-argument
  build_tour "$1" "$compilers/bin/$2" -Wl,-rpath,"$compilers/lib" "${@:3}"
  run_tour "$1"
}
newest_gcc() { newest gcc x86_64-conda-linux-gnu-g++; }
newest_clang() { newest clang clang++ -stdlib=libc++; }

together newest_gcc newest_clang
