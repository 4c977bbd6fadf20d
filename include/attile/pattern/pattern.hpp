// Which keys the queries of one sequence see. Every kernel asks this one object.
#pragma once

#include "attile/pattern/key_set.hpp"
#include "attile/pattern/options.hpp"

namespace attile::detail {

/// A call's sizes, with its sequences padded to a common length.
struct Extents {
  Index sequences = 0, heads = 0, queries = 0, keys = 0;
  // For paged keys:
  const Index* held_keys = nullptr;    ///< each sequence's own count
  const Index* prefix_keys = nullptr;  ///< how many of them were attended to beforehand, as a shared prefix
  const Window* window = nullptr;      ///< a sliding cache's, in place of the options'

  const Window& window_of(const Options& options) const { return window ? *window : options.window; }
};

/// An entry of a list that has one value, one for each sequence, or none.
inline Index entry(const std::vector<Index>& list, Index sequence, Index otherwise) {
  return list.empty() ? otherwise : list.data()[list.size() == 1 ? 0 : sequence];
}

/// The part of Options that is a matter of positions: lengths, padding, causality, prefix and window. A query sees
/// at most two runs of keys, the window's kept first ones and the rest, and both move up with the query.
class Pattern {
 public:
  Pattern() = default;
  ATTILE_NOINLINE Pattern(const Options& options, const Extents& extents, Index sequence) : sequence_(sequence) {
    const bool shared_lengths = options.packed && !extents.held_keys;
    Index keys = extents.held_keys ? extents.held_keys[sequence] : extents.keys;
    queries_ = extents.queries;
    if (shared_lengths) {
      keys = entry(options.query_lengths, sequence, keys);
      queries_ = entry(options.key_lengths, sequence, queries_);
    }
    queries_ = entry(options.query_lengths, sequence, queries_);
    keys_ = {entry(options.key_starts, sequence, 0), entry(options.key_lengths, sequence, keys)};
    offset_ = entry(options.query_offsets, sequence, std::max<Index>(0, keys_.end - queries_));
    if (extents.prefix_keys) keys_.begin = extents.prefix_keys[sequence];
    const Window& window = extents.window_of(options);
    left_ = window.left();
    right_ = window.right();
    kept_end_ = keys_.begin + window.first();
    acausal_end_ =
        options.causal ? keys_.begin + std::min(entry(options.prefix_lengths, sequence, 0), keys_.end) : keys_.end;
  }

  Index sequence() const { return sequence_; }
  Index queries() const { return queries_; }
  Range keys() const { return keys_; }
  Index position(Index query) const { return offset_ + query; }

  /// The two runs that hold every key that any of these queries sees.
  Range kept_run(Range queries) const { return {keys_.begin, std::min(kept_end_, end_for(queries.end - 1))}; }
  Range sliding_run(Range queries) const { return {begin_for(queries.begin), end_for(queries.end - 1)}; }

  /// Keys that all of these queries see.
  Range common_run(Range queries) const { return {begin_for(queries.end - 1), end_for(queries.begin)}; }

  /// In the block that starts at key `block`: the keys that some of these queries see, and those that all do.
  KeySet seen_by_some(Range queries, Index block) const { return between(queries.begin, queries.end - 1, block); }
  KeySet seen_by_all(Range queries, Index block) const { return between(queries.end - 1, queries.begin, block); }

  /// The same for each of a list of queries.
  ATTILE_NOINLINE void seen_by_each(const std::int32_t* queries, Index count, Index block, KeySet* sets) const {
    const Pattern local = *this;  // which the stores cannot alias
    for (Index i = 0; i < count; ++i) sets[i] = local.between(queries[i], queries[i], block);
  }

 private:
  Index begin_for(Index query) const { return std::max(keys_.begin, position(query) - left_); }
  Index end_for(Index query) const {
    const Index next = position(query) + 1;
    return std::min(std::min(keys_.end, next + right_), std::max(next, acausal_end_));
  }
  ATTILE_INLINE KeySet between(Index begin_query, Index end_query, Index block) const {
    const KeySet reached = ~first_keys(position(begin_query) - left_ - block) | first_keys(kept_end_ - block);
    const Index next = position(end_query) + 1;
    return reached & first_keys(std::min(next + right_, std::max(next, acausal_end_)) - block) & key_set(keys_, block);
  }

  Index sequence_ = 0, queries_ = 0, offset_ = 0;
  Range keys_;
  Index left_ = 0, right_ = 0, kept_end_ = 0, acausal_end_ = 0;
};

/// What multiplies q.k.
inline double scale_of(const Options& options, Index dim) {
  const double scale = options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(std::max<Index>(dim, 1)));
  return scale / options.temperature;
}

}  // namespace attile::detail
