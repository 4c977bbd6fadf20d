// Lets the AVX-512 back end run on a CPU with only AVX2. The avx512 preset puts it before every source file.
// SIMDe supplies the intrinsics that it has. The others are written here lane by lane, from their definitions.
#pragma once
#pragma GCC system_header

#include <immintrin.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>

#include <Eigen/Core>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace emulated {

template <class T, class Vector>
auto lanes_of(Vector vector) {
  return std::bit_cast<std::array<T, sizeof(Vector) / sizeof(T)>>(vector);
}

/// A vector of T whose lane i is value(i), or zero where bit i of the mask is clear.
template <class Vector, class T, class Value>
[[gnu::noinline]] Vector make(std::uint64_t mask, Value value) {
  auto lanes = lanes_of<T>(Vector{});
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (mask >> i & 1) lanes[i] = T(value(i));
  }
  return std::bit_cast<Vector>(lanes);
}
inline constexpr std::uint64_t all = ~std::uint64_t{0};

template <class Vector, class To, class From, class Source>
Vector convert(std::uint64_t mask, Source source) {
  return make<Vector, To>(mask, [&](std::size_t i) { return lanes_of<From>(source)[i]; });
}

template <class T>
[[gnu::noinline]] std::uint64_t unequal(__m512i a, __m512i b) {
  std::uint64_t mask = 0;
  for (std::size_t i = 0; i < 64 / sizeof(T); ++i) mask |= std::uint64_t{lanes_of<T>(a)[i] != lanes_of<T>(b)[i]} << i;
  return mask;
}

inline __m512i load(std::uint64_t mask, const void* from) {
  return make<__m512i, char>(mask, [&](std::size_t i) { return static_cast<const char*>(from)[i]; });
}

[[gnu::noinline]] inline void store(void* to, std::uint64_t mask, __m512i vector) {
  for (std::size_t i = 0; i < 64; ++i) {
    if (mask >> i & 1) static_cast<char*>(to)[i] = lanes_of<char>(vector)[i];
  }
}

/// x - floor(x), rounded down and so below 1; 0 for an infinity.
template <int Mode, class T, class Vector>
Vector reduce(Vector x) {
  static_assert(Mode == (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC), "only rounding down is emulated");
  return make<Vector, T>(all, [&](std::size_t i) {
    const T whole = std::floor(x[i]), nearest = x[i] - whole;
    if (std::isinf(x[i])) return T(0);
    return nearest + whole > x[i] ? std::nextafter(nearest, T(0)) : nearest;
  });
}

/// factor * 2^floor(x). SIMDe's version overflows in the power alone.
template <class T, class Vector>
Vector scale(std::uint64_t mask, Vector factor, Vector x) {
  return make<Vector, T>(mask, [&](std::size_t i) {
    if (!std::isfinite(x[i])) return factor[i] * std::exp2(x[i]);
    return std::ldexp(factor[i], static_cast<int>(std::floor(std::fmax(std::fmin(x[i], T(9999)), T(-9999)))));
  });
}

template <class T, class Vector>
Vector square_root(std::uint64_t mask, Vector x) {
  return make<Vector, T>(mask, [&](std::size_t i) { return std::sqrt(x[i]); });
}

inline __m512bh to_bf16(__m512 high, __m512 low) {
  return make<__m512bh, Eigen::bfloat16>(all, [&](std::size_t i) {
    const float value = i < 16 ? low[i] : high[i - 16];
    return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
  });
}

inline __m512i dot_int16(__m512i sums, __m512i a, __m512i b) {
  const auto x = lanes_of<std::int16_t>(a), y = lanes_of<std::int16_t>(b);
  return make<__m512i, std::uint32_t>(all, [&](std::size_t i) {
    return lanes_of<std::uint32_t>(sums)[i] + std::uint32_t(x[2 * i] * y[2 * i]) +
           std::uint32_t(x[2 * i + 1] * y[2 * i + 1]);
  });
}

template <int Mode>
__m256i to_f16(std::uint64_t mask, __m512 x) {
  static_assert(Mode == _MM_FROUND_TO_NEAREST_INT, "only rounding to nearest is emulated");
  return convert<__m256i, Eigen::half, float>(mask, x);
}

}  // namespace emulated

// Some compilers define these as macros themselves.
#undef _mm512_cmpneq_epi8_mask
#undef _mm512_cmpneq_epi32_mask
#undef _mm512_cmpneq_epi64_mask
#undef _mm512_maskz_cvtps_ph
#undef _mm512_reduce_pd
#undef _mm512_reduce_ps

#define _mm512_dpbf16_ps(c, a, b) simde_mm512_dpbf16_ps(c, simde__m512bh(a), simde__m512bh(b))
#define _mm512_fmadd_pd simde_mm512_fmadd_pd
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_loadu_si512 simde_mm512_loadu_si512
#define _mm512_maskz_max_pd simde_mm512_maskz_max_pd
#define _mm512_maskz_max_ps simde_mm512_maskz_max_ps
#define _mm512_maskz_min_pd simde_mm512_maskz_min_pd
#define _mm512_maskz_min_ps simde_mm512_maskz_min_ps
#define _mm512_permutex2var_epi16 simde_mm512_permutex2var_epi16
#define _mm512_permutexvar_epi16 simde_mm512_permutexvar_epi16

#define _mm512_cmpneq_epi8_mask emulated::unequal<std::int8_t>
#define _mm512_cmpneq_epi32_mask emulated::unequal<std::int32_t>
#define _mm512_cmpneq_epi64_mask emulated::unequal<std::int64_t>
#define _mm512_cvtne2ps_pbh emulated::to_bf16
#define _mm512_dpwssd_epi32 emulated::dot_int16
#define _mm512_mask_storeu_epi8 emulated::store
#define _mm512_maskz_cvtepi8_epi32 emulated::convert<__m512i, std::int32_t, std::int8_t>
#define _mm512_maskz_broadcast_f32x4(mask, four) \
  emulated::make<__m512, float>(mask, [lanes = emulated::lanes_of<float>(four)](std::size_t i) { return lanes[i % 4]; })
#define _mm512_maskz_cvtepu16_epi32 emulated::convert<__m512i, std::uint32_t, std::uint16_t>
#define _mm512_maskz_cvtph_ps emulated::convert<__m512, float, Eigen::half>
#define _mm512_maskz_cvtps_ph(mask, x, mode) emulated::to_f16<mode>(mask, x)
#define _mm512_maskz_loadu_epi8 emulated::load
#define _mm512_maskz_scalef_pd emulated::scale<double>
#define _mm512_maskz_scalef_ps emulated::scale<float>
#define _mm512_maskz_sqrt_pd emulated::square_root<double>
#define _mm512_maskz_sqrt_ps emulated::square_root<float>
#define _mm512_reduce_pd(x, mode) emulated::reduce<mode, double>(x)
#define _mm512_reduce_ps(x, mode) emulated::reduce<mode, float>(x)
