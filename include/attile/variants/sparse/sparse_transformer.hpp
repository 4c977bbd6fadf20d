// The Sparse Transformer's two causal patterns (Child et al., 2019), each with its two sets of keys merged in one
// head. With a stride near sqrt(n), the time grows as n^1.5.
#pragma once

#include "attile/variants/sparse/attention.hpp"

namespace attile {

/// A token sees the last `stride` tokens, and every stride-th before them.
struct Strided {
  Index stride = 128;
};

/// A token sees its own block of `stride` tokens, and the last `summary` tokens of each earlier block.
struct Fixed {
  Index stride = 128;
  Index summary = 32;
};

namespace detail::sparse {

inline void check_pattern(const Strided& pattern, const Call& call) {
  call.check("Strided::stride", pattern.stride, 1);
  call.check_causal("Strided");
}

inline Parts parts_of(const Strided& pattern, const Sequence& sequence) {
  Parts parts;
  add_remainders(parts, sequence.queries, {0, sequence.tokens}, pattern.stride, EarlierKeys::window());
  for (const Range slab : slabs_of(sequence.queries)) {
    parts.push_back({.queries = Tokens::run(slab),
                     .keys = Tokens::run({std::max<Index>(slab.begin - pattern.stride, 0), slab.end}),
                     .adds = true,
                     .window = Window::last(pattern.stride)});
  }
  return parts;
}

inline void check_pattern(const Fixed& pattern, const Call& call) {
  call.check("Fixed::stride", pattern.stride, 1);
  call.check("Fixed::summary", pattern.summary, 0, pattern.stride);
  call.check_causal("Fixed");
}

/// One part under one mask, whose tiles are only as wide as a summary.
inline Part fixed_in_place(const Fixed& pattern, const Sequence& sequence) {
  const Index stride = pattern.stride;
  const auto paint = [&](Index block, const auto& show) {
    for (Index end = stride; end <= block * stride; end += stride) show({end - pattern.summary, end});
    show({block * stride, (block + 1) * stride});
  };
  return {.queries = Tokens::run(sequence.queries),
          .keys = Tokens::run({0, sequence.tokens}),
          .mask = painted_by_block(sequence.queries, sequence.tokens, stride, paint)};
}

inline Parts parts_of(const Fixed& pattern, const Sequence& sequence) {
  // Gathering the summaries would mean gathering as many of those arrays' entries as there are pairs.
  if (sequence.call.has_pair_arrays()) return {fixed_in_place(pattern, sequence)};
  const Index stride = pattern.stride, summary = pattern.summary;
  Parts parts;
  add_chunks(parts, sequence, stride);
  for (const Range slab : slabs_of(sequence.queries)) {
    std::vector<Index> keys;
    for (Index end = stride; end < slab.end; end += stride) {
      for (Index key = end - summary; key < end; ++key) keys.push_back(key);
    }
    if (keys.empty()) continue;
    BlockMask mask = painted_by_block(slab, Index(keys.size()), stride, [&](Index block, const auto& show) {
      show({0, block * summary});
    });
    parts.push_back(
        {.queries = Tokens::run(slab), .keys = Tokens::listed(std::move(keys)), .adds = true, .mask = std::move(mask)});
  }
  return parts;
}

}  // namespace detail::sparse
}  // namespace attile
