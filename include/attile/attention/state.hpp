// Attention over some of the keys, in a form that merges exactly with attention over the others.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/attention/run.hpp"

namespace attile {

/// For each query: the largest score, the sum of exp(score - maximum), and the values weighted by those terms.
/// A log-sum-exp alone would lose the sum at large scores.
template <std::floating_point Real>
struct State {
  Tensor<Real, 4> weighted;  ///< [batch, heads, queries, value_dim]
  Tensor<Real, 3> maximum;   ///< [batch, heads, queries]; -inf for a query that has seen nothing
  Tensor<Real, 3> sum;       ///< [batch, heads, queries]
  std::vector<float> sinks;  ///< for each head, or none; not yet in the sums, so that they count once

  /// What attention gives over all the keys merged so far.
  template <Element T = Real>
  Tensor<T, 4> output() const {
    check("State::output");
    const detail::FloatModeScope mode(detail::Subnormals::kept);

    Tensor<T, 4> out(weighted.shape(), uninitialized);
    const Index columns = weighted.shape(3);
    for (Index row = 0; row < sum.size(); ++row) {
      const Real factor = kernels::normalizer(maximum.data()[row], sum.data()[row], sink_of(row));
      for (Index i = row * columns; i < (row + 1) * columns; ++i)
        out.data()[i] = element_cast<T>(weighted.data()[i] * factor);
    }
    return out;
  }

  /// [batch, heads, queries]: the log of the softmax's denominator, with the sink. -inf where that is 0.
  Tensor<Real, 3> log_sum_exp() const {
    check("State::log_sum_exp");
    const detail::FloatModeScope mode(detail::Subnormals::kept);

    Tensor<Real, 3> out(sum.shape(), uninitialized);
    for (Index row = 0; row < sum.size(); ++row) {
      Real largest = maximum.data()[row];
      Real total = sum.data()[row];
      if (const float* sink = sink_of(row)) {
        const kernels::Rescaling<Real> by(largest, *sink);
        largest = by.maximum;
        total = total * by.first + by.second;
      }
      out.data()[row] = total == 0 ? largest : largest + std::log(total);
    }
    return out;
  }

  /// Throws unless the members' shapes agree.
  void check(const char* function) const {
    const Shape<3> rows{weighted.shape(0), weighted.shape(1), weighted.shape(2)};
    if (maximum.shape() != rows || sum.shape() != rows || (!sinks.empty() && Index(sinks.size()) != rows[1])) {
      detail::fail(function, {"weighted ", weighted.shape(), ", maximum ", maximum.shape(), ", sum ", sum.shape(),
                              " and ", sinks.size(), " sinks are not one state"});
    }
  }

 private:
  const float* sink_of(Index row) const {
    return sinks.empty() ? nullptr : sinks.data() + row / sum.shape(2) % sum.shape(1);
  }
};

namespace detail {

/// A state that has seen nothing, with the job pointed at it.
template <class Real>
State<Real> make_state_for(kernels::Job& job) {
  const auto [batch, heads, tokens, dim] = job.q.shape;
  State<Real> state{Tensor<Real, 4>({batch, heads, tokens, job.v.dim()}, uninitialized),
                    full<Real>({batch, heads, tokens}, minus_infinity<Real>()), zeros<Real>({batch, heads, tokens}),
                    job.options->sinks};
  job.result = kernels::Result::state;
  job.out = state.weighted.view();
  job.maximum = state.maximum.reshape({batch, heads, tokens, 1});
  job.sum = state.sum.reshape({batch, heads, tokens, 1});
  return state;
}

}  // namespace detail

inline namespace ATTILE_BUILD {

/// The state of attention(q, k, v, options), always of rank 4.
template <Array Q, Array K, Array V>
State<Accumulator<ScalarOf<Q>>> attention_state(const Q& q, const K& k, const V& v, const Options& options = {}) {
  detail::check_types<Q, K, V>();
  using Real = Accumulator<ScalarOf<Q>>;
  const detail::Input<Q> queries(q);
  const detail::Input<K> keys(k);
  const detail::Input<V> values(v);
  const detail::FloatModeScope mode(detail::Subnormals::kept);

  const detail::AnyView any_q = queries.view();
  const detail::Extents extents =
      detail::check_attention("attention_state", any_q, keys.view(), values.view(), options);
  kernels::Job job = detail::make_job({}, any_q, {keys.view()}, {values.view()}, options);
  State<Real> state = detail::make_state_for<Real>(job);
  detail::run_attention<Real, ScalarOf<K>>(job, extents);
  return state;
}

/// The state over the keys of both, which must be disjoint. Either or both may carry the same sinks.
template <class Real>
State<Real> merge(State<Real> a, const State<Real>& b) {
  a.check("merge");
  b.check("merge");
  const detail::FloatModeScope mode(detail::Subnormals::kept);

  if (a.weighted.shape() != b.weighted.shape()) {
    detail::fail("merge", {"the states' shapes ", a.weighted.shape(), " and ", b.weighted.shape(), " differ"});
  }
  if (a.sinks.empty()) a.sinks = b.sinks;
  if (!b.sinks.empty() && a.sinks != b.sinks) detail::fail("merge", {"the states have different sinks"});
  const Index columns = a.weighted.shape(3);
  kernels::merge_states(kernels::States<Real>{a.maximum.data(), a.sum.data(), a.weighted.data(), columns},
                        kernels::States<const Real>{b.maximum.data(), b.sum.data(), b.weighted.data(), columns},
                        a.sum.size(), columns);
  return a;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
