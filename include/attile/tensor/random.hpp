// Seeded random tensors. The arithmetic is on integers, so a seed gives the same numbers on every platform.
#pragma once

#include <cmath>

#include "attile/tensor/tensor.hpp"

namespace attile {
namespace detail {

/// SplitMix64's finaliser: every bit of the word changes half the bits of the result.
constexpr std::uint64_t mix_bits(std::uint64_t word) {
  word = (word ^ word >> 30) * 0xBF58'476D'1CE4'E5B9;
  word = (word ^ word >> 27) * 0x94D0'49BB'1331'11EB;
  return word ^ word >> 31;
}

class Random {
 public:
  explicit Random(std::uint64_t seed) : counter_(mix_bits(seed)) {}

  std::uint64_t bits() { return mix_bits(counter_ += 0x9E37'79B9'7F4A'7C15); }

  /// In [0, 1).
  double uniform() { return static_cast<double>(static_cast<std::int64_t>(bits() >> 11)) * 0x1p-53; }

  /// Two independent standard normal numbers, by Box and Muller's method.
  std::array<double, 2> normal_pair() {
    const std::uint64_t word = bits();
    const double radius = std::sqrt(static_cast<double>(minus_log(word >> 31 | 1) << 1)) * 0x1p-45;
    // 28 bits choose an angle in the first eighth of the circle, and three more reflect it into the others.
    const auto sine = static_cast<std::int64_t>(sin(((word >> 3 & 0xFFF'FFFF) * 2 + 1) * quarter_pi >> 29));
    const auto cosine = static_cast<std::int64_t>(std::sqrt(static_cast<double>((1LL << 60) - sine * sine)));
    const auto sign = static_cast<std::int64_t>(word & 2) - 1;
    const auto other_sign = static_cast<std::int64_t>(word >> 1 & 2) - 1;
    const std::int64_t swap = static_cast<std::int64_t>(word & 1) * (cosine - sine);
    return {radius * static_cast<double>(sign * (sine + swap)),
            radius * static_cast<double>(other_sign * (cosine - swap))};
  }

 private:
  // Fixed point, with 30 bits of fraction: the last bits of libm's log and sin differ between platforms.
  static constexpr std::uint64_t one = 1 << 30, log_two = 744'261'118, quarter_pi = 843'314'857;

  /// -log(draw / 2^33), from the series of atanh.
  static std::uint64_t minus_log(std::uint64_t draw) {
    const auto width = static_cast<std::uint64_t>(std::bit_width(draw));
    const std::uint64_t ceiling = std::uint64_t{1} << width;
    const std::uint64_t t = (ceiling - draw) * one / (ceiling + draw);
    const std::uint64_t t2 = t * t / one, t4 = t2 * t2 / one;
    const std::uint64_t even = one + t4 * (one / 5 + t4 * (one / 9 + t4 / 13) / one) / one;
    const std::uint64_t odd = one / 3 + t4 * (one / 7 + t4 * (one / 11 + t4 / 15) / one) / one;
    return (33 - width) * log_two + 2 * t * (even + t2 * odd / one) / one;
  }

  static std::uint64_t sin(std::uint64_t angle) {
    const std::uint64_t a2 = angle * angle / one;
    const std::uint64_t tail = one / 120 - a2 * (one / 5040 - a2 / 362'880) / one;
    return angle * (one - a2 * (one / 6 - a2 * tail / one) / one) / one;
  }

  std::uint64_t counter_;
};

}  // namespace detail

/// Standard normal numbers. For one seed, every element type and shape gets the same sequence, rounded.
template <Element T, std::size_t Rank>
Tensor<T, Rank> randn(const Shape<Rank>& shape, std::uint64_t seed) {
  Tensor<T, Rank> tensor(shape, uninitialized);
  detail::Random random(seed);
  for (Index i = 0, size = tensor.size(); i < size; i += 2) {
    const auto [first, second] = random.normal_pair();
    tensor.data()[i] = element_cast<T>(first);
    if (i + 1 < size) tensor.data()[i + 1] = element_cast<T>(second);
  }
  return tensor;
}

template <Element T, std::size_t Rank>
Tensor<T, Rank> randn(const Index (&shape)[Rank], std::uint64_t seed) {
  return randn<T>(std::to_array(shape), seed);
}

/// Numbers spread evenly over [low, high), with both ends rounded to T.
template <Element T, std::size_t Rank>
Tensor<T, Rank> uniform(const Shape<Rank>& shape, std::uint64_t seed, double low = 0, double high = 1) {
  const auto from = element_cast<double>(element_cast<T>(low)), to = element_cast<double>(element_cast<T>(high));
  if (!detail::is_finite(to - from) || from >= to) {
    detail::fail("uniform", {"low ", low, " must be below high ", high, ", and both finite, in the element type"});
  }
  Tensor<T, Rank> tensor(shape, uninitialized);
  detail::Random random(seed);
  for (T& value : tensor) {
    do {
      value = element_cast<T>(std::fma(random.uniform(), to - from, from));
    } while (element_cast<double>(value) >= to);  // rounding can reach the open end
  }
  return tensor;
}

template <Element T, std::size_t Rank>
Tensor<T, Rank> uniform(const Index (&shape)[Rank], std::uint64_t seed, double low = 0, double high = 1) {
  return uniform<T>(std::to_array(shape), seed, low, high);
}

}  // namespace attile
