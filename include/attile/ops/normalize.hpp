// LayerNorm and RMSNorm over the last axis, already checked. layers/norm.hpp is their public face.
#pragma once

#include "attile/ops/row_blocks.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// `weight` and `bias` are one row each, and the bias may have no data. `out` may be x itself.
template <class Real>
void normalize(const AnyView& out, const AnyView& x, const Plane& weight, const Plane& bias, double epsilon,
               bool centred, const Threading& threading) {
  const Isa isa = active_isa();
  const PlaneCopies<Real> copies = kernels::plane_copies<Real>(isa);
  const auto kernel = kernels::norm_kernel<Real>(isa);
  const Index width = x.shape[3], step = round_up(width, 16);
  const Scratch memory(2 * step * Index{sizeof(Real)});
  auto* const spare = reinterpret_cast<Real*>(memory.data());
  const Real* const scales = copies.padded(weight, 0, width, spare);
  const Real* const shifts = copies.padded(bias, 0, width, spare + step);
  map_rows(copies, out, x, 24, threading, [&](Index rows, DenseRows<Real> to, DenseRows<Real> from) {
    kernel({rows, width, to, {from, scales, shifts}, static_cast<Real>(epsilon), centred});
  });
}

}  // namespace attile::detail::inline ATTILE_BUILD
