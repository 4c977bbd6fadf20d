// The attention calls as their formula, which is in head.hpp. They compute in the accumulator type, on one thread, and
// build each head's queries x keys matrix. Cast the inputs to double for an oracle.
#pragma once

#include "attile/pattern/check.hpp"
#include "attile/reference/head.hpp"

namespace attile::reference {
namespace formula {

/// Checked arguments, as rank-4 copies in the accumulator type.
template <class Real>
class Call {
 public:
  template <Array Q, Array K>
  Call(const char* function, const Q& q, const K& k, const detail::AnyView& v, const Options& options)
      : options_(options) {
    const detail::Input<Q> queries(q);
    const detail::Input<K> keys(k);
    detail::check_attention(function, queries.view(), keys.view(), v, options);
    q_ = queries.view().template with_rank<4>().template cast<Real>();
    k_ = keys.view().template with_rank<4>().template cast<Real>();
    sequences_ = sequences_of(q_.shape(), k_.shape(), options);
  }

  /// [batch, heads, queries, value dim]
  Tensor<Real, 4> output(const Tensor<Real, 4>& v) const {
    Tensor<Real, 4> out({q_.shape(0), q_.shape(1), q_.shape(2), v.shape(3)});
    for_each_head(ScoreStage::masked, [&](const Head<Real>& h, const Matrix<Real>& scores) {
      query_rows(out.view(), h).matrix() = h.output(scores, key_rows(v.view(), h).matrix());
    });
    return out;
  }

  /// [batch, heads, queries]
  Tensor<Real, 3> log_sum_exp() const {
    Tensor<Real, 3> out({q_.shape(0), q_.shape(1), q_.shape(2)});
    detail::for_each_index(out.shape(), [&](const Shape<3>& at) { out(at) = Head<Real>{options_, {}, at[1]}.sink(); });
    for_each_head(ScoreStage::masked, [&](const Head<Real>& h, const Matrix<Real>& scores) {
      query_rows(out.view(), h).array() = h.softmax(scores).log_sum_exp;
    });
    return out;
  }

  /// [sequences, heads, queries, keys]: the scores at a stage, or with none, the weights.
  Tensor<Real, 4> pairs(std::optional<ScoreStage> stage) const {
    Shape<4> shape{Index(sequences_.size()), q_.shape(1), q_.shape(2), k_.shape(2)};
    if (options_.packed) shape[2] = shape[3] = 0;
    for (const Sequence& s : sequences_) {
      shape[2] = std::max(shape[2], s.queries);
      shape[3] = std::max(shape[3], s.keys);
    }
    Tensor<Real, 4> out(shape);
    if (stage == ScoreStage::masked) out.fill(hidden<Real>);
    for_each_head(stage.value_or(ScoreStage::masked), [&](const Head<Real>& h, const Matrix<Real>& scores) {
      out[h.s.index][h.head].matrix().topLeftCorner(h.s.queries, h.s.keys) = stage ? scores : h.weights(scores);
    });
    return out;
  }

  const Tensor<Real, 4>& q() const { return q_; }
  const Tensor<Real, 4>& k() const { return k_; }

  /// Calls visit(head, scores) for each head of each sequence that has queries.
  template <class Visit>
  void for_each_head(ScoreStage stage, const Visit& visit) const {
    for (const Sequence& s : sequences_) {
      if (s.queries == 0) continue;
      for (Index head = 0; head < q_.shape(1); ++head) {
        const Head<Real> h{options_, s, head};
        visit(h, h.scores(query_rows(q_.view(), h).matrix(), key_rows(k_.view(), h).matrix(), stage));
      }
    }
  }

  static auto query_rows(const auto& view, const Head<Real>& h) {
    return view[h.s.batch][h.head].slice(0, h.s.first_query, h.s.first_query + h.s.queries);
  }

  /// Consecutive query heads share a K/V head.
  auto key_rows(const auto& view, const Head<Real>& h) const {
    const Index group = q_.shape(1) / view.shape(1);
    return view[h.s.batch][h.head / group].slice(0, h.s.first_key, h.s.first_key + h.s.keys);
  }

 private:
  const Options& options_;
  Tensor<Real, 4> q_, k_;
  std::vector<Sequence> sequences_;
};

template <class Q>
using CallFor = Call<Accumulator<ScalarOf<Q>>>;

/// A rank-4 result in the element type, rank and family of Q.
template <Array Q, class Real>
auto like(const char* function, const Tensor<Real, 4>& result) {
  if (rank_of<Q> < 4 && result.shape(0) != 1) {
    detail::fail(function, {"the result for packed sequences has shape ", result.shape(), ", so q must have rank 4"});
  }
  Shape<rank_of<Q>> shape{};
  std::copy(result.shape().end() - rank_of<Q>, result.shape().end(), shape.begin());
  auto out = detail::make_like<Q>(shape);
  const auto view = view_of(out).template with_rank<4>();
  detail::for_each_index(view.shape(), [&](const Shape<4>& at) { view(at) = element_cast<ScalarOf<Q>>(result(at)); });
  return out;
}

}  // namespace formula

template <Array Q, Array K, Array V>
auto attention(const Q& q, const K& k, const V& v, const Options& options = {}) {
  constexpr const char* name = "reference::attention";
  const detail::Input<V> values(v);
  const formula::CallFor<Q> call(name, q, k, values.view(), options);
  const auto widened = values.view().template with_rank<4>().template cast<Accumulator<ScalarOf<Q>>>();
  return formula::like<Q>(name, call.output(widened));
}

template <Array Q, Array K>
auto attention_weights(const Q& q, const K& k, const Options& options = {}) {
  constexpr const char* name = "reference::attention_weights";
  return formula::like<Q>(name, formula::CallFor<Q>(name, q, k, {}, options).pairs(std::nullopt));
}

template <Array Q, Array K>
auto attention_scores(const Q& q, const K& k, const Options& options = {}, ScoreStage stage = ScoreStage::masked) {
  constexpr const char* name = "reference::attention_scores";
  return formula::like<Q>(name, formula::CallFor<Q>(name, q, k, {}, options).pairs(stage));
}

/// The log of each softmax's denominator, sinks included, as State::log_sum_exp gives it: [batch, heads, queries].
template <Array Q, Array K>
Tensor<Accumulator<ScalarOf<Q>>, 3> log_sum_exp(const Q& q, const K& k, const Options& options = {}) {
  return formula::CallFor<Q>("reference::log_sum_exp", q, k, {}, options).log_sum_exp();
}

}  // namespace attile::reference
