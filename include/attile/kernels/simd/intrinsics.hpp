// x86's intrinsics, whatever the file's flags.
#pragma once

#include "attile/runtime/compiler.hpp"

#if ATTILE_X86
#include <immintrin.h>

// Before version 19, clang-cl's immintrin.h leaves out what the flags do not enable. Each part needs those above it.
#if defined(_MSC_VER) && __clang_major__ < 19
// clang-format off
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#include <bmiintrin.h>
#include <bmi2intrin.h>
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512vlbwintrin.h>
#include <avx512vldqintrin.h>
#include <avx512bf16intrin.h>
#include <avx512vlbf16intrin.h>
// clang-format on
#endif
#endif
