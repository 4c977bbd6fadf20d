// The loops that take a row at a time: bias, activation, gate and residual in one pass, and the norms.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/plane.hpp"
#include "attile/tensor/activation.hpp"

namespace attile::detail {

/// values * scales + bias. The last two have an entry for each column, padded to whole vectors, or are null.
template <class Real>
struct Affine {
  DenseRows<Real> values = {};
  const Real* scales = nullptr;
  const Real* bias = nullptr;
};

/// out = activation(x) * factor + residual. The last two may be absent, and out may be any of the three.
template <class Real>
struct Finish {
  Index rows, columns;
  DenseRows<Real> out;
  Activation activation;
  Affine<Real> x;
  Affine<Real> factor = {};
  DenseRows<Real> residual = {};
  bool is_paired = false;  // an activation alone, where each float is two bf16; it needs has_bf16_dot()
};

/// out = (x - mean) / sqrt(variance + epsilon) * scales + bias for each row, where the mean is 0 unless `centred`.
template <class Real>
struct Normalization {
  Index rows, columns;
  DenseRows<Real> out;
  Affine<Real> x;
  Real epsilon;
  bool centred;
};

/// Lets a loop over dense rows of Real work on any Plane: in place where it can, and else through spare memory, whose
/// rows are padded to whole vectors.
template <class Real>
struct PlaneCopies {
  void (*read)(const Plane& from, Real* to, Index to_step);
  void (*write)(const Real* from, Index from_step, const Plane& to);

  static bool is_direct(const Plane& plane) { return plane.holds<Real>() && plane.has_dense_rows(); }

  /// Where to write a plane's rows, before commit().
  static DenseRows<Real> writable(const Plane& plane, DenseRows<Real> spare) {
    if (!is_direct(plane)) return spare;
    return {reinterpret_cast<Real*>(plane.data), plane.row_step / Index{sizeof(Real)}};
  }
  void commit(DenseRows<Real> rows, const Plane& plane) const {
    if (!is_direct(plane)) write(rows.data, rows.step, plane);
  }
  DenseRows<Real> readable(const Plane& plane, DenseRows<Real> spare) const {
    if (!is_direct(plane)) read(plane, spare.data, spare.step);
    return writable(plane, spare);
  }
  /// Some columns of a plane of one row, for an Affine. Null if there is no such plane.
  const Real* padded(const Plane& row, Index first, Index count, Real* spare) const {
    if (!row.data) return nullptr;
    const Plane part = row.block(0, first, 1, count);
    if (count % 16 == 0) return readable(part, {spare, 0}).data;
    read(part, spare, 0);
    return spare;
  }
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
using FinishKernel = void (*)(const detail::Finish<Real>&);
template <class Real>
using NormKernel = void (*)(const detail::Normalization<Real>&);

template <class Real>
detail::PlaneCopies<Real> plane_copies(Isa isa);
template <class Real>
FinishKernel<Real> finish_kernel(Isa isa);
template <class Real>
NormKernel<Real> norm_kernel(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/plane_copies.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/rowwise.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
detail::PlaneCopies<Real> plane_copies(Isa isa) {
  return {ATTILE_FOR_ISA(isa, read_plane<Real>), ATTILE_FOR_ISA(isa, write_plane<Real>)};
}
template <class Real>
FinishKernel<Real> finish_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, finish<Real>);
}
template <class Real>
NormKernel<Real> norm_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, normalize<Real>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
