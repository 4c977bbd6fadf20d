// The forward half of training: attention that also keeps what its backward pass needs.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/attention/run.hpp"

namespace attile {

/// What a forward call keeps for its backward pass: each query's largest score and its softmax's sum.
/// One that is used again keeps its memory.
template <std::floating_point Real>
struct SavedState {
  Shape<3> shape = {};            ///< [batch, heads, queries]
  std::vector<Real> values = {};  ///< the maximum and the sum of each
};

namespace detail::inline ATTILE_BUILD {

/// The shape of any Array, without evaluating an expression.
template <class X>
Shape<rank_of<X>> shape_of(const X& x) {
  if constexpr (EigenDense<X>) {
    return {x.rows(), x.cols()};
  } else {
    return view_of(x).shape();
  }
}

template <class Real>
void make_room(SavedState<Real>& saved, const Shape<4>& q) {
  saved.values.assign(static_cast<std::size_t>(2 * q[0] * q[1] * q[2]), 0);
  saved.shape = {q[0], q[1], q[2]};
}

/// [batch, heads, queries, 2]: each one's maximum and sum.
template <class Real>
AnyView softmaxes_of(const SavedState<Real>& saved) {
  return View<const Real, 4>(saved.values.data(), {saved.shape[0], saved.shape[1], saved.shape[2], 2});
}

inline void point_at(kernels::Job& job, const AnyView& softmaxes) {
  job.maximum = softmaxes;
  job.maximum.shape[3] = 1;
  job.sum = job.maximum;
  job.sum.data += softmaxes.strides[3];
  job.result = kernels::Result::output_for_backward;
}

template <class Q, class K, class V, class Real>
void attend_and_save(const char* function, const View<ScalarOf<Q>, rank_of<Q>>& out, const Q& q, const K& k, const V& v,
                     const Options& options, SavedState<Real>& saved) {
  check_types<Q, K, V>();
  const Input<Q> queries(q);
  const Input<K> keys(k);
  const Input<V> values(v);
  const FloatModeScope mode(Subnormals::kept);

  const AnyView any_q = queries.view(), any_k = keys.view(), any_v = values.view();
  const Extents extents = check_attention(function, any_q, any_k, any_v, options);
  check_output(function, out, any_q, any_k, any_v, options);
  make_room(saved, any_q.shape);
  kernels::Job job = make_job(out, any_q, {any_k}, {any_v}, options);
  point_at(job, softmaxes_of(saved));
  run_attention<Real, ScalarOf<K>>(job, extents);
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

template <class Q>
using SavedStateFor = SavedState<Accumulator<ScalarOf<Q>>>;

/// attention_into, which also fills `saved` for attention_backward.
template <Viewable Out, Array Q, Array K, Array V>
void attention_into(Out&& out, const Q& q, const K& k, const V& v, const Options& options, SavedStateFor<Q>& saved) {
  detail::attend_and_save("attention_into", view_of(out), q, k, v, options, saved);
}

template <Array Q, Array K, Array V>
auto attention(const Q& q, const K& k, const V& v, const Options& options, SavedStateFor<Q>& saved) {
  auto out = detail::make_like<Q>(detail::with_columns(detail::shape_of(q), detail::shape_of(v).back()));
  detail::attend_and_save("attention", view_of(out), q, k, v, options, saved);
  return out;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
