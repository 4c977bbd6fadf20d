// What the attention calls ask of their arrays' types, and of their output.
#pragma once

#include "attile/pattern/check.hpp"
#include "attile/tensor/arrays.hpp"
#include "attile/tensor/overlap.hpp"

namespace attile::detail {

/// Queries of type Query can read keys and values of type Stored.
template <class Query, class Stored>
concept Reads = Element<Query> && Element<Stored> &&
    (std::same_as<Query, Stored> || (std::same_as<Query, float> && !std::same_as<Stored, double>));

template <class Q, class K, class V = K>
constexpr void check_types() {
  static_assert(rank_of<Q> >= 2 && rank_of<Q> <= 4 && rank_of<K> == rank_of<Q> && rank_of<V> == rank_of<Q>,
                "q, k and v must all be [tokens, dim], [heads, tokens, dim] or [batch, heads, tokens, dim]");
  static_assert(
      Reads<ScalarOf<Q>, ScalarOf<K>> && std::same_as<ScalarOf<K>, ScalarOf<V>>,
      "q, k and v must all be float, double, bf16 or f16, or be float queries over bf16 or f16 keys and values");
}

/// q's shape with another last size.
template <std::size_t Rank>
Shape<Rank> with_columns(Shape<Rank> shape, Index columns) {
  shape[Rank - 1] = columns;
  return shape;
}

inline void check_output(const char* function, const AnyView& out, const AnyView& q, const AnyView& k, const AnyView& v,
                         const Options& options) {
  const Shape<4> expected = with_columns(q.shape, v.shape[3]);
  if (out.shape != expected) {
    fail(function, {"out is ", out.shape, ", but q ", q.shape, " and v ", v.shape, " give ", expected});
  }
  check_distinct(function, out);
  check_apart(function, out, "q", q);
  check_apart(function, out, "k", k);
  check_apart(function, out, "v", v);
  check_apart(function, out, "mask", options.mask.any_view());
  check_apart(function, out, "bias", options.bias.any_view());
}

}  // namespace attile::detail
