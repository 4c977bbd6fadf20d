// Where each sequence of a call lies, and which keys its queries see, one pair at a time.
#pragma once

#include <vector>

#include "attile/pattern/options.hpp"

namespace attile::reference::formula {

struct Sequence {
  Index index = 0;                       // in the per-sequence options and on the masks' first axis
  Index batch = 0;                       // in Q, K and V
  Index first_query = 0, first_key = 0;  // on their token axes; 0 unless packed
  Index queries = 0, keys = 0;           // where the real ones end
  Index start = 0;                       // where the real keys start
  Index offset = 0;                      // the position of query 0
  Index prefix = 0;
};

/// A per-sequence option holds no value, one for all, or one for each.
inline Index value_for(Index sequence, const std::vector<Index>& values, Index otherwise) {
  if (values.empty()) return otherwise;
  return values[values.size() == 1 ? 0 : static_cast<std::size_t>(sequence)];
}

inline std::vector<Sequence> sequences_of(const Shape<4>& q, const Shape<4>& k, const Options& options) {
  const auto& query_lengths =
      options.packed && options.query_lengths.empty() ? options.key_lengths : options.query_lengths;
  const auto& key_lengths = options.packed && options.key_lengths.empty() ? options.query_lengths : options.key_lengths;
  std::vector<Sequence> sequences;
  for (Index index = 0; index < (options.packed ? Index(key_lengths.size()) : q[0]); ++index) {
    Sequence s{.index = index, .batch = options.packed ? 0 : index};
    if (options.packed && index > 0) {
      s.first_query = sequences.back().first_query + sequences.back().queries;
      s.first_key = sequences.back().first_key + sequences.back().keys;
    }
    s.queries = value_for(index, query_lengths, q[2]);
    s.keys = value_for(index, key_lengths, k[2]);
    s.start = std::min(s.keys, value_for(index, options.key_starts, 0));
    s.offset = value_for(index, options.query_offsets, std::max<Index>(0, s.keys - s.queries));
    s.prefix = value_for(index, options.prefix_lengths, 0);
    sequences.push_back(s);
  }
  return sequences;
}

/// Whether the pattern and the masks let real query i attend to real key j.
inline bool may_attend(const Options& options, const Sequence& s, Index head, Index i, Index j) {
  const Index position = i + s.offset;
  if (options.causal && j > position && j - s.start >= s.prefix) return false;
  if (j > position + options.window.right()) return false;
  if (j < position - options.window.left() && j - s.start >= options.window.first()) return false;
  if (options.mask && !options.mask(s.index, head, i, j)) return false;
  return !options.block_mask || options.block_mask(s.index, head, i, j);
}

}  // namespace attile::reference::formula
