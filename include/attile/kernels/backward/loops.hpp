// The vector loops that the backward pass adds to those of the forward one. Its tiles have their rows in the lanes.
#pragma once

#include "attile/kernels/attention/loops.hpp"

namespace attile::kernels {

/// Tiles laid out as the scores are, and arrays that start at the tile's first row.
template <class Real>
struct SoftmaxGradient {
  Real unit;
  const Real *shift, *factor, *delta;
  const Real* kept;  ///< dropout's gain or 0 for each weight, or null
  Real* gradients;   ///< comes with d_out . v, and leaves with the scores' gradients
};

template <class Real>
struct BackwardLoops {
  /// to[row] = a[row] . b[row], over padded rows.
  void (*row_dots)(const Real* a, const Real* b, Index step, Index rows, Index columns, Real* to);
  /// From q.k, the slope of the softcap and the clip; 0 where it is NaN.
  void (*cap_slopes)(const Tile<Real>&, Real scale, Real cap, Real clip, Real* slopes);
  /// The scores become the weights after dropout. A hidden pair gives zeros, whatever it held.
  void (*softmax_gradient)(const Tile<Real>&, const SoftmaxGradient<Real>&, bool is_bare);
  /// tile *= factors
  void (*multiply_each)(const Tile<Real>&, const Real* factors);
  /// sums += more
  void (*add)(Real* sums, const Real* more, Index count);
  /// Only if paired: rounds each key's line to bf16, so that each Real is two neighbouring rows.
  void (*pair_rows)(const Tile<Real>&, Real* to) = nullptr;
};

}  // namespace attile::kernels
