#!/usr/bin/env bash
# A user's project, from an install that was moved and as a subproject.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"

consumer() {
  cmake -S tests/package/consumer -B "build/package/$1" -G Ninja "$2" >/dev/null
}

test_packages
configure test
build test attile_compiled
rm -rf build/package
cmake --install build/test --prefix build/package/installed >/dev/null
mv build/package/installed build/package/moved
consumer found -DCMAKE_PREFIX_PATH="$PWD/build/package/moved"
build package/found
run_tests package/found
consumer subproject -DATTILE_CHECKOUT="$PWD"
if ((full)); then
  build package/subproject
  run_tests package/subproject
fi
