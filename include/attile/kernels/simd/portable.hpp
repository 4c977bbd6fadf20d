// 128-bit vectors with no intrinsics: SSE2, NEON, or whatever else the compiler has.
#pragma once

#include "attile/kernels/simd/types.hpp"

namespace attile::kernels::inline ATTILE_BUILD::portable {

inline constexpr Isa isa = Isa::portable;

using Floats = Vector<float, 16>;
using Doubles = Vector<double, 16>;

/// a * b + c
template <class V>
ATTILE_INLINE V multiply_add(V a, V b, V c) {
  return a * b + c;
}

/// These two give b if either is NaN.
template <class V>
ATTILE_INLINE V max(V a, V b) {
  return ATTILE_BLEND(a > b, a, b);
}
template <class V>
ATTILE_INLINE V min(V a, V b) {
  return ATTILE_BLEND(a < b, a, b);
}

template <class V>
ATTILE_INLINE V square_root(V x) {
  ATTILE_UNROLL
  for (int lane = 0; lane < int{16 / sizeof x[0]}; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

/// floor(x) as integers, where x is first raised to the exponent of zero.
template <class V, class Real = std::remove_cvref_t<decltype(V{}[0])>>
ATTILE_INLINE auto floor_exponent(V& x) {
  x = max(V{} + Real(std::numeric_limits<Real>::min_exponent - 2), x);
  const auto truncated = ATTILE_CONVERT(x, Vector<IntOf<Real>, 16>);
  return truncated + (x < ATTILE_CONVERT(truncated, V));  // true is -1
}

/// x - floor(x), and 0 for -inf.
template <class V>
ATTILE_INLINE V fraction(V x) {
  const auto whole = floor_exponent(x);
  return x - ATTILE_CONVERT(whole, V);
}

/// factor * 2^floor(x), for x below the largest exponent; 0 where 2^x is subnormal.
template <class V, class Real = std::remove_cvref_t<decltype(V{}[0])>>
ATTILE_INLINE V times_exp2_floor(V factor, V x) {
  using Limits = std::numeric_limits<Real>;
  using Unsigned = Vector<std::make_unsigned_t<IntOf<Real>>, 16>;
  return factor * V((Unsigned(floor_exponent(x)) + (Limits::max_exponent - 1)) << (Limits::digits - 1));
}

/// Bit i is set where lane i of two integer vectors differs.
template <class V>
ATTILE_INLINE std::uint64_t unequal_lanes(V a, V b) {
  std::uint64_t bits = 0;
  ATTILE_UNROLL
  for (int lane = 0; lane < int{16 / sizeof a[0]}; ++lane) bits |= std::uint64_t{a[lane] != b[lane]} << lane;
  return bits;
}

/// Bit i is set where byte i of a vector's worth is not zero.
ATTILE_INLINE std::uint64_t true_bytes(const void* from) {
  std::uint64_t bits = 0;
  for (int i = 0; i < 16; ++i) bits |= std::uint64_t{static_cast<const unsigned char*>(from)[i] != 0} << i;
  return bits;
}

/// The first `bytes` of a vector, which may be all of it. The rest is loaded as zeros, and is never touched.
ATTILE_INLINE Floats load_bytes(const void* from, Index bytes) {
  Floats vector{};
  std::memcpy(&vector, from, static_cast<std::size_t>(bytes));
  return vector;
}
ATTILE_INLINE void store_bytes(void* to, Floats vector, Index bytes) {
  std::memcpy(to, &vector, static_cast<std::size_t>(bytes));
}

/// A vector of floats from narrower elements.
ATTILE_INLINE Floats widen(const std::int8_t* from) {
  std::int8_t bytes[4];
  std::memcpy(bytes, from, sizeof bytes);
  return ATTILE_CONVERT((Vector<std::int32_t, 16>{bytes[0], bytes[1], bytes[2], bytes[3]}), Floats);
}
ATTILE_INLINE Vector<std::uint32_t, 16> load_halves(const void* from) {
  Vector<std::uint16_t, 8> halves;
  std::memcpy(&halves, from, sizeof halves);
  return ATTILE_CONVERT(halves, Vector<std::uint32_t, 16>);
}
ATTILE_INLINE Floats widen(const bf16* from) { return Floats(load_halves(from) << 16); }
ATTILE_INLINE Floats widen(const f16* from) {
  using Words = Vector<std::uint32_t, 16>;
  const Words halves = load_halves(from);
  const Words magnitude = halves & 0x7FFFU;
  const Words normal =
      (magnitude << 13) + ATTILE_BLEND(magnitude >= 0x7C00U, Words{} + (224U << 23), Words{} + (112U << 23));
  const auto subnormal = Words(ATTILE_CONVERT((Vector<std::int32_t, 16>(magnitude)), Floats) * 0x1p-24F);
  return Floats(ATTILE_BLEND(magnitude < 0x400U, subnormal, normal) | (halves & 0x8000U) << 16);
}

/// Stores floats as f16, rounded to nearest.
ATTILE_INLINE void narrow(f16* to, Floats vector) {
  const f16 halves[4] = {f16(vector[0]), f16(vector[1]), f16(vector[2]), f16(vector[3])};
  std::memcpy(static_cast<void*>(to), halves, sizeof halves);
}

}  // namespace attile::kernels::inline ATTILE_BUILD::portable
