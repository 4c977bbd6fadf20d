// A causal call beside its answer in float64. Plain loops give the answer, as Eigen's own code may not be linked
// across different flags.
#pragma once

#include "attile/attile.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"

namespace attile::test {

struct CausalProblem {
  Tensor<float, 2> q, k, v;

  CausalProblem(Index queries, Index keys)
      : q(randn<float>({queries, 16}, 1)), k(randn<float>({keys, 16}, 2)), v(randn<float>({keys, 16}, 3)) {}

  /// With the default scale of 1/4, and a softcap unless it is 0.
  Tensor<double, 2> answer(double softcap = 0) const {
    Tensor<double, 2> out(q.shape());
    for (Index i = 0; i < q.shape(0); ++i) {
      double sum = 0;
      for (Index j = 0; j <= i + k.shape(0) - q.shape(0); ++j) {
        double score = 0;
        for (Index d = 0; d < 16; ++d) score += double(q(i, d)) * k(j, d) / 4;
        const double weight = std::exp(softcap > 0 ? softcap * std::tanh(score / softcap) : score);
        for (Index d = 0; d < 16; ++d) out(i, d) += weight * v(j, d);
        sum += weight;
      }
      for (Index d = 0; d < 16; ++d) out(i, d) /= sum;
    }
    return out;
  }
};

/// Calls body(problem) on every back end, with few queries, with the keys split over threads, and with many queries.
template <class Body>
void for_each_causal_problem(const Body& body) {
  for (const auto& [queries, keys] : {std::pair{2, 150}, {2, 5000}, {100, 150}}) {
    SCOPED_TRACE(testing::Message() << queries << " queries, " << keys << " keys");
    const CausalProblem problem(queries, keys);
    for_each_backend([&] { body(CausalProblem(problem)); });
  }
}

}  // namespace attile::test
