#!/usr/bin/env bash
# Each way of getting attile into a project, tried outside the checkout. The projects are in tests/package/.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

test_packages git pkgconf
configure test
build test attile_compiled

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r tests/package "$work/projects"

cmake --install build/test --prefix "$work/installed" >/dev/null
mv "$work/installed" "$work/moved"
if grep -rlIF -e "$PWD/" -e "$work/installed" "$work/moved"; then
  say "Those installed files name the checkout or the first prefix"
  exit 1
fi
cpack --config build/test/CPackConfig.cmake -B "$work/archive" >/dev/null

# A repository of the working files, committed or not, and a clone of it.
git init --quiet --bare --initial-branch=main "$work/attile.git"
snapshot() { git --git-dir="$work/attile.git" --work-tree=. -c user.name=check -c user.email=check@invalid "$@"; }
snapshot add --all
snapshot commit --quiet --no-verify --no-gpg-sign --message "The working files"
cd "$work"
git clone --quiet attile.git attile

# consumer NAME PROJECT "TARGET..." [CMAKE ARGS] builds and runs uses_<target> for each.
consumer() {
  cmake -S "projects/$2" -B "build/$1" -G Ninja "${@:4}" >/dev/null
  for target in $3; do
    cmake --build "build/$1" --target "uses_$target"
    "build/$1/uses_$target"
  done
}

# by_hand NAME FLAGS...
by_hand() { g++ -std=c++20 projects/app/main.cpp "${@:2}" -o "$1" && "./$1"; }

find_package() { consumer found find_package "attile compiled" -DCMAKE_PREFIX_PATH="$work/moved"; }

fetch_content() { consumer fetched fetch_content attile -DATTILE_URL="file://$work/attile.git"; }

add_subdirectory() {
  local targets=attile
  ((!full)) || targets+=" compiled"
  consumer parent add_subdirectory "$targets" -DATTILE_FOLDER="$work/attile" -DEIGEN_FOLDER=/usr/include/eigen3
  cmake --install build/parent --prefix parents_install >/dev/null
  [[ ! -e parents_install ]]
}

archive() {
  tar -xzf archive/attile-*.tar.gz --one-top-level=unpacked --strip-components=1
  consumer unpacked find_package compiled -DCMAKE_PREFIX_PATH="$work/unpacked"
}

pkg_config() {
  local flags folders=("$work"/moved/lib*/pkgconfig)
  read -ra flags < <(PKG_CONFIG_PATH=${folders[0]} pkg-config --cflags --libs attile-compiled) # it requires attile.pc
  by_hand with_pkg_config "${flags[@]}"
}

include_path() { by_hand with_include_path -pthread -I attile/include -I /usr/include/eigen3; }

old_eigen_is_refused() {
  local old=$work/projects/old_eigen
  cmake -S projects/find_package -B build/old -G Ninja -DCMAKE_PREFIX_PATH="$work/moved" -DEigen3_DIR="$old" \
    &>refusal && return 1
  grep -q "attile needs Eigen 3.4 or later" refusal
}

together find_package fetch_content add_subdirectory include_path archive pkg_config old_eigen_is_refused
