// Dropout of attention weights, from a counter-based generator: a draw depends on its coordinates alone.
#pragma once

#include "attile/runtime/compiler.hpp"
#include "attile/tensor/random.hpp"

namespace attile {

struct Dropout {
  double probability = 0;  ///< of dropping a weight, in [0, 1); kept ones are divided by 1 - probability
  std::uint64_t seed = 0;
  Index first_key = 0;  ///< for a call over a slice of the keys, where it starts: the draws are then the whole call's

  /// Whether the weight from the query at `position` to `key` survives.
  bool keeps(Index sequence, Index head, Index position, Index key) const {
    const std::uint64_t row = row_key(sequence, head, position);
    auto draw = static_cast<std::uint32_t>(key + first_key);
    scramble(draw, static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(row >> 32));
    return draw >= threshold();
  }

  // The steps of keeps(), which the kernels take a vector of keys at a time.

  /// SplitMix64's finaliser over the seed and the row's coordinates.
  std::uint64_t row_key(Index sequence, Index head, Index position) const {
    std::uint64_t state = seed;
    for (const Index coordinate : {Index{0}, sequence, head, position + first_key}) {
      state = detail::mix_bits(state + static_cast<std::uint64_t>(coordinate) + 0x9E37'79B9'7F4A'7C15);
    }
    return state;
  }

  /// Turns a key's index into its draw. Vectors go by reference, since this is outside any target region.
  template <class Words>
  ATTILE_INLINE static void scramble(Words& counter, const Words& row_low, const Words& row_high) {
    counter = (counter ^ row_low) * 0x9E37'79B1U;
    counter = ((counter ^ counter >> 16) + row_high) * 0x85EB'CA6BU;
    counter = (counter ^ counter >> 13) * 0xC2B2'AE35U;
  }

  std::uint32_t threshold() const { return static_cast<std::uint32_t>(probability * 0x1p32); }
};

}  // namespace attile
