// A sparse pattern is a list of parts. Each is plain attention from some of a sequence's queries to some of its keys,
// and no pair is in two of them, so their softmaxes merge exactly. Here are the shapes that several patterns share.
#pragma once

#include "attile/variants/sparse/sequence.hpp"

namespace attile::detail::sparse {

/// Evenly spaced positions, which are a strided view, or listed ones, which are gathered.
struct Tokens {
  Index first = 0, count = 0, step = 1;
  std::vector<Index> list = {};

  static Tokens run(Range range) { return {range.begin, std::max<Index>(range.size(), 0)}; }
  static Tokens listed(std::vector<Index> positions) { return {0, Index(positions.size()), 1, std::move(positions)}; }

  bool is_listed() const { return !list.empty(); }
  Index operator[](Index i) const { return is_listed() ? list.data()[i] : first + i * step; }
};

inline constexpr Index every_kv_head = -1;

struct Part {
  Tokens queries, keys = {};
  /// Whether these keys join those of the queries' earlier parts, or replace them. Each query's first part replaces.
  bool adds = false;
  /// These two count the part's own tokens. Options::causal applies too, unless tokens are listed.
  Window window = {};
  BlockMask mask = {};
  /// The part is repeated, each time this many positions later. To the kernel, groups are a batch.
  Index groups = 1, group_step = 0;
  Index kv_head = every_kv_head;

  bool is_listed() const { return queries.is_listed() || keys.is_listed(); }
};

using Parts = std::vector<Part>;

struct EarlierKeys {
  /// Every key before the query's own position.
  static Window window() { return {Window::unbounded, -1}; }
};

/// Each query sees a window of the keys that are a multiple of `step` away: one group for each remainder.
inline void add_remainders(Parts& parts, Range queries, Range keys, Index step, Window window,
                           Index kv_head = every_kv_head) {
  // From one of these remainders to the next, all have as many queries, and as many keys.
  std::array<Index, 5> cuts{0, queries.begin % step, queries.end % step, keys.end % step, step};
  std::sort(cuts.begin(), cuts.end());
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    const Index query = queries.begin + (cuts[i] + step - queries.begin % step) % step;
    const Index key = keys.begin / step * step + cuts[i];
    if (cuts[i] == cuts[i + 1] || query >= queries.end) continue;
    parts.push_back({.queries = {query, ceil_div(queries.end - query, step), step},
                     .keys = {key, ceil_div(keys.end - key, step), step},
                     .window = window,
                     .groups = cuts[i + 1] - cuts[i],
                     .group_step = 1,
                     .kv_head = kv_head});
  }
}

/// Each query sees its own chunk: one group for each whole chunk, and a part for a broken one at either end.
inline void add_chunks(Parts& parts, const Sequence& sequence, Index size) {
  const Index end = sequence.queries.end;
  for (Index query = sequence.queries.begin; query < end;) {
    const Index key = query / size * size;
    const Index groups = query == key ? std::max<Index>((end - query) / size, 1) : 1;
    parts.push_back({.queries = Tokens::run({query, std::min(key + size, end)}),
                     .keys = Tokens::run({key, std::min(key + size, sequence.tokens)}),
                     .groups = groups,
                     .group_step = size});
    query = key + groups * size;
  }
}

/// A part that adds has a result of its own until it is merged. Over one slab of queries, that stays in the cache.
inline std::vector<Range> slabs_of(Range queries) {
  constexpr Index slab_queries = 2048;
  std::vector<Range> slabs;
  for (Index first = queries.begin; first < queries.end; first += slab_queries)
    slabs.push_back(queries.within({first, first + slab_queries}));
  return slabs;
}

/// A part's mask, from paint(band).
template <class Paint>
BlockMask painted(Index queries, Index keys, const Paint& paint) {
  return BlockMask::from_bands("attention", {1, 1, queries, keys}, [&](Index, Index, Band& band) { paint(band); });
}

/// The mask of a run of queries that see alike within blocks of `size` positions. For each block, paint(block, show)
/// calls show(range) with the keys that it sees.
template <class Paint>
BlockMask painted_by_block(Range queries, Index keys, Index size, const Paint& paint) {
  return painted(queries.size(), keys, [&](Band& band) {
    const Index end = queries.begin + band.queries().end;
    for (Index block = (queries.begin + band.queries().begin) / size; block * size < end; ++block) {
      const Index row = block * size - queries.begin;
      paint(block, [&](Range seen) { band.show({row, row + size}, seen); });
    }
  });
}

/// Whether a pattern is chosen from q and k. Such a choice has no gradient.
template <class Pattern>
inline constexpr bool depends_on_content = false;

}  // namespace attile::detail::sparse
