// The gradients of attention, in O(n) extra memory.
//
//   SavedState<float> saved;
//   auto out = attention(q, k, v, options, saved);
//   auto [d_q, d_k, d_v] = attention_backward(d_out, q, k, v, out, saved, options);
#pragma once

#include "attile/attention/backward_check.hpp"
#include "attile/attention/backward_run.hpp"
#include "attile/attention/saved_state.hpp"

namespace attile {

template <class DQ, class DK, class DV>
struct Gradients {
  DQ q;
  DK k;
  DV v;
};
template <class DQ, class DK, class DV>
Gradients(DQ, DK, DV) -> Gradients<DQ, DK, DV>;

/// Gradients that are worked out only if there is somewhere to write them. Real is the type of the sums.
template <std::floating_point Real>
struct ExtraGradients {
  /// Of Options::bias's shape; an axis of size 1 gets the sum along it. For a relative bias, see one vector for each
  /// head with the same strides, (-1, +1): each of its elements gets the sum over all pairs at that distance.
  std::optional<View<Real, 4>> bias = {};
  std::optional<View<Real, 1>> sinks = {};
};

namespace detail::inline ATTILE_BUILD {

/// Unwritten.
template <class Q, class K, class V>
auto gradients_like(const Q& q, const K& k, const V& v) {
  return Gradients{make_like<Q>(shape_of(q)), make_like<K>(shape_of(k)), make_like<V>(shape_of(v))};
}

/// Calls use(job) with these arrays, not yet checked.
template <class Q, class K, class V, class Out, class DOut, class Use>
void with_backward_job(const std::array<AnyView, 3>& gradients, const DOut& d_out, const Q& q, const K& k, const V& v,
                       const Out& out, const Options& options, const Use& use) {
  check_types<Q, K, V>();
  static_assert(std::same_as<ScalarOf<Out>, ScalarOf<Q>> && std::same_as<ScalarOf<DOut>, ScalarOf<Q>> &&
                    rank_of<Out> == rank_of<Q> && rank_of<DOut> == rank_of<Q>,
                "out and d_out must have q's type and rank");
  const Input<Q> queries(q);
  const Input<K> keys(k);
  const Input<V> values(v);
  const Input<Out> output(out);
  const Input<DOut> upstream(d_out);
  const FloatModeScope mode(Subnormals::kept);

  kernels::BackwardJob job{make_job(output.view(), queries.view(), {keys.view()}, {values.view()}, options),
                           upstream.view(), gradients[0], gradients[1], gradients[2]};
  use(job);
}

template <class Q, class K, class V, class Out, class DOut, class Real>
void differentiate(const char* function, const std::array<AnyView, 3>& gradients, const DOut& d_out, const Q& q,
                   const K& k, const V& v, const Out& out, const SavedState<Real>& saved, const Options& options,
                   const ExtraGradients<Real>& extras) {
  with_backward_job(gradients, d_out, q, k, v, out, options, [&](kernels::BackwardJob& job) {
    if (extras.bias) job.d_bias = *extras.bias;
    if (extras.sinks) job.d_sinks = *extras.sinks;
    const Extents extents = check_backward(function, job, saved.shape, std::ssize(saved.values));
    point_at(job, softmaxes_of(saved));
    run_backward<Real, ScalarOf<K>>(job, extents);
  });
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

template <class Q>
using ExtraGradientsFor = ExtraGradients<Accumulator<ScalarOf<Q>>>;

/// Overwrites d_q, d_k and d_v, which have the types and shapes of q, k and v. `out` and `saved` come from a forward
/// call with the same arrays and options. The gradients of padding and of hidden keys are zeros.
template <Viewable DQ, Viewable DK, Viewable DV, Array DOut, Array Q, Array K, Array V, Array Out>
void attention_backward_into(DQ&& d_q, DK&& d_k, DV&& d_v, const DOut& d_out, const Q& q, const K& k, const V& v,
                             const Out& out, const SavedStateFor<Q>& saved, const Options& options = {},
                             const ExtraGradientsFor<Q>& extras = {}) {
  using ForKeys = View<ScalarOf<K>, rank_of<K>>;
  detail::differentiate("attention_backward_into",
                        {View<ScalarOf<Q>, rank_of<Q>>(view_of(d_q)), ForKeys(view_of(d_k)), ForKeys(view_of(d_v))},
                        d_out, q, k, v, out, saved, options, extras);
}

/// Returns the gradients, each an Eigen matrix if its argument is one, and otherwise a Tensor.
template <Array DOut, Array Q, Array K, Array V, Array Out>
auto attention_backward(const DOut& d_out, const Q& q, const K& k, const V& v, const Out& out,
                        const SavedStateFor<Q>& saved, const Options& options = {},
                        const ExtraGradientsFor<Q>& extras = {}) {
  auto gradients = detail::gradients_like(q, k, v);
  detail::differentiate("attention_backward", {view_of(gradients.q), view_of(gradients.k), view_of(gradients.v)}, d_out,
                        q, k, v, out, saved, options, extras);
  return gradients;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
