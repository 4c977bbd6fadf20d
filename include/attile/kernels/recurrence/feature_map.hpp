// What linear attention may do to each query and key before it uses them.
#pragma once

#include <cstdint>

namespace attile {

enum class FeatureMap : std::uint8_t {
  identity,
  elu_plus_one,  ///< x + 1 above 0, and exp(x) below
  relu,
  unit_length,  ///< x / sqrt(x . x + 1e-6), as the delta rule's models have it
};

}  // namespace attile
