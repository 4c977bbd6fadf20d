// ReLU, GELU and SiLU on their own. After a Linear they are fused, and cost less.
#pragma once

#include "attile/ops/row_blocks.hpp"
#include "attile/tensor/elementwise.hpp"

namespace attile::inline ATTILE_BUILD {

/// `out` may be x itself.
template <Writable Out, Array X>
void activate_into(Out&& out, const X& x, Activation activation, const Threading& threading = {}) {
  using Real = Accumulator<ScalarOf<X>>;
  const detail::Input<X> input(x);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  detail::check_threading("activate", threading);
  detail::check_like_input("activate", view_of(out), input.view());
  const detail::AnyView from = input.view();
  const Isa isa = active_isa();
  const auto finish = kernels::finish_kernel<Real>(isa);
  detail::map_rows(kernels::plane_copies<Real>(isa), view_of(out), from, 24, threading,
                   [&](Index rows, detail::DenseRows<Real> to, detail::DenseRows<Real> values) {
                     finish({rows, from.shape[3], to, activation, {values}});
                   });
}

/// A Tensor, or an Eigen matrix for an Eigen x.
template <Array X>
auto activate(const X& x, Activation activation, const Threading& threading = {}) {
  const detail::Input<X> input(x);
  auto out = detail::make_like<X>(input.view().shape());
  activate_into(out, input.view(), activation, threading);
  return out;
}

}  // namespace attile::inline ATTILE_BUILD
