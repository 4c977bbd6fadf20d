// The state of a softmax-weighted sum over some of the keys, and the merge of two. Key spans, split tasks, sinks and
// the public State all go through it.
#pragma once

#include <algorithm>
#include <cmath>

#include "attile/kernels/elements.hpp"

namespace attile::kernels {

/// For each row: the largest score, the sum of exp(score - maximum), and the values weighted by those terms.
template <class Real>
struct States {
  Real* maximum;
  Real* sum;
  Real* weighted;
  Index step;  ///< from one row of `weighted` to the next

  States from_row(Index row) const { return {maximum + row, sum + row, weighted + row * step, step}; }

  void assign(const States& other, Index rows) const {
    std::copy_n(other.maximum, rows, maximum);
    std::copy_n(other.sum, rows, sum);
    std::copy_n(other.weighted, rows * step, weighted);
  }

  // In these two, `rows` is a multiple of 4, which lets -O2 make vectors.
  /// The maxima and sums of having seen nothing.
  void clear(Index rows) const {
    const Real none = detail::minus_infinity<Real>();
    for (Real* row = maximum; row < maximum + rows; row += 4) row[0] = row[1] = row[2] = row[3] = none;
    std::fill_n(sum, rows, Real(0));
  }
  void scale_maxima(Index rows, Real factor) const {
    for (Real* row = maximum; row < maximum + rows; row += 4) {
      for (Index i = 0; i < 4; ++i) row[i] *= factor;
    }
  }
};

/// Two states' common maximum, and the factors that bring each to it.
template <class Real>
struct Rescaling {
  Real maximum, first = 1, second = 1;

  ATTILE_NOINLINE Rescaling(Real a, Real b) : maximum(a) {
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
    detail::scale_and_add(into.weighted + row * into.step, by.first, other.weighted + row * other.step, by.second,
                          columns);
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
