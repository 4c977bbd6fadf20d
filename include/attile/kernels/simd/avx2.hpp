// 256-bit vectors with FMA. portable.hpp says what each operation means.
#pragma once

#include "attile/kernels/simd/intrinsics.hpp"
#include "attile/kernels/simd/types.hpp"

#if ATTILE_X86
ATTILE_TARGET_BEGIN(ATTILE_AVX2_FEATURES)
namespace attile::kernels::inline ATTILE_BUILD::avx2 {

inline constexpr Isa isa = Isa::avx2;

using Floats = Vector<float, 32>;
using Doubles = Vector<double, 32>;

ATTILE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
ATTILE_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
ATTILE_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
ATTILE_INLINE Doubles max(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
ATTILE_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
ATTILE_INLINE Doubles min(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
ATTILE_INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
ATTILE_INLINE Doubles square_root(Doubles x) { return _mm256_sqrt_pd(x); }

// Raised to the exponent of zero. The two users of each share it once inlined.
ATTILE_INLINE Floats in_range(Floats x) { return max(Floats{} - 127, x); }
ATTILE_INLINE Doubles in_range(Doubles x) { return max(Doubles{} - 1023, x); }

ATTILE_INLINE Floats fraction(Floats x) { return in_range(x) - Floats(_mm256_floor_ps(in_range(x))); }
ATTILE_INLINE Doubles fraction(Doubles x) { return in_range(x) - Doubles(_mm256_floor_pd(in_range(x))); }

ATTILE_INLINE Floats times_exp2_floor(Floats factor, Floats x) {
  const __m256i exponent = _mm256_cvttps_epi32(_mm256_floor_ps(in_range(x)));
  return factor * Floats((Vector<std::uint32_t, 32>(exponent) + 127) << 23);
}
ATTILE_INLINE Doubles times_exp2_floor(Doubles factor, Doubles x) {
  const __m256i exponent = _mm256_cvtepi32_epi64(_mm256_cvttpd_epi32(_mm256_floor_pd(in_range(x))));
  return factor * Doubles((Vector<std::uint64_t, 32>(exponent) + 1023) << 52);
}

ATTILE_INLINE std::uint64_t unequal_lanes(Vector<std::int32_t, 32> a, Vector<std::int32_t, 32> b) {
  return static_cast<unsigned>(_mm256_movemask_ps(__m256(a == b))) ^ 0xFFU;
}
ATTILE_INLINE std::uint64_t unequal_lanes(Vector<std::int64_t, 32> a, Vector<std::int64_t, 32> b) {
  return static_cast<unsigned>(_mm256_movemask_pd(__m256d(a == b))) ^ 0xFU;
}
ATTILE_INLINE std::uint64_t true_bytes(const void* from) {
  const __m256i zeros = _mm256_cmpeq_epi8(_mm256_loadu_si256(static_cast<const __m256i*>(from)), __m256i{});
  return ~static_cast<unsigned>(_mm256_movemask_epi8(zeros));
}

ATTILE_INLINE __m256i first_words(Index count) {
  return __m256i(Vector<std::int32_t, 32>{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<std::int32_t>(count));
}
ATTILE_INLINE Floats load_bytes(const void* from, Index bytes) {
  const __m256i whole_words = first_words(bytes / 4);
  const Floats words = _mm256_maskload_ps(static_cast<const float*>(from), whole_words);
  if (bytes % 4 == 0) return words;
  std::uint32_t rest = 0;
  for (Index i = bytes; i % 4 != 0; --i) rest = rest << 8 | static_cast<const std::uint8_t*>(from)[i - 1];
  return Floats(__m256i(words) | (_mm256_set1_epi32(int(rest)) & (first_words(bytes / 4 + 1) ^ whole_words)));
}
/// In pieces, since a masked store is slow on Zen, and so is a call of memcpy.
ATTILE_INLINE void store_bytes(void* to, Floats vector, Index bytes) {
  std::size_t done = 0;
  ATTILE_UNROLL
  for (std::size_t piece = sizeof vector; piece > 0; piece /= 2) {
    if ((static_cast<std::size_t>(bytes) & piece) == 0) continue;
    std::memcpy(static_cast<char*>(to) + done, reinterpret_cast<const char*>(&vector) + done, piece);
    done += piece;
  }
}

ATTILE_INLINE __m128i load_128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
/// A vector's halves, from two places.
ATTILE_INLINE Floats load_split(const void* low, const void* high) {
  return Floats(_mm256_inserti128_si256(_mm256_castsi128_si256(load_128(low)), load_128(high), 1));
}
ATTILE_INLINE Floats widen(const std::int8_t* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
}
ATTILE_INLINE Floats widen(const bf16* from) {
  // The load fills both halves, so one shuffle within them does it. Index 0x80 gives zero.
  const auto places = Vector<std::uint32_t, 32>{0, 1, 2, 3, 4, 5, 6, 7} * 0x0202'0000U + 0x0100'8080U;
  return Floats(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(from)), __m256i(places)));
}
ATTILE_INLINE Floats widen(const f16* from) { return _mm256_cvtph_ps(load_128(from)); }
ATTILE_INLINE void narrow(f16* to, Floats vector) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}
ATTILE_INLINE void store_high_halves(void* to, Vector<std::uint32_t, 32> words) {
  const __m256i gathered = _mm256_shuffle_epi8(__m256i(words), _mm256_set1_epi64x(0x0F0E'0B0A'0706'0302));
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_castsi256_si128(_mm256_permute4x64_epi64(gathered, 0b1000)));
}

/// c + a.first * b.first + a.second * b.second, where a lane of a and b is two 16-bit integers.
ATTILE_INLINE Vector<std::int32_t, 32> pair_dot(Vector<std::int32_t, 32> a, Vector<std::int32_t, 32> b,
                                                Vector<std::int32_t, 32> c) {
  return c + Vector<std::int32_t, 32>(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

}  // namespace attile::kernels::inline ATTILE_BUILD::avx2
ATTILE_TARGET_END
#endif
