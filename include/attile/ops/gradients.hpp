// The gradients of a projection, an activation and a norm, already checked. Those of parameters are added to.
#pragma once

#include "attile/kernels/row_gradients.hpp"
#include "attile/ops/product_plan.hpp"
#include "attile/ops/zip_rows.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Whether a result replaces what its array holds.
enum class Write : bool { over, add };

template <class Real>
void multiply_planes(const Plane& out, const Plane& a, const Plane& b, Write write, const Threading& threading) {
  const auto whole = [](const Plane& plane) {
    AnyView view;
    view.data = plane.data;
    view.type = plane.type;
    view.element_bytes = plane.element_bytes;
    view.shape = {1, 1, plane.rows, plane.columns};
    view.strides = {0, 0, plane.rows > 1 ? plane.row_step : 0, plane.columns > 1 ? plane.step : 0};
    return view;
  };
  ProductPlan<Real>(whole(out), whole(a), whole(b)).run(threading, write == Write::add);
}

/// Adds every row to `sums`, which is one row, or has no data.
template <class Real>
void add_rows(const Plane& sums, const Plane& rows, const Threading& threading) {
  Real one = 1;
  Plane ones = Plane::dense(&one, 1, rows.rows, 0);
  ones.step = 0;
  if (sums.data) multiply_planes<Real>(sums, ones, rows, Write::add, threading);
}

/// For out = x * weights^T + bias: d_x = d_out * weights, d_weights += d_out^T * x, and d_bias += d_out's rows.
template <class Real>
void project_backward(const AnyView& d_x, Write write, const Plane& d_weights, const Plane& d_bias,
                      const AnyView& d_out, const AnyView& x, const Plane& weights, const Threading& threading) {
  for_each_plane<3>({d_out, x, d_x}, [&](const std::array<Plane, 3>& planes) {
    const auto [upstream, input, downstream] = planes;
    add_rows<Real>(d_bias, upstream, threading);
    // bf16 is multiplied two tokens at a time, so an odd one goes by itself.
    const Index most = input.holds<bf16>() ? std::max<Index>(input.rows & -2, 1) : input.rows;
    for (Index top = 0; top < input.rows; top += most) {
      multiply_planes<Real>(d_weights, upstream.block(top, 0, most, upstream.columns).transposed(),
                            input.block(top, 0, most, input.columns), Write::add, threading);
    }
    multiply_planes<Real>(downstream, upstream, weights, write, threading);
  });
}

/// out = activation(x) * factor, where the factor may be no view at all.
template <class Real>
void activate_and_gate(const AnyView& out, const AnyView& x, const AnyView& factor, Activation activation,
                       const Threading& threading) {
  const auto kernel = kernels::finish_kernel<Real>(active_isa());
  zip_rows<Real, 3>(1, {out, x, factor}, threading, [&](Index /*first*/, Index rows, const auto& blocks) {
    kernel({rows, out.shape[3], blocks[0], activation, {blocks[1]}, {blocks[2]}});
  });
}

/// For activate_and_gate. d_x may be d_out.
template <class Real>
void activate_backward(const AnyView& d_x, const AnyView& d_factor, const AnyView& d_out, const AnyView& x,
                       const AnyView& factor, Activation activation, const Threading& threading) {
  const auto kernel = kernels::gradient_loops<Real>(active_isa()).activation;
  zip_rows<Real, 5>(2, {d_x, d_factor, d_out, x, factor}, threading, [&](Index /*first*/, Index rows, const auto& at) {
    kernel({rows, x.shape[3], activation, at[0], at[1], at[2], at[3], at[4]});
  });
}

/// For normalize, on contiguous arrays. d_x gets the residual added, if there is one, and may be it or d_out.
/// Each block of rows sums the parameters' gradients into a line of its own, and the lines are added up in order.
template <class Real>
void normalize_backward(const AnyView& d_x, const Plane& d_weight, const Plane& d_bias, const AnyView& d_out,
                        const AnyView& x, const AnyView& residual, const Plane& weight, double epsilon, bool centred,
                        const Threading& threading) {
  if (x.empty()) return;
  const auto kernel = kernels::gradient_loops<Real>(active_isa()).norm;
  const Index width = x.shape[3], step = round_up(width, 16), height = zipped_rows(width);
  const Index lines = ceil_div(x.shape[0] * x.shape[1] * x.shape[2], height);
  const Scratch memory((2 * lines + 1) * step * Index{sizeof(Real)});
  auto* const sums = reinterpret_cast<Real*>(memory.data());
  const Real* const scales =
      kernels::plane_copies<Real>(active_isa()).padded(weight, 0, width, sums + 2 * lines * step);
  zip_rows<Real, 4>(1, {d_x, d_out, x, residual}, threading, [&](Index first, Index rows, const auto& at) {
    Real* const line = sums + first / height * 2 * step;
    std::fill_n(line, 2 * step, Real(0));
    kernel({rows, width, at[0], at[1], at[2], at[3], scales, line, line + step, static_cast<Real>(epsilon), centred});
  });
  add_rows<Real>(d_weight, Plane::dense(sums, lines, width, 2 * step), threading);
  add_rows<Real>(d_bias, Plane::dense(sums + step, lines, width, 2 * step), threading);
}

}  // namespace attile::detail::inline ATTILE_BUILD
