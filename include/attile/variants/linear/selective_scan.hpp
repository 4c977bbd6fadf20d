// Mamba-2's selective state-space scan. For each head, with a state h of [state_size, head_dim]:
//
//   h = exp(dt * a) h + dt * b x^T        y = h^T c + d * x
//
// It is the linear recurrence with c, b and x as q, k and v.
#pragma once

#include "attile/variants/linear/run.hpp"

namespace attile {
namespace detail::inline ATTILE_BUILD {

template <class Out, class X, class A, class B, class C, class D>
auto scan_selectively(const char* function, Out&& out, const X& x, const Gate& dt, const A& a, const B& b, const C& c,
                      const D& d, const RecurrenceOptions& options) {
  static_assert(Element<ScalarOf<A>> && Element<ScalarOf<D>> && rank_of<A> <= 2 && rank_of<D> <= 2,
                "attile::selective_scan: a and d must be vectors of float, double, bf16 or f16");
  static_assert(std::is_same_v<ScalarOf<X>, ScalarOf<C>>, "attile::selective_scan: x, b and c must have one type");
  const Input<A> factors(a);
  const Input<D> skips(d);
  return recur({function, "c", "b", "x", "dt", "dt"}, std::forward<Out>(out), c, b, x, [&](RecurrenceCall& call) {
    call.set(options, 1.0);
    call.set(UpdateRule{.rate = dt});
    call.job.log_decay = call.job.rate;
    call.job.decay_factors = call.for_each_head("a", factors.view());
    call.job.skips = call.for_each_head("d", skips.view());
  });
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// x is [batch, heads, tokens, head_dim], dt is [batch, heads, tokens], and b and c are [batch, groups, tokens,
/// state_size], where the groups divide the heads. a, which is negative, and d are [heads]. Returns x's shape.
template <Array X, Array A, Array B, Array C, Array D>
auto selective_scan(const X& x, const Gate& dt, const A& a, const B& b, const C& c, const D& d,
                    const RecurrenceOptions& options = {}) {
  return detail::scan_selectively("selective_scan", detail::NewOutput{}, x, dt, a, b, c, d, options);
}
template <Viewable Out, Array X, Array A, Array B, Array C, Array D>
void selective_scan_into(Out&& out, const X& x, const Gate& dt, const A& a, const B& b, const C& c, const D& d,
                         const RecurrenceOptions& options = {}) {
  detail::scan_selectively("selective_scan_into", out, x, dt, a, b, c, d, options);
}

}  // namespace ATTILE_BUILD
}  // namespace attile
