// 512-bit vectors, and the bf16 dot product. portable.hpp says what each common operation means.
#pragma once

#include "attile/kernels/simd/intrinsics.hpp"
#include "attile/kernels/simd/types.hpp"

#if ATTILE_X86
ATTILE_TARGET_BEGIN(ATTILE_AVX512_FEATURES)
namespace attile::kernels::inline ATTILE_BUILD::avx512 {

inline constexpr Isa isa = Isa::avx512;

using Floats = Vector<float, 64>;
using Doubles = Vector<double, 64>;

// Several intrinsics are in their masked form with every lane on: g++ 12 warns of uninitialised use in the plain one.
inline constexpr __mmask16 all_16 = 0xFFFF;
inline constexpr __mmask8 all_8 = 0xFF;
inline constexpr int round_down = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;

ATTILE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
ATTILE_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
ATTILE_INLINE Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(all_16, a, b); }
ATTILE_INLINE Doubles max(Doubles a, Doubles b) { return _mm512_maskz_max_pd(all_8, a, b); }
ATTILE_INLINE Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(all_16, a, b); }
ATTILE_INLINE Doubles min(Doubles a, Doubles b) { return _mm512_maskz_min_pd(all_8, a, b); }
ATTILE_INLINE Floats square_root(Floats x) { return _mm512_maskz_sqrt_ps(all_16, x); }
ATTILE_INLINE Doubles square_root(Doubles x) { return _mm512_maskz_sqrt_pd(all_8, x); }

ATTILE_INLINE Floats fraction(Floats x) { return _mm512_reduce_ps(x, round_down); }
ATTILE_INLINE Doubles fraction(Doubles x) { return _mm512_reduce_pd(x, round_down); }
ATTILE_INLINE Floats times_exp2_floor(Floats factor, Floats x) { return _mm512_maskz_scalef_ps(all_16, factor, x); }
ATTILE_INLINE Doubles times_exp2_floor(Doubles factor, Doubles x) { return _mm512_maskz_scalef_pd(all_8, factor, x); }

ATTILE_INLINE std::uint64_t unequal_lanes(Vector<std::int32_t, 64> a, Vector<std::int32_t, 64> b) {
  return _mm512_cmpneq_epi32_mask(__m512i(a), __m512i(b));
}
ATTILE_INLINE std::uint64_t unequal_lanes(Vector<std::int64_t, 64> a, Vector<std::int64_t, 64> b) {
  return _mm512_cmpneq_epi64_mask(__m512i(a), __m512i(b));
}
ATTILE_INLINE std::uint64_t true_bytes(const void* from) {
  return _mm512_cmpneq_epi8_mask(_mm512_loadu_si512(from), __m512i{});
}

ATTILE_INLINE __mmask64 first_bytes(Index count) { return _bzhi_u64(~std::uint64_t{0}, static_cast<unsigned>(count)); }
ATTILE_INLINE Floats load_bytes(const void* from, Index bytes) {
  return Floats(_mm512_maskz_loadu_epi8(first_bytes(bytes), from));
}
ATTILE_INLINE void store_bytes(void* to, Floats vector, Index bytes) {
  _mm512_mask_storeu_epi8(to, first_bytes(bytes), __m512i(vector));
}

ATTILE_INLINE __m256i load_256(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
ATTILE_INLINE Floats widen(const std::int8_t* from) {
  const __m512i words = _mm512_maskz_cvtepi8_epi32(all_16, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  return __builtin_convertvector(Vector<std::int32_t, 64>(words), Floats);
}
ATTILE_INLINE Floats widen(const bf16* from) {
  return Floats(Vector<std::uint32_t, 64>(_mm512_maskz_cvtepu16_epi32(all_16, load_256(from))) << 16);
}
ATTILE_INLINE Floats widen(const f16* from) { return _mm512_maskz_cvtph_ps(all_16, load_256(from)); }
ATTILE_INLINE void narrow(f16* to, Floats vector) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_maskz_cvtps_ph(all_16, vector, _MM_FROUND_TO_NEAREST_INT));
}

/// c + a.first * b.first + a.second * b.second, where a lane of a and b is two 16-bit integers.
ATTILE_INLINE Vector<std::int32_t, 64> pair_dot(Vector<std::int32_t, 64> a, Vector<std::int32_t, 64> b,
                                                Vector<std::int32_t, 64> c) {
  return Vector<std::int32_t, 64>(_mm512_dpwssd_epi32(__m512i(c), __m512i(a), __m512i(b)));
}

/// Four floats, in each quarter of a vector.
ATTILE_INLINE Floats repeat_four(const void* from) {
  return _mm512_maskz_broadcast_f32x4(all_16, _mm_loadu_ps(static_cast<const float*>(from)));
}

// In the rest, a lane holds a pair of bf16 in place of a float.

/// c + a.first * b.first + a.second * b.second
ATTILE_INLINE Floats pair_dot(Floats a, Floats b, Floats c) { return _mm512_dpbf16_ps(c, __m512bh(a), __m512bh(b)); }

/// Pairs up 16 halves of each operand, from the one at `start`.
ATTILE_INLINE Floats interleave(Floats first, Floats second, std::uint32_t start) {
  const Vector<std::uint32_t, 64> lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Floats(
      _mm512_permutex2var_epi16(__m512i(first), __m512i((lane + start) | (lane + start + 32) << 16), __m512i(second)));
}

/// Pairs up the high half of each lane of the first with that of the second.
ATTILE_INLINE Floats high_halves(Floats first, Floats second) {
  const Vector<std::uint32_t, 64> lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Floats(
      _mm512_permutex2var_epi16(__m512i(first), __m512i((2 * lane + 1) | (2 * lane + 33) << 16), __m512i(second)));
}

/// Rounds two vectors of floats to nearest, one after the other.
ATTILE_INLINE Floats round_both(Floats first, Floats second) { return Floats(_mm512_cvtne2ps_pbh(second, first)); }

/// The same, with each lane of the first beside that lane of the second.
ATTILE_INLINE Floats round_pairs(Floats first, Floats second) {
  const Vector<std::uint32_t, 64> lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Floats(_mm512_permutexvar_epi16(__m512i(lane | (lane + 16) << 16), __m512i(round_both(first, second))));
}

}  // namespace attile::kernels::inline ATTILE_BUILD::avx512
ATTILE_TARGET_END
#endif
