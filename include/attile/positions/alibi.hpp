// ALiBi: each head lowers a score in proportion to the distance from query to key.
#pragma once

#include <cmath>
#include <vector>

#include "attile/tensor/shape.hpp"

namespace attile {

/// For Options::alibi_slopes. With n heads, a power of two, they fall evenly in the exponent to 2^-max_bias.
/// Further heads take the slopes that 2n heads would put between those.
inline std::vector<float> alibi_slopes(Index heads, double max_bias = 8) {
  if (heads < 0) detail::fail("alibi_slopes", {"heads is ", heads, ", but must not be negative"});
  if (!detail::is_finite(max_bias) || max_bias < 0) {
    detail::fail("alibi_slopes", {"max_bias is ", max_bias, ", but must be finite and not negative"});
  }
  std::vector<float> slopes(static_cast<std::size_t>(heads));
  const std::size_t n = std::bit_floor(slopes.size());
  for (std::size_t head = 0; head < slopes.size(); ++head) {
    const double steps = head < n ? static_cast<double>(head) + 1 : static_cast<double>(head - n) + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-max_bias * steps / static_cast<double>(n)));
  }
  return slopes;
}

}  // namespace attile
