// The state of a softmax-weighted sum over some of the keys, and the merge of two. Key spans, split tasks, sinks and
// the public State all go through it.
#pragma once

#include <cmath>

#include "attile/runtime/compiler.hpp"
#include "attile/tensor/element.hpp"

namespace attile::kernels {

/// For each row: the largest score, the sum of exp(score - maximum), and the values weighted by those terms.
template <class Real>
struct States {
  Real* maximum;
  Real* sum;
  Real* weighted;
  Index step;  ///< from one row of `weighted` to the next

  States from_row(Index row) const { return {maximum + row, sum + row, weighted + row * step, step}; }
};

/// Two states' common maximum, and the factors that bring each to it.
template <class Real>
struct Rescaling {
  Real maximum, first = 1, second = 1;

  Rescaling(Real a, Real b) : maximum(a) {
    if (detail::is_minus_infinity(b)) {
      second = 0;
    } else if (detail::is_minus_infinity(a)) {
      maximum = b;
      first = 0;
    } else if (a < b) {
      maximum = b;
      first = std::exp(a - b);
    } else {
      second = std::exp(b - a);
    }
  }
};

/// into = the state over the keys of both.
template <class Real, class Other>
ATTILE_NOINLINE void merge_states(const States<Real>& into, const States<Other>& other, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    const Rescaling<Real> by(into.maximum[row], other.maximum[row]);
    into.maximum[row] = by.maximum;
    into.sum[row] = into.sum[row] * by.first + other.sum[row] * by.second;
    Real* a = into.weighted + row * into.step;
    const Real* b = other.weighted + row * other.step;
    Index i = 0;
    for (; i + 4 <= columns; i += 4) {  // loads before stores, so that -O2 makes it one vector
      Real merged[4];
      for (Index j = 0; j < 4; ++j) merged[j] = a[i + j] * by.first + b[i + j] * by.second;
      for (Index j = 0; j < 4; ++j) a[i + j] = merged[j];
    }
    for (; i < columns; ++i) a[i] = a[i] * by.first + b[i] * by.second;
  }
}

/// What turns a row's weighted values into its output. A sink is the state of one key with no value.
template <class Real>
Real normalizer(Real maximum, Real sum, const float* sink) {
  if (sum == 0) return 0;
  if (!sink) return 1 / sum;
  const Rescaling<Real> by(maximum, *sink);
  return by.first / (sum * by.first + by.second);
}

}  // namespace attile::kernels
