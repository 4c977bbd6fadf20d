// The formula for one head of one sequence: softmax(scale * Q K^T + biases) V. Rows are tokens.
#pragma once

#include <cmath>

#include "attile/pattern/score_stage.hpp"
#include "attile/reference/sequence.hpp"

namespace attile::reference::formula {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Real>
inline constexpr Real hidden = -std::numeric_limits<Real>::infinity();

/// One query head of one sequence.
template <class Real>
struct Head {
  const Options& options;
  const Sequence& s;
  Index head;

  Real scale(Index dim) const {
    return Real(options.scale.value_or(1 / std::sqrt(double(std::max<Index>(dim, 1)))) / options.temperature);
  }

  /// [queries, dim] and [keys, dim] -> [queries, keys]
  Matrix<Real> scores(const Matrix<Real>& q, const Matrix<Real>& k, ScoreStage stage = ScoreStage::masked) const {
    Matrix<Real> x = q * k.transpose();
    x *= scale(q.cols());
    x.leftCols(s.start).setConstant(stage == ScoreStage::masked ? hidden<Real> : 0);
    if (stage == ScoreStage::scaled) return x;

    auto real = x.rightCols(s.keys - s.start).array();
    const auto cap = Real(options.softcap);
    const auto clip = Real(options.clip);
    if (cap > 0) real = real.unaryExpr([&](Real score) { return cap * std::tanh(score / cap); });
    if (clip > 0) real = real.unaryExpr([&](Real score) { return std::clamp(score, -clip, clip); });
    if (stage == ScoreStage::capped) return x;

    for (Index i = 0; i < s.queries; ++i) {
      for (Index j = s.start; j < s.keys; ++j) {
        const bool hide = stage == ScoreStage::masked && !may_attend(options, s, head, i, j);
        x(i, j) = hide ? hidden<Real> : biased(x(i, j), i, j);
      }
    }
    return x;
  }

  /// A -inf is kept by choice and not by addition, since NaN - inf is NaN.
  Real biased(Real score, Index i, Index j) const {
    if (options.score_rule) score = Real(options.score_rule(score, s.index, head, i, j));
    const auto bias = options.bias ? Real(options.bias(s.index, head, i, j)) : Real(0);
    if (score == hidden<Real> || bias == hidden<Real>) return hidden<Real>;
    const Real slope = options.alibi_slopes.empty() ? 0 : options.alibi_slopes[std::size_t(head)];
    return score + bias - slope * Real(std::abs(i + s.offset - j));
  }

  Real sink() const { return options.sinks.empty() ? hidden<Real> : options.sinks[std::size_t(head)]; }

  struct Softmax {
    Matrix<Real> weights;
    Eigen::VectorX<Real> log_sum_exp;
  };

  /// Each row's largest logit is subtracted first, so that exp cannot overflow.
  Softmax softmax(const Matrix<Real>& x) const {
    Softmax result{Matrix<Real>::Zero(s.queries, s.keys), Eigen::VectorX<Real>::Constant(s.queries, sink())};
    for (Index i = 0; i < s.queries; ++i) {
      const auto visible = x.row(i).array() != hidden<Real>;
      if (!visible.any()) continue;
      const Real largest = std::max(x.row(i).maxCoeff(), sink());
      auto weights = result.weights.row(i).array();
      weights = visible.select(x.row(i).array() - largest, 0);
      weights = weights.exp();
      const Real sum = visible.select(weights, 0).sum() + std::exp(sink() - largest);
      weights = visible.select(weights / sum, 0);
      result.log_sum_exp(i) = largest + std::log(sum);
    }
    return result;
  }

  /// The softmax after dropout.
  Matrix<Real> weights(const Matrix<Real>& x) const {
    Matrix<Real> w = softmax(x).weights;
    const Dropout& dropout = options.dropout;
    if (dropout.probability == 0) return w;
    for (Index i = 0; i < s.queries; ++i) {
      for (Index j = 0; j < s.keys; ++j) w(i, j) *= Real(dropout.keeps(s.index, head, i + s.offset, j));
    }
    return w / Real(1 - dropout.probability);
  }

  /// [queries, keys] and [keys, value dim] -> [queries, value dim]
  Matrix<Real> output(const Matrix<Real>& x, const Matrix<Real>& v) const {
    const Matrix<Real> w = weights(x);
    if (v.allFinite()) return w * v;

    // Zero times NaN is NaN, so each query must leave out the values that it does not see.
    Matrix<Real> out = Matrix<Real>::Zero(s.queries, v.cols());
    for (Index i = 0; i < s.queries; ++i) {
      for (Index j = 0; j < s.keys; ++j) {
        if (x(i, j) != hidden<Real>) out.row(i) += w(i, j) * v.row(j);
      }
    }
    return out;
  }
};

}  // namespace attile::reference::formula
