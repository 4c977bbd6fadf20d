// ReLU, GELU and SiLU on their own. After a Linear they are fused, and cost less.
#pragma once

#include "attile/ops/row_blocks.hpp"
#include "attile/tensor/elementwise.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Turns a view of bf16 into one of floats that each hold two, if it can be.
inline bool see_as_pairs(AnyView& view) {
  if (view.type != ElementType::bfloat16 || !view.has_dense_rows() || view.shape[3] % 2 != 0) return false;
  if ((view.strides[0] | view.strides[1] | view.strides[2]) % 4 != 0) return false;
  view.shape[3] /= 2;
  view.strides[3] = view.element_bytes = sizeof(float);
  view.type = ElementType::float32;
  return true;
}

template <class Real>
void activate(AnyView out, AnyView x, Activation activation, const Threading& threading) {
  const auto by_columns = [](const AnyView& view) { return view.strides[2] == view.element_bytes; };
  if (by_columns(out) && by_columns(x) && x.shape[2] >= std::min<Index>(x.shape[3], 8)) {
    out = swap_axes(out, 2, 3);
    x = swap_axes(x, 2, 3);
  }
  const Isa isa = active_isa();
  AnyView out_pairs = out, x_pairs = x;
  const bool is_paired = has_bf16_dot(isa) && see_as_pairs(out_pairs) && see_as_pairs(x_pairs);
  if (is_paired) {
    out = out_pairs;
    x = x_pairs;
  }
  const auto finish = kernels::finish_kernel<Real>(isa);
  map_rows(kernels::plane_copies<Real>(isa), out, x, is_paired ? 48 : 24, threading,
           [&](Index rows, DenseRows<Real> to, DenseRows<Real> values) {
             finish({rows, x.shape[3], to, activation, {values}, {}, {}, is_paired});
           });
}

}  // namespace attile::detail::inline ATTILE_BUILD

namespace attile::inline ATTILE_BUILD {

/// `out` may be x itself.
template <Writable Out, Array X>
void activate_into(Out&& out, const X& x, Activation activation, const Threading& threading = {}) {
  const detail::Input<X> input(x);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  detail::check_threading("activate", threading);
  detail::check_like_input("activate", view_of(out), input.view());
  detail::activate<Accumulator<ScalarOf<X>>>(view_of(out), input.view(), activation, threading);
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
