// Sparse attention as plain attention under a mask of every pair. sparse_patterns.hpp has each pattern's rule.
#pragma once

#include "attile/reference/backward.hpp"
#include "attile/reference/doubles.hpp"
#include "attile/reference/sparse_patterns.hpp"

namespace attile::reference {

/// The options with the pattern joined to their mask, for any dense call. The pattern's own numbers are not checked.
template <Array Q, Array K, SparsePattern Pattern>
Options with_pattern(const Q& q, const K& k, const Pattern& pattern, Options options = {}) {
  const Tensor<double, 4> queries = formula::doubles<4>(q), keys = formula::doubles<4>(k);
  const detail::Extents extents =
      detail::check_attention("reference::with_pattern", queries.view(), keys.view(), {}, options);
  Tensor<bool, 4> mask({extents.sequences, extents.heads, extents.queries, extents.keys});
  for (const formula::Sequence& s : formula::sequences_of(queries.shape(), keys.shape(), options)) {
    // Query i is at position i + shift, counted from the first real key. One that is not among the keys sees nothing.
    const Index shift = s.offset - s.start, tokens = s.keys - s.start;
    const Index begin = std::max<Index>(0, -shift), end = std::min(s.queries, tokens - shift);
    for (Index kv_head = 0; kv_head < keys.shape(1) && begin < end; ++kv_head) {
      const Index group = extents.heads / keys.shape(1), first_head = kv_head * group;
      const formula::SparseHead head{s.index,
                                     kv_head,
                                     queries[s.batch]
                                         .slice(0, first_head, first_head + group)
                                         .slice(1, s.first_query + begin, s.first_query + end),
                                     keys[s.batch][kv_head].slice(0, s.first_key + s.start, s.first_key + s.keys),
                                     begin + shift,
                                     options};
      const formula::Sees sees = formula::sees(pattern, head);
      detail::for_each_index(Shape<3>{group, end - begin, tokens}, [&](const Shape<3>& at) {
        const Index h = first_head + at[0], i = begin + at[1], j = s.start + at[2];
        mask(s.index, h, i, j) = sees(i + shift, at[2]) && formula::may_attend(options, s, h, i, j);
      });
    }
  }
  options.mask = std::move(mask);
  return options;
}

template <Array Q, Array K, Array V, SparsePattern Pattern>
auto attention(const Q& q, const K& k, const V& v, const Pattern& pattern, const Options& options = {}) {
  return reference::attention(q, k, v, with_pattern(q, k, pattern, options));
}

template <Array DOut, Array Q, Array K, Array V, SparsePattern Pattern>
auto attention_backward(const DOut& d_out, const Q& q, const K& k, const V& v, const Pattern& pattern,
                        const Options& options = {}) {
  return reference::attention_backward(d_out, q, k, v, with_pattern(q, k, pattern, options));
}

}  // namespace attile::reference
