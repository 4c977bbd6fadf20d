// BigBird (Zaheer et al., 2020), with its global tokens inside the sequence. Each block of tokens sees a window of
// blocks, the global ones and a few at random; the global blocks see everything.
#pragma once

#include <unordered_set>

#include "attile/variants/sparse/attention.hpp"

namespace attile {

struct BigBird {
  Index block = 64;  ///< in tokens; the other sizes count blocks
  Index radius = 1;  ///< on each side of a query's own
  Index global = 2;  ///< the first ones
  Index random = 3;
  std::uint64_t seed = 0;

  /// The random blocks of one block of queries, for every head: different ones among the first `blocks`, none of them
  /// global or in its window. Under a causal mask `blocks` is the query's block, so later tokens change nothing.
  std::vector<Index> random_blocks(Index query_block, Index blocks) const {
    const detail::Range window = detail::Range{query_block - radius, query_block + radius + 1}.within({global, blocks});
    const Index skipped = std::max<Index>(window.size(), 0), choices = blocks - global - skipped;
    detail::Random draws(detail::mix_bits(seed) + static_cast<std::uint64_t>(query_block));
    std::vector<Index> chosen;
    std::unordered_set<Index> taken;
    for (Index last = std::max<Index>(choices - random, 0); last < choices; ++last) {  // Floyd's sampling
      const auto draw = static_cast<Index>(draws.bits() % static_cast<std::uint64_t>(last + 1));
      chosen.push_back(taken.contains(draw) ? last : draw);
      taken.insert(chosen.back());
    }
    for (Index& index : chosen) index += global + (global + index < window.begin ? 0 : skipped);
    return chosen;
  }
};

namespace detail::sparse {

inline void check_pattern(const BigBird& pattern, const Call& call) {
  call.check("BigBird::block", pattern.block, 1);
  call.check("BigBird::radius", pattern.radius, 0);
  call.check("BigBird::global", pattern.global, 0);
  call.check("BigBird::random", pattern.random, 0);
}

inline Parts parts_of(const BigBird& pattern, const Sequence& sequence) {
  const Index size = pattern.block, blocks = ceil_div(sequence.tokens, size), global_end = pattern.global * size;
  const auto paint = [&](Index block, const auto& show) {
    show({0, global_end});
    show({(block - pattern.radius) * size, (block + pattern.radius + 1) * size});
    for (const Index other : pattern.random_blocks(block, sequence.call.options.causal ? block : blocks))
      show({other * size, (other + 1) * size});
  };
  const Tokens keys = Tokens::run({0, sequence.tokens});
  const Range global = sequence.queries.within({0, global_end});
  const Range others = sequence.queries.within({global_end, sequence.tokens});
  Parts parts;
  if (!global.empty()) parts.push_back({.queries = Tokens::run(global), .keys = keys});
  if (!others.empty())
    parts.push_back(
        {.queries = Tokens::run(others), .keys = keys, .mask = painted_by_block(others, keys.count, size, paint)});
  return parts;
}

}  // namespace detail::sparse
}  // namespace attile
