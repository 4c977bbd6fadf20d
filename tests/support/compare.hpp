// The one comparison that every test uses: EXPECT_TRUE(is_close(actual, expected)).
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "attile/tensor/arrays.hpp"

namespace attile::test {

/// The gap between 1 and the next number of type T.
template <Element T>
inline constexpr double epsilon = std::is_same_v<T, double>  ? 0x1p-52
                                  : std::is_same_v<T, float> ? 0x1p-23
                                  : std::is_same_v<T, f16>   ? 0x1p-10
                                                             : 0x1p-7;

/// An element may be off by relative * |expected| + absolute. Infinities must match exactly.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  bool equal_nan = false;  ///< whether a NaN may stand where one is expected; it never may elsewhere
};

inline constexpr Tolerance exact{};

/// For a result of type T: `roundings` errors in its accumulator on terms of size `magnitude`, then one rounding to T.
template <Element T>
constexpr Tolerance tolerance(double magnitude, double roundings = 16) {
  const double subnormal_gap = std::is_same_v<T, f16> ? 0x1p-24 : 0;
  return {epsilon<T> / 2, roundings * epsilon<Accumulator<T>> * magnitude + subnormal_gap / 2};
}

/// Any array as doubles in row-major order, so that the comparisons are compiled once.
struct Numbers {
  std::vector<Index> shape;
  std::vector<double> values;

  template <Array X>
  Numbers(const X& array) {
    const detail::Input<X> input(array);
    const auto view = input.view();
    shape.assign(view.shape().begin(), view.shape().end());
    values.reserve(static_cast<std::size_t>(view.size()));
    detail::for_each_index(view.shape(), [&](const auto& at) { values.push_back(element_cast<double>(view(at))); });
  }

  std::vector<Index> index_of(std::size_t flat) const {
    std::vector<Index> index(shape.size());
    auto rest = static_cast<Index>(flat);
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) index[axis] = rest % shape[axis];
    return index;
  }
};

/// The largest finite magnitude.
inline double largest(const Numbers& numbers) {
  double result = 0;
  for (const double value : numbers.values) {
    if (detail::is_finite(value)) result = std::max(result, std::abs(value));
  }
  return result;
}

/// Succeeds if the shapes are equal and agree(actual, expected, flat index) holds for every element.
template <class Agree>
testing::AssertionResult all_agree(const Numbers& actual, const Numbers& expected, const Agree& agree) {
  if (actual.shape != expected.shape) {
    return testing::AssertionFailure() << "the shape is " << testing::PrintToString(actual.shape) << ", not "
                                       << testing::PrintToString(expected.shape);
  }
  std::size_t wrong = 0;
  std::size_t first = 0;
  for (std::size_t i = 0; i < actual.values.size(); ++i) {
    if (!agree(actual.values[i], expected.values[i], i) && wrong++ == 0) first = i;
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong << " of " << actual.values.size() << " elements in shape "
                                     << testing::PrintToString(actual.shape) << " differ; the first, at "
                                     << testing::PrintToString(actual.index_of(first)) << ", is "
                                     << actual.values[first] << ", not " << expected.values[first];
}

/// `more`, if given, holds a further absolute allowance for each element, in row-major order.
inline testing::AssertionResult is_close(const Numbers& actual, const Numbers& expected, Tolerance allowed,
                                         const std::vector<double>& more = {}) {
  const auto close = [&](double a, double e, std::size_t i) {
    if (detail::is_nan(a) || detail::is_nan(e)) return allowed.equal_nan && detail::is_nan(a) && detail::is_nan(e);
    if (!detail::is_finite(a) || !detail::is_finite(e)) return detail::bits_of(a) == detail::bits_of(e);
    return std::abs(a - e) <= allowed.relative * std::abs(e) + allowed.absolute + (more.empty() ? 0 : more.at(i));
  };
  testing::AssertionResult result = all_agree(actual, expected, close);
  if (!result) result << " (allowed: " << allowed.relative << " relative + " << allowed.absolute << ")";
  return result;
}

/// With the tolerance of actual's element type, for terms as large as the largest expected element.
template <Array X>
testing::AssertionResult is_close(const X& actual, const Numbers& expected) {
  return is_close(actual, expected, tolerance<ScalarOf<X>>(largest(expected)));
}

/// Stricter than `exact`: it tells 0 from -0. It also accepts no NaN, so that two broken runs cannot agree.
inline testing::AssertionResult same_bits(const Numbers& actual, const Numbers& expected) {
  return all_agree(actual, expected, [](double a, double e, std::size_t /*i*/) {
    return !detail::is_nan(a) && detail::bits_of(a) == detail::bits_of(e);
  });
}

}  // namespace attile::test
