#!/usr/bin/env bash
# The tour as other platforms' compilers see it. docs/platforms.md says what each build shows.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../common.sh"
# shellcheck source=scripts/tour.sh
source scripts/tour.sh

prepare_tours
system_packages g++-mingw-w64-x86-64-posix

standard() {
  check_kernels g++ -DATTILE_STANDARD_CXX
  build_tour standard g++ -DATTILE_STANDARD_CXX
  run_tour standard
  # g++ would accept an extension that MSVC does not, so look for any in attile's own lines.
  g++ -std=c++20 -DATTILE_STANDARD_CXX -Iinclude -isystem "$tours/headers" -isystem /usr/include/eigen3 \
    -E "$tours/headers/every_header.hpp" |
    awk '/^# [0-9]+ "/ { ours = /include\/attile\// && !/ 3( 4)?$/; file = $3 }
         ours && /__builtin|__attribute|__int128|gnu::|(^|[^a-z_])asm[ (]/ { print file ": " $0; found = 1 }
         END { exit found }'
}

mingw() {
  check_kernels x86_64-w64-mingw32-g++-posix
  build_tour mingw x86_64-w64-mingw32-g++-posix -static
  # Debian has patched its compiler to avoid aligned moves, so this file spells out those that others emit.
  x86_64-w64-mingw32-g++-posix -std=c++20 -Iinclude -c tests/builds/aligned_moves.cpp -o "$tours/mingw/moves.o"
  [[ $(x86_64-w64-mingw32-objdump -d "$tours/mingw/moves.o" | grep -cE 'vmov(up|dqu)') == 5 ]]
}

together standard mingw
((full)) || exit 0

system_packages wine wine64 clang libc++-dev libc++abi-dev
python_packages ziglang
test_packages

windows() {
  LC_ALL=C.UTF-8 WINEPREFIX=$cache/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe= \
    run_tour mingw wine
}

old_libcxx() {
  build_tour libcxx clang++ -stdlib=libc++
  run_tour libcxx
}

# Microsoft's headers are in no package, so MinGW's stand in. The language mode, macros and ABI are clang-cl's.
microsoft_abi() {
  local library=(/usr/lib/gcc/x86_64-w64-mingw32/*-posix/include/c++)
  build_tour microsoft clang++ -c --target=x86_64-pc-windows-msvc -fms-compatibility-version=19.30 \
    -fno-ms-compatibility -fgnuc-version=12 -nostdlibinc -isystem "${library[0]}" \
    -isystem "${library[0]}/x86_64-w64-mingw32" -idirafter /usr/x86_64-w64-mingw32/include \
    -include tests/builds/mingw_headers_for_clang_cl.hpp -Wno-unused-command-line-argument
}

# Zig's package holds a clang, and the headers of macOS.
zig_cxx() { "$python" -m ziglang c++ "$@"; }
macos() { build_tour macos zig_cxx -c -target aarch64-macos; }

together windows old_libcxx microsoft_abi macos

configure standard
build standard attention_test ops_test positions_test
run_tests standard -R '^(attention|ops|positions)\.'
