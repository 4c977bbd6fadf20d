// The sequences of a sparse call, without their padding. A pattern counts positions from the first real key.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/kernels/attention/task.hpp"

namespace attile::detail::sparse {

/// A sparse call whose shapes and options are checked. Patterns check their own numbers through it.
struct Call {
  const char* function;
  AnyView q, k, v;
  const Options& options;

  Index kv_heads() const { return k.shape[1]; }
  Index group() const { return q.shape[1] / kv_heads(); }
  Threading threading() const { return {options.threads, options.executor}; }
  /// Whether anything but the pattern is given for each pair of a query and a key.
  bool has_pair_arrays() const { return options.mask || options.bias || !options.alibi_slopes.empty(); }

  void check(const char* name, Index value, Index least, Index most = max_tokens) const {
    if (value < least || value > most)
      fail(function, {name, " is ", value, ", but must be from ", least, " to ", most});
  }
  void check_causal(const char* pattern) const {
    if (!options.causal) fail(function, {pattern, " is a causal pattern, so options.causal must be true"});
  }
};

struct Sequence {
  const Call& call;
  Index index, sequences;
  Index tokens;                          ///< how many real keys there are
  Range queries;                         ///< their positions, all among the keys'; any other query is padding
  Index first_query, first_key;          ///< of those two, as masks and biases count them
  kernels::Placement query_at, keys_at;  ///< and as the arrays do

  /// The sequence's rows of an array that has one for each query, or for each key: [1, heads, rows, columns].
  AnyView query_rows(const AnyView& array) const { return rows(array, query_at, queries.size()); }
  AnyView key_rows(const AnyView& array) const { return rows(array, keys_at, tokens); }

 private:
  static AnyView rows(AnyView array, kernels::Placement at, Index count) {
    array.data = array.row(at.batch, 0, at.token);
    array.shape[0] = 1;
    array.shape[2] = count;
    return array;
  }
};

inline Extents check_call(const Call& call) {
  const Options& options = call.options;
  const Extents extents = check_attention(call.function, call.q, call.k, call.v, options);
  if (options.window != Window{} || options.block_mask || !options.prefix_lengths.empty()) {
    fail(call.function, {"a sparse pattern takes the place of window, block_mask and prefix_lengths, so the options "
                         "must have none of them"});
  }
  return extents;
}

/// Those that have a real query.
inline std::vector<Sequence> sequences_of(const Call& call, const Extents& extents) {
  std::vector<Sequence> sequences;
  const bool packed = call.options.packed;
  for (Index index = 0, next_query = 0, next_key = 0; index < extents.sequences && extents.heads > 0; ++index) {
    const Pattern pattern(call.options, extents, index);
    const Range keys = pattern.keys();
    const Index position = pattern.position(0) - keys.begin;
    const Range queries = Range{position, position + pattern.queries()}.within({0, keys.size()});
    const Index first = queries.begin - position;
    const Index batch = packed ? 0 : index;
    if (!queries.empty()) {
      sequences.push_back({call,
                           index,
                           extents.sequences,
                           keys.size(),
                           queries,
                           first,
                           keys.begin,
                           {batch, next_query + first},
                           {batch, next_key + keys.begin}});
    }
    next_query += packed ? pattern.queries() : 0;
    next_key += packed ? keys.end : 0;
  }
  return sequences;
}

}  // namespace attile::detail::sparse
