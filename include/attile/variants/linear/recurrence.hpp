// The linear recurrence with any UpdateRule, and the gated delta rule, which is its fullest case.
//
// q is [batch, heads, tokens, dim], k is the same and v is [batch, heads, tokens, value_dim], or all without the batch,
// or without the heads too. Either q or v may have a multiple of k's heads, and the output then has as many.
// Each `_into` call writes to `out`, which must not overlap an input or itself, and once warm allocates nothing.
#pragma once

#include "attile/variants/linear/run.hpp"

namespace attile::detail {

inline auto describe_rule(const UpdateRule& rule, const RecurrenceOptions& options) {
  return [&](RecurrenceCall& call) {
    call.set(options);
    call.set(rule);
  };
}

}  // namespace attile::detail

namespace attile::inline ATTILE_BUILD {

/// Each token updates the state S by the rule, and its output is then scale * S^T q.
template <Array Q, Array K, Array V>
auto linear_recurrence(const Q& q, const K& k, const V& v, const UpdateRule& rule = {},
                       const RecurrenceOptions& options = {}) {
  return detail::recur({"linear_recurrence"}, detail::NewOutput{}, q, k, v, detail::describe_rule(rule, options));
}
template <Viewable Out, Array Q, Array K, Array V>
void linear_recurrence_into(Out&& out, const Q& q, const K& k, const V& v, const UpdateRule& rule = {},
                            const RecurrenceOptions& options = {}) {
  detail::recur({"linear_recurrence_into"}, out, q, k, v, detail::describe_rule(rule, options));
}

/// S = exp(log_decay) (I - beta k k^T) S + beta k v^T. It is stable while beta * k . k is within [0, 2], which
/// FeatureMap::unit_length sees to for a beta in that range.
template <Array Q, Array K, Array V>
auto gated_delta_rule(const Q& q, const K& k, const V& v, const Gate& log_decay, const Gate& beta,
                      const RecurrenceOptions& options = {}) {
  return detail::recur({.function = "gated_delta_rule", .rate = "beta"}, detail::NewOutput{}, q, k, v,
                       detail::describe_rule({log_decay, beta, true}, options));
}
template <Viewable Out, Array Q, Array K, Array V>
void gated_delta_rule_into(Out&& out, const Q& q, const K& k, const V& v, const Gate& log_decay, const Gate& beta,
                           const RecurrenceOptions& options = {}) {
  detail::recur({.function = "gated_delta_rule_into", .rate = "beta"}, out, q, k, v,
                detail::describe_rule({log_decay, beta, true}, options));
}

}  // namespace attile::inline ATTILE_BUILD
