// The loops of training that take a row at a time: dropout, and the gradients of the activations and the norms.
#pragma once

#include "attile/kernels/rowwise.hpp"
#include "attile/pattern/dropout.hpp"

namespace attile::detail {

// In each, an output may be any of the inputs, and a residual may be absent.

/// out = dropout(x) + residual. An element survives if dropout.keeps(0, 0, first_row + its row, its column).
template <class Real>
struct Dropping {
  Index rows, columns, first_row;
  Dropout dropout;
  DenseRows<Real> out, x, residual;
};

/// For out = activation(x) * factor. The factor and its gradient may be absent.
template <class Real>
struct ActivationGradient {
  Index rows, columns;
  Activation activation;
  DenseRows<Real> d_x, d_factor, d_out, x, factor;
};

/// For a Normalization. d_x gets the residual added. d_scales and d_bias, padded to whole vectors, are added to.
template <class Real>
struct NormGradient {
  Index rows, columns;
  DenseRows<Real> d_x, d_out, x, residual;
  const Real* scales;
  Real *d_scales, *d_bias;
  Real epsilon;
  bool centred;
};

template <class Real>
struct GradientLoops {
  void (*drop)(const Dropping<Real>&);
  void (*activation)(const ActivationGradient<Real>&);
  void (*norm)(const NormGradient<Real>&);
  /// Where has_bf16_dot(): dense bf16 rows become panels of `width` columns, with a line for each two rows. The panel
  /// at column c starts at to + c * spacing. A last odd row is paired with zeros.
  void (*pair_rows)(const Plane& from, Real* to, Index width, Index spacing);
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
const detail::GradientLoops<Real>& gradient_loops(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#define ATTILE_KERNEL_SOURCE "attile/kernels/row_gradients.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
const detail::GradientLoops<Real>& gradient_loops(Isa isa) {
  return *ATTILE_FOR_ISA(isa, gradient_table<Real>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
