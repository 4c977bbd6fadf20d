# shellcheck shell=bash
# For the checks of the manual: installs clang and all that any header or page may include, and sets clang_flags.
build_packages clang pkg-config nlohmann-json3-dev libopenmpi-dev libomp-dev libtbb-dev
libraries=$(pkg-config --cflags-only-I eigen3 mpi-c)
# shellcheck disable=SC2034 # for the scripts that read this one
read -ra clang_flags <<<"-std=c++20 -fopenmp -DATTILE_COMPILED -DOMPI_SKIP_MPICXX -Iinclude ${libraries//-I/-isystem}"
