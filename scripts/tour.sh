# shellcheck shell=bash
# What the checks of other toolchains share: building tests/builds/tour.cpp with one command. It goes after common.sh.

tours=$PWD/build/tours

# Other toolchains must not see /usr/include, so the folder of headers holds what they need from it.
prepare_tours() {
  build_packages nlohmann-json3-dev
  mkdir -p "$tours/headers"
  ln -sfn /usr/include/nlohmann "$tours/headers/nlohmann"
  find include -name '*.hpp' -not -path '*/distributed*' -printf '#include <%P>\n' | # those need MPI
    sort >"$tours/headers/every_header.hpp"
  cat cmake/compiled/*.cpp >"$tours/every_kernel.cpp"
}

# strictly COMPILER ARGS... optimises fully only under ./dev test all, as that takes longer.
strictly() {
  "$1" -std=c++20 -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror "-O$((${full:?} ? 2 : 1))" -pthread -Iinclude \
    -isystem "$tours/headers" -isystem "${eigen:-/usr/include/eigen3}" "${@:2}"
}

# check_kernels COMPILER FLAGS... looks for faults in every kernel, including those that the tour does not call.
check_kernels() { strictly "$@" -DATTILE_COMPILED -fsyntax-only "$tours/every_kernel.cpp"; }

# build_tour NAME COMPILER FLAGS... makes $tours/NAME/tour.
build_tour() {
  mkdir -p "$tours/$1"
  strictly "${@:2}" tests/builds/tour.cpp -o "$tours/$1/tour"
  say "Built the tour for $1"
}

# run_tour NAME [COMMAND...]
run_tour() { (cd "$tours/$1" && "${@:2}" ./tour*); }

compilers=${cache:?}/compilers

# conda_compilers PACKAGE... installs the newest of each, once.
conda_compilers() {
  local package action=create
  for package in "$@"; do
    compgen -G "$compilers/conda-meta/$package-[0-9]*.json" >/dev/null && continue
    [[ -d $compilers/conda-meta ]] && action=install
    say "Installing $* from conda-forge, in $compilers"
    micromamba "$action" --yes --quiet --prefix "$compilers" --channel conda-forge "$@"
  done
}
