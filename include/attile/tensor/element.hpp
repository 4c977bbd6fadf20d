// The number types that attile computes with.
#pragma once

#if defined(min) || defined(max)
#error \
    "windows.h has made min and max macros. Define NOMINMAX, or include only attile/attile.hpp and attile/layers.hpp."
#endif

#include <Eigen/Core>
#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "attile needs Eigen 3.4 or later");

namespace attile {

using Index = Eigen::Index;
using bf16 = Eigen::bfloat16;
using f16 = Eigen::half;

template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, bf16> || std::same_as<T, f16>;

/// The type in which sums of T are kept.
template <class T>
using Accumulator = std::conditional_t<std::is_same_v<std::remove_const_t<T>, double>, double, float>;

enum class ElementType : std::uint8_t { float32, float64, bfloat16, float16 };

template <Element T>
inline constexpr ElementType element_type_of = std::is_same_v<T, float>    ? ElementType::float32
                                               : std::is_same_v<T, double> ? ElementType::float64
                                               : std::is_same_v<T, bf16>   ? ElementType::bfloat16
                                                                           : ElementType::float16;

constexpr Index size_in_bytes(ElementType type) {
  if (type == ElementType::float64) return 8;
  return type == ElementType::float32 ? 4 : 2;
}

/// static_cast that also goes to and from the half types, which convert through float alone.
template <class To, class From>
To element_cast(From value) {
  constexpr bool has_half = std::is_class_v<To> || std::is_class_v<From>;
  if constexpr (has_half && !std::is_same_v<To, From>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

namespace detail {

// These read the bits through a volatile, because -ffast-math folds every other test for NaN or infinity.
inline std::uint64_t bits_of(double value) {
  const volatile auto bits = std::bit_cast<std::uint64_t>(value);
  return bits;
}
inline constexpr std::uint64_t infinity_bits = 0x7FF0'0000'0000'0000;
inline bool is_finite(double value) { return (bits_of(value) & infinity_bits) != infinity_bits; }
inline bool is_nan(double value) { return bits_of(value) << 1 > infinity_bits << 1; }
inline bool is_minus_infinity(double value) { return bits_of(value) == (infinity_bits | std::uint64_t{1} << 63); }

constexpr Index ceil_div(Index count, Index step) { return (count + step - 1) / step; }
constexpr Index round_up(Index count, Index step) { return ceil_div(count, step) * step; }

}  // namespace detail
}  // namespace attile
