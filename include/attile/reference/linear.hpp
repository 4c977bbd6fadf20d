// The linear family, each as its paper writes it, in double. These check little, and start from an empty state.
#pragma once

#include <cmath>
#include <functional>

#include "attile/reference/doubles.hpp"
#include "attile/variants/linear/options.hpp"

namespace attile::reference {
namespace formula {

/// One head of the output, and the real tokens behind it. Columns are tokens.
struct LinearHead {
  Eigen::MatrixXd q, k, v;
  Index sequence, index;  ///< the index is among v's heads

  /// A gate's number for a token and a dim. `rank` is q's.
  double gate(const Gate& numbers, std::size_t rank, Index token, Index dim, double otherwise) const {
    if (!numbers) return otherwise;
    const detail::AnyView& view = numbers.any_view();  // its axes of size 1 have a stride of 0
    const std::byte* at = numbers.rank() == rank ? view.row(sequence, index, token) + dim * view.strides[3]
                                                 : view.row(0, sequence, index) + token * view.strides[3];
    switch (view.type) {
      case ElementType::float32: return *reinterpret_cast<const float*>(at);
      case ElementType::float64: return *reinterpret_cast<const double*>(at);
      case ElementType::bfloat16: return element_cast<double>(*reinterpret_cast<const bf16*>(at));
      default: return element_cast<double>(*reinterpret_cast<const f16*>(at));
    }
  }
};

inline Eigen::MatrixXd features(FeatureMap map, Eigen::MatrixXd x) {
  for (Index token = 0; token < x.cols(); ++token) {
    const double length = std::sqrt(x.col(token).dot(x.col(token)) + 1e-6);
    for (double& value : x.col(token)) {
      if (map == FeatureMap::elu_plus_one) value = value > 0 ? value + 1 : std::exp(value);
      if (map == FeatureMap::relu) value = value < 0 ? 0 : value;
      if (map == FeatureMap::unit_length) value /= length;
    }
  }
  return x;
}

/// Writes a head's output, [value_dim, queries], over zeros.
using LinearFormula = std::function<void(const LinearHead&, Eigen::MatrixXd&)>;

inline Tensor<double, 4> each_linear_head(const Tensor<double, 4>& q, const Tensor<double, 4>& k,
                                          const Tensor<double, 4>& v, const LinearAttentionOptions& options,
                                          const LinearFormula& formula) {
  if (options.state) detail::fail("reference", {"the formulas of the linear family take no state"});
  const Index heads = std::max(q.shape(1), v.shape(1));
  Tensor<double, 4> out({q.shape(0), heads, q.shape(2), v.shape(3)});
  if (out.empty()) return out;
  detail::for_each_index(Shape<2>{q.shape(0), heads}, [&](const Shape<2>& at) {
    const auto real = [&](const Tensor<double, 4>& x, const std::vector<Index>& lengths) {
      const Index length = lengths.empty() ? x.shape(2) : lengths.at(std::size_t(at[0]));
      return to_matrix(x[at[0]][at[1] * x.shape(1) / heads].slice(0, 0, length).transpose());
    };
    const LinearHead head{features(options.feature_map, real(q, options.query_lengths)),
                          features(options.feature_map, real(k, options.key_lengths)), real(v, options.key_lengths),
                          at[0], at[1] * v.shape(1) / heads};
    Eigen::MatrixXd result = Eigen::MatrixXd::Zero(v.shape(3), head.q.cols());
    formula(head, result);
    copy(out[at[0]][at[1]].slice(0, 0, result.cols()).transpose(), result);
  });
  return out;
}

template <class Q, class K, class V>
auto each_linear_head(const Q& q, const K& k, const V& v, const RecurrenceOptions& options,
                      const LinearFormula& formula) {
  const LinearAttentionOptions same{.feature_map = options.feature_map,
                                    .key_lengths = options.lengths,
                                    .query_lengths = options.lengths,
                                    .state = options.state};
  return rounded_like<Q>(each_linear_head(doubles<4>(q), doubles<4>(k), doubles<4>(v), same, formula));
}

inline double scale_of(const RecurrenceOptions& options, const LinearHead& head) {
  return options.scale.value_or(1 / std::sqrt(double(std::max<Index>(head.k.rows(), 1))));
}

}  // namespace formula

/// The weighted mean of the values, with phi(q) . phi(k) as the weights.
template <Array Q, Array K, Array V>
auto linear_attention(const Q& q, const K& k, const V& v, LinearAttentionOptions options = {}) {
  if (options.causal && options.key_lengths.empty()) options.key_lengths = options.query_lengths;
  if (options.causal) options.query_lengths = options.key_lengths;
  const auto attend = [&](const formula::LinearHead& head, Eigen::MatrixXd& out) {
    for (Index i = 0; i < head.q.cols(); ++i) {
      double total = options.epsilon;
      for (Index j = 0; j < (options.causal ? i + 1 : head.k.cols()); ++j) {
        const double weight = head.q.col(i).dot(head.k.col(j));
        out.col(i) += weight * head.v.col(j);
        total += weight;
      }
      if (options.normalize) out.col(i) *= total == 0 ? 0 : 1 / total;
    }
  };
  using formula::doubles;
  return formula::rounded_like<Q>(
      formula::each_linear_head(doubles<4>(q), doubles<4>(k), doubles<4>(v), options, attend));
}

/// The parallel form: (Q K^T * D) V, where D[i][j] is decay^(i - j) for j <= i.
template <Array Q, Array K, Array V>
auto retention(const Q& q, const K& k, const V& v, const std::vector<double>& decays,
               const RecurrenceOptions& options = {}) {
  return formula::each_linear_head(q, k, v, options, [&](const formula::LinearHead& head, Eigen::MatrixXd& out) {
    const double decay = decays.at(std::size_t(head.index)), scale = formula::scale_of(options, head);
    for (Index i = 0; i < head.q.cols(); ++i) {
      for (Index j = 0; j <= i; ++j)
        out.col(i) += scale * std::pow(decay, double(i - j)) * head.q.col(i).dot(head.k.col(j)) * head.v.col(j);
    }
  });
}

/// h = exp(dt * a) h + dt * b x^T, and y = h^T c + d * x.
template <Array X, Array A, Array B, Array C, Array D>
auto selective_scan(const X& x, const Gate& dt, const A& a, const B& b, const C& c, const D& d,
                    const RecurrenceOptions& options = {}) {
  const Tensor<double, 2> all_a = formula::doubles<2>(a), all_d = formula::doubles<2>(d);
  return formula::each_linear_head(c, b, x, options, [&](const formula::LinearHead& head, Eigen::MatrixXd& y) {
    Eigen::MatrixXd h = Eigen::MatrixXd::Zero(head.k.rows(), head.v.rows());
    for (Index t = 0; t < y.cols(); ++t) {
      const double step = head.gate(dt, rank_of<X>, t, 0, 1), decay = std::exp(step * all_a.data()[head.index]);
      for (Index p = 0; p < y.rows(); ++p) {
        h.col(p) *= decay;
        h.col(p) += step * head.v(p, t) * head.k.col(t);
        y(p, t) = options.scale.value_or(1) * h.col(p).dot(head.q.col(t)) + all_d.data()[head.index] * head.v(p, t);
      }
    }
  });
}

/// UpdateRule's equations, a token at a time. Each column of the state goes its own way.
template <Array Q, Array K, Array V>
auto linear_recurrence(const Q& q, const K& k, const V& v, const UpdateRule& rule = {},
                       const RecurrenceOptions& options = {}) {
  return formula::each_linear_head(q, k, v, options, [&](const formula::LinearHead& head, Eigen::MatrixXd& out) {
    Eigen::MatrixXd state = Eigen::MatrixXd::Zero(head.k.rows(), head.v.rows());
    for (Index t = 0; t < out.cols(); ++t) {
      for (Index i = 0; i < state.rows(); ++i) state.row(i) *= std::exp(head.gate(rule.log_decay, rank_of<Q>, t, i, 0));
      const double rate = head.gate(rule.rate, rank_of<Q>, t, 0, 1);
      for (Index p = 0; p < out.rows(); ++p) {
        const double recalled = rule.delta ? state.col(p).dot(head.k.col(t)) : 0;
        state.col(p) += rate * (head.v(p, t) - recalled) * head.k.col(t);
        out(p, t) = formula::scale_of(options, head) * state.col(p).dot(head.q.col(t));
      }
    }
  });
}

/// S = alpha (I - beta k k^T) S + beta k v^T, with the transition written out as a matrix.
template <Array Q, Array K, Array V>
auto gated_delta_rule(const Q& q, const K& k, const V& v, const Gate& log_decay, const Gate& beta,
                      const RecurrenceOptions& options = {}) {
  return formula::each_linear_head(q, k, v, options, [&](const formula::LinearHead& head, Eigen::MatrixXd& out) {
    const Index dim = head.k.rows();
    Eigen::MatrixXd state = Eigen::MatrixXd::Zero(dim, head.v.rows()), transition(dim, dim);
    for (Index t = 0; t < out.cols(); ++t) {
      const double rate = head.gate(beta, rank_of<Q>, t, 0, 1);
      for (Index j = 0; j < dim; ++j) {
        const double alpha = std::exp(head.gate(log_decay, rank_of<Q>, t, j, 0));
        for (Index i = 0; i < dim; ++i)
          transition(i, j) = (double(i == j) - rate * head.k(i, t) * head.k(j, t)) * alpha;
      }
      const Eigen::MatrixXd before = state;
      state = transition.lazyProduct(before);
      for (Index p = 0; p < out.rows(); ++p) {
        state.col(p) += rate * head.v(p, t) * head.k.col(t);
        out(p, t) = formula::scale_of(options, head) * state.col(p).dot(head.q.col(t));
      }
    }
  });
}

}  // namespace attile::reference
