// Keys are taken in blocks of 64, so that the ones that a query sees fit in one word.
#pragma once

#include <algorithm>
#include <array>

#include "attile/tensor/element.hpp"

namespace attile::detail {

inline constexpr Index block_keys = 64;

/// Bit i stands for key i of a block.
using KeySet = std::uint64_t;

/// Indices from `begin` up to `end`.
struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Range within(Range limits) const { return {std::max(begin, limits.begin), std::min(end, limits.end)}; }
};

inline constexpr auto first_key_sets = [] {
  std::array<KeySet, block_keys + 1> sets{};
  for (std::size_t count = 1; count < sets.size(); ++count) sets[count] = sets[count - 1] << 1 | 1;
  return sets;
}();

/// The first `count` keys of a block; count may be any number.
inline KeySet first_keys(Index count) { return first_key_sets.data()[std::max<Index>(0, std::min(count, block_keys))]; }

/// The part of `range` in the block that starts at key `first`.
inline KeySet key_set(Range range, Index first) {
  return first_keys(range.end - first) & ~first_keys(range.begin - first);
}

/// The shortest range that holds a set, counted from the start of its block. It is empty if the set is.
inline Range span_of(KeySet keys) { return {std::countr_zero(keys), block_keys - std::countl_zero(keys)}; }

}  // namespace attile::detail
