// The operands of the one matrix product: C[row][lane] = sum over k of A[row][k] * B[k][lane].
#pragma once

#include "attile/kernels/elements.hpp"
#include "attile/kernels/prefetcher.hpp"

namespace attile::kernels {

template <class Real>
struct Product {
  Index rows, depth;
  const Real* a;
  Index a_row, a_step;  ///< A[row][k] is a[row * a_row + k * a_step]
  Real* c;
  Index c_row;
  /// Null overwrites C. Otherwise C = C * keep[lane] + the sums, which are made from zero: short chains round less.
  const Real* keep = nullptr;
  /// If given, maximum[lane] is raised to the largest in its column of C.
  Real* maximum = nullptr;
  /// If given, each register tile ticks it along the depth.
  Prefetcher* prefetcher = nullptr;
};

/// B as evenly spaced lines of whole vectors.
template <class Real>
struct Lines {
  const Real* line;
  Index step;
};

/// For Product::keep, to add to C.
template <class Real>
alignas(64) inline constexpr std::array<Real, 128> ones = detail::filled<Real, 128>(1);

}  // namespace attile::kernels
