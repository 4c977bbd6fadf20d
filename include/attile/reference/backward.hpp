// The gradients of attention as their formula, for finite inputs. Like the other references, it builds each head's
// queries x keys matrices. Cast the inputs to double for an oracle.
#pragma once

#include "attile/reference/attention.hpp"

namespace attile::reference {
namespace formula {

/// The slope of the softcap and the clip at a scaled score.
template <class Real>
Real cap_slope(const Options& options, Real score) {
  const auto cap = Real(options.softcap);
  const Real squashed = cap > 0 ? std::tanh(score / cap) : 0;
  const bool is_clipped = options.clip > 0 && std::abs(cap > 0 ? cap * squashed : score) > Real(options.clip);
  return is_clipped ? 0 : 1 - squashed * squashed;
}

template <class Real>
struct HeadGradients {
  Matrix<Real> q, k, v;
  Matrix<Real> scores;  ///< of those that enter the softmax, and so of a bias too
  Real sink;
};

/// The chain rule, from the output back to the inputs. `scores` are the masked ones.
template <class Real>
HeadGradients<Real> differentiate(const Head<Real>& h, const Matrix<Real>& scores, const Matrix<Real>& d_out,
                                  const Matrix<Real>& q, const Matrix<Real>& k, const Matrix<Real>& v) {
  HeadGradients<Real> d;
  // out = W V, where W is the softmax P after dropout.
  const auto [p, log_sum_exp] = h.softmax(scores);
  const Matrix<Real> w = h.weights(scores);
  const Matrix<Real> d_w = d_out * v.transpose();
  d.v = w.transpose() * d_out;

  // Raising a score raises its own weight, and lowers each weight of its row in proportion. A sink has no value, so it
  // does only the second.
  const Matrix<Real> own = w.cwiseProduct(d_w);
  const Eigen::VectorX<Real> delta = own.rowwise().sum();
  d.scores = own - delta.asDiagonal() * p;
  d.sink = h.sink() == hidden<Real> ? 0 : -((h.sink() - log_sum_exp.array()).exp() * delta.array()).sum();

  // scores = cap(scale * Q K^T) + biases
  const Matrix<Real> slopes =
      h.scores(q, k, ScoreStage::scaled).unaryExpr([&](Real score) { return cap_slope(h.options, score); });
  const Matrix<Real> d_product = d.scores.cwiseProduct(slopes) * h.scale(q.cols());
  d.q = d_product * k;
  d.k = d_product.transpose() * q;
  return d;
}

/// Adds one head's [queries, keys] to an array whose axes of size 1 broadcast.
template <class Real>
void add_pairs(Tensor<Real, 4>& sums, const Head<Real>& h, const Matrix<Real>& pairs) {
  const auto [batch, heads, queries, keys] = sums.shape();
  for (Index i = 0; i < pairs.rows(); ++i) {
    for (Index j = 0; j < pairs.cols(); ++j)
      sums(h.s.index % batch, h.head % heads, i % queries, j % keys) += pairs(i, j);
  }
}

}  // namespace formula

/// `bias` and `sinks` have the shapes of those options, and are empty without them.
template <class DQ, class DK, class DV, class Real>
struct Gradients {
  DQ q;
  DK k;
  DV v;
  Tensor<Real, 4> bias;
  Tensor<Real, 1> sinks;
};

template <Array DOut, Array Q, Array K, Array V>
auto attention_backward(const DOut& d_out, const Q& q, const K& k, const V& v, const Options& options = {}) {
  using Real = Accumulator<ScalarOf<Q>>;
  constexpr const char* name = "reference::attention_backward";
  const detail::Input<V> given_v(v);
  const detail::Input<DOut> given_d_out(d_out);
  const formula::Call<Real> call(name, q, k, given_v.view(), options);
  const Tensor<Real, 4> values(given_v.view().template with_rank<4>());
  const Tensor<Real, 4> upstream(given_d_out.view().template with_rank<4>());
  const Shape<4> out_shape{call.q().shape(0), call.q().shape(1), call.q().shape(2), values.shape(3)};
  if (upstream.shape() != out_shape)
    detail::fail(name, {"d_out is ", upstream.shape(), ", but attention's output is ", out_shape});
  if (options.score_rule) detail::fail(name, {"the slope of a score_rule is not known"});

  Tensor<Real, 4> d_q(call.q().shape()), d_k(call.k().shape()), d_v(values.shape()), d_bias(options.bias.shape());
  Tensor<Real, 1> d_sinks({std::ssize(options.sinks)});
  call.for_each_head(ScoreStage::masked, [&](const formula::Head<Real>& h, const formula::Matrix<Real>& scores) {
    const auto queries_of = [&](auto& x) { return call.query_rows(x.view(), h).matrix(); };
    const auto keys_of = [&](auto& x) { return call.key_rows(x.view(), h).matrix(); };
    const auto d = formula::differentiate<Real>(h, scores, queries_of(upstream), queries_of(call.q()),
                                                keys_of(call.k()), keys_of(values));
    queries_of(d_q) = d.q;
    keys_of(d_k) += d.k;  // over the heads of a group
    keys_of(d_v) += d.v;
    if (options.bias) formula::add_pairs(d_bias, h, d.scores);
    if (!d_sinks.empty()) d_sinks(h.head) += d.sink;
  });
  using formula::like;
  return Gradients<decltype(like<Q>(name, d_q)), decltype(like<K>(name, d_k)), decltype(like<V>(name, d_v)), Real>{
      like<Q>(name, d_q), like<K>(name, d_k), like<V>(name, d_v), std::move(d_bias), std::move(d_sinks)};
}

}  // namespace attile::reference
