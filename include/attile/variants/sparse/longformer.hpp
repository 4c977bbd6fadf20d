// Longformer (Beltagy et al., 2020): a sliding window, which may be dilated, and global tokens, which see every
// token and which every token sees.
#pragma once

#include "attile/variants/sparse/attention.hpp"

namespace attile {

struct Longformer {
  enum class Rows : std::uint8_t { all, local, global };

  /// A token sees this many on each side: half of the paper's window.
  Index radius = 256;
  /// The distance between those: one value, or one for each K/V head.
  std::vector<Index> dilations = {1};
  /// Positions, in any order: one list, or one for each sequence. Any past a sequence's end are left out.
  std::vector<std::vector<Index>> global_tokens = {};
  /// Whose output is worked out; the others' is zeros. The paper gives the global tokens' rows a q, k and v of their
  /// own, which is the sum of two calls: one for each kind of row.
  Rows rows = Rows::all;
};

namespace detail::sparse {

inline void check_pattern(const Longformer& pattern, const Call& call) {
  call.check("Longformer::radius", pattern.radius, 0);
  if (const auto count = Index(pattern.dilations.size()); count != 1 && count != call.kv_heads())
    fail(call.function, {"Longformer::dilations has ", count, " entries for ", call.kv_heads(), " K/V heads"});
  for (const Index dilation : pattern.dilations) call.check("one of Longformer::dilations", dilation, 1);
  for (const std::vector<Index>& tokens : pattern.global_tokens) {
    for (const Index token : tokens) call.check("one of Longformer::global_tokens", token, 0);
  }
}

/// In order, and once each.
inline std::vector<Index> global_tokens_of(const Longformer& pattern, const Sequence& sequence) {
  const auto lists = Index(pattern.global_tokens.size());
  if (lists == 0) return {};
  if (lists != 1 && lists != sequence.sequences) {
    fail(sequence.call.function,
         {"Longformer::global_tokens has ", lists, " lists for ", sequence.sequences, " sequences"});
  }
  std::vector<Index> tokens = pattern.global_tokens.data()[sequence.index % lists];
  std::sort(tokens.begin(), tokens.end());
  tokens.erase(std::unique(tokens.begin(), std::lower_bound(tokens.begin(), tokens.end(), sequence.tokens)),
               tokens.end());
  return tokens;
}

/// Which of some sorted positions lie in a range.
inline Range indices_within(const std::vector<Index>& positions, Range range) {
  const auto index = [&](Index at) {
    return std::lower_bound(positions.begin(), positions.end(), at) - positions.begin();
  };
  return {index(range.begin), index(range.end)};
}

/// For a run of queries, the global keys that their windows lack.
inline BlockMask outside_windows(Range queries, const std::vector<Index>& globals, Index reach, Index dilation,
                                 bool causal) {
  return painted(queries.size(), Index(globals.size()), [&](Band& band) {
    const Range rows = band.queries();
    const Range nearby =
        indices_within(globals, {queries.begin + rows.begin - reach, queries.begin + rows.end + reach});
    band.show(rows, {0, nearby.begin});
    if (!causal) band.show(rows, {nearby.end, Index(globals.size())});
    for (Index column = nearby.begin; column < nearby.end; ++column) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Index behind = queries.begin + row - globals.data()[column];
        const bool in_window = std::abs(behind) <= reach && behind % dilation == 0;
        if (!in_window && (!causal || behind > 0)) band.show({row, row + 1}, {column, column + 1});
      }
    }
  });
}

inline void add_local_rows(Parts& parts, const Sequence& sequence, const std::vector<Index>& globals, Index radius,
                           Index dilation, Index kv_head) {
  const Window window = Window::around(radius);
  const Range keys{0, sequence.tokens};
  // Global tokens that open the sequence need no part of their own: the window can keep them.
  if (const auto count = Index(globals.size()); count == 0 || (dilation == 1 && globals.back() == count - 1))
    return add_remainders(parts, sequence.queries, keys, dilation, window.keeping_first(count), kv_head);
  const Index reach = radius * dilation;
  for (const Range slab : slabs_of(sequence.queries)) {
    add_remainders(parts, slab, keys.within({slab.begin - reach, slab.end + reach}), dilation, window, kv_head);
    parts.push_back({.queries = Tokens::run(slab),
                     .keys = Tokens::listed(globals),
                     .adds = true,
                     .mask = outside_windows(slab, globals, reach, dilation, sequence.call.options.causal),
                     .kv_head = kv_head});
  }
}

inline Parts parts_of(const Longformer& pattern, const Sequence& sequence) {
  const std::vector<Index> globals = global_tokens_of(pattern, sequence);
  Parts parts;
  if (pattern.rows == Longformer::Rows::global) {
    parts.push_back({.queries = Tokens::run(sequence.queries)});
  } else {
    const auto count = Index(pattern.dilations.size());
    for (Index i = 0; i < count; ++i)
      add_local_rows(parts, sequence, globals, pattern.radius, pattern.dilations.data()[i],
                     count == 1 ? every_kv_head : i);
  }

  const Range asking = indices_within(globals, sequence.queries);
  if (asking.empty()) return parts;
  // Neighbours, such as a question's tokens, are read in place. Gathered rows store ALiBi for each pair.
  const Range span{globals.data()[asking.begin], globals.data()[asking.end - 1] + 1};
  Part global_rows{.queries = span.size() == asking.size()
                                  ? Tokens::run(span)
                                  : Tokens::listed({globals.begin() + asking.begin, globals.begin() + asking.end}),
                   .keys = Tokens::run({0, pattern.rows == Longformer::Rows::local ? 0 : sequence.tokens})};
  if (sequence.call.options.causal && global_rows.is_listed()) {
    global_rows.mask = BlockMask::from_ranges(
        {1, 1, asking.size(), global_rows.keys.count},
        [&](Index, Index, Index row, const auto& show) { show(0, global_rows.queries[row] + 1); });
  }
  parts.push_back(std::move(global_rows));
  return parts;
}

}  // namespace detail::sparse
}  // namespace attile
