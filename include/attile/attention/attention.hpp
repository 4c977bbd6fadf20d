// softmax(Q K^T * scale) V, without ever building the queries x keys matrix.
//
// q is [batch, heads, queries, dim], k is [batch, kv_heads, keys, dim] and v is [batch, kv_heads, keys, value_dim],
// or all without the batch, or without the heads too. Each is a Tensor, a View or an Eigen object, with any strides.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/attention/run.hpp"

namespace attile::inline ATTILE_BUILD {

/// Returns [batch, heads, queries, value_dim]: an Eigen matrix if q is one, and otherwise a Tensor.
template <Array Q, Array K, Array V>
auto attention(const Q& q, const K& k, const V& v, const Options& options = {}) {
  detail::check_types<Q, K, V>();
  const detail::Input<Q> queries(q);
  const detail::Input<K> keys(k);
  const detail::Input<V> values(v);
  const detail::FloatModeScope mode(detail::Subnormals::kept);

  const detail::Extents extents =
      detail::check_attention("attention", queries.view(), keys.view(), values.view(), options);
  auto out = detail::make_like<Q>(detail::with_columns(queries.view().shape(), values.view().shape().back()));
  detail::run_attention<Accumulator<ScalarOf<Q>>, ScalarOf<K>>(
      detail::make_job(view_of(out), queries.view(), {keys.view()}, {values.view()}, options), extents);
  return out;
}

/// Writes to `out`, which must not overlap an input or itself. Once warm, it allocates nothing.
template <Viewable Out, Array Q, Array K, Array V>
void attention_into(Out&& out, const Q& q, const K& k, const V& v, const Options& options = {}) {
  detail::check_types<Q, K, V>();
  const View<ScalarOf<Q>, rank_of<Q>> result = view_of(out);  // writable, and of q's type and rank
  const detail::Input<Q> queries(q);
  const detail::Input<K> keys(k);
  const detail::Input<V> values(v);
  const detail::FloatModeScope mode(detail::Subnormals::kept);

  const detail::AnyView any_q = queries.view(), any_k = keys.view(), any_v = values.view(), any_out = result;
  const detail::Extents extents = detail::check_attention("attention_into", any_q, any_k, any_v, options);
  detail::check_output("attention_into", any_out, any_q, any_k, any_v, options);
  detail::run_attention<Accumulator<ScalarOf<Q>>, ScalarOf<K>>(
      detail::make_job(any_out, any_q, {any_k}, {any_v}, options), extents);
}

}  // namespace attile::inline ATTILE_BUILD
