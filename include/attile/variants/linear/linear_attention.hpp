// Kernelised linear attention: softmax's exp(q . k) becomes phi(q) . phi(k), so the sums over keys are made once.
//
//   out[i] = phi(q[i])^T (sum of phi(k[j]) v[j]^T) / (phi(q[i]) . sum of phi(k[j]) + epsilon)
#pragma once

#include "attile/variants/linear/run.hpp"

namespace attile::inline ATTILE_BUILD {

/// q, k, v and the result are as for attention().
template <Array Q, Array K, Array V>
auto linear_attention(const Q& q, const K& k, const V& v, const LinearAttentionOptions& options = {}) {
  return detail::recur({"linear_attention"}, detail::NewOutput{}, q, k, v, [&](auto& call) { call.set(options); });
}

/// Writes to `out`, which must not overlap an input or itself. Once warm, it allocates nothing.
template <Viewable Out, Array Q, Array K, Array V>
void linear_attention_into(Out&& out, const Q& q, const K& k, const V& v, const LinearAttentionOptions& options = {}) {
  detail::recur({"linear_attention_into"}, out, q, k, v, [&](auto& call) { call.set(options); });
}

}  // namespace attile::inline ATTILE_BUILD
