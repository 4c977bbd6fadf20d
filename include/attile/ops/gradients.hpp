// The gradients of a projection, an activation and a norm, already checked. Those of parameters are added to.
#pragma once

#include "attile/kernels/row_gradients.hpp"
#include "attile/ops/paired_product.hpp"
#include "attile/ops/product_plan.hpp"
#include "attile/ops/zip_rows.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Whether a result replaces what its array holds.
enum class Write : bool { over, add };

/// Beside a bf16 a, b may be rounded to bf16 as it is packed.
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
  ProductPlan<Real>(whole(out), whole(a), whole(b)).run(threading, write == Write::add, true);
}

/// A row that repeats one number.
template <class Real>
Plane repeated(Real& number, Index count) {
  Plane row = Plane::dense(&number, 1, count, 0);
  row.step = 0;
  return row;
}

/// Adds every row to `sums`, which is one row, or has no data.
template <class Real>
void add_rows(const Plane& sums, const Plane& rows, const Threading& threading) {
  Real one = 1;
  if (sums.data) multiply_planes<Real>(sums, repeated(one, rows.rows), rows, Write::add, threading);
}

/// For out = x * weights^T + bias: d_x = d_out * weights, d_weights += d_out^T * x, and d_bias += d_out's rows.
struct ProjectionGradient {
  Plane d_x, d_weights, d_bias, d_out, x, weights;
  Write write;  ///< for d_x
};

/// Each product in turn is shared among the threads.
template <class Real>
void backward_by_products(const ProjectionGradient& job, const Threading& threading) {
  const Plane &x = job.x, &d_out = job.d_out;
  add_rows<Real>(job.d_bias, d_out, threading);
  if (can_add_paired(d_out, x)) {
    add_paired_product<Real>(job.d_weights, d_out, x, threading);
  } else {
    multiply_planes<Real>(job.d_weights, d_out.transposed(), x, Write::add, threading);
  }
  multiply_planes<Real>(job.d_x, d_out, job.weights, job.write, threading);
}

/// For small weights, where moving tokens between cores would cost as much as multiplying them. A task does all three
/// products for a run of tokens, and the runs' sums, which the shapes alone decide, are then added up in order.
template <class Real>
void backward_by_tokens(const ProjectionGradient& job, const Threading& threading) {
  constexpr Index longest = 256, widest = 768 / sizeof(Real);
  const Index tokens = job.x.rows, inputs = job.x.columns, outputs = job.d_out.columns, size = inputs * outputs;
  const Index run = round_up(ceil_div(tokens, round_up(ceil_div(tokens, longest), 2)), 16);
  const Index runs = ceil_div(tokens, run), spacing = round_up(size + outputs, 16);
  const Scratch memory(runs * spacing * Index{sizeof(Real)});
  auto* const sums = reinterpret_cast<Real*>(memory.data());

  const ProductBlocking panels{ProductMethod::panels, longest, widest, longest, true};
  const ProductBlocking one_row{ProductMethod::by_rows, 1, widest, longest};
  const auto kernel = kernels::product_kernel<Real>(active_isa());
  Arena sizing;
  const ProductScratch<Real> unused(sizing, panels);
  Team(threading, sizing.used()).run(runs, 2 * double(tokens * size), [&](Index task, std::byte* scratch) {
    const auto multiply = [&](const Plane& out, const Plane& a, const Plane& b, ProductBlocking how, bool adds) {
      for (Index left = 0; left < out.columns; left += widest) {
        for (Index top = 0; top < out.rows; top += longest) {
          kernel({out.block(top, left, longest, widest), a.block(top, 0, longest, a.columns),
                  b.block(0, left, b.rows, widest), how, adds},
                 scratch);
        }
      }
    };
    const auto part = [&](const Plane& all) { return all.block(task * run, 0, run, all.columns); };
    const Plane d_out = part(job.d_out);
    Real one = 1, *const own = sums + task * spacing;
    if (job.d_bias.data)
      multiply(Plane::dense(own + size, 1, outputs, 0), repeated(one, d_out.rows), d_out, one_row, false);
    multiply(Plane::dense(own, outputs, inputs, inputs), d_out.transposed(), part(job.x), panels, false);
    multiply(part(job.d_x), d_out, job.weights, panels, job.write == Write::add);
  });
  add_rows<Real>(Plane::dense(reinterpret_cast<Real*>(job.d_weights.data), 1, size, 0),
                 Plane::dense(sums, runs, size, spacing), threading);
  add_rows<Real>(job.d_bias, Plane::dense(sums + size, runs, outputs, spacing), threading);
}

/// d_weights is contiguous.
template <class Real>
void project_backward(const AnyView& d_x, Write write, const Plane& d_weights, const Plane& d_bias,
                      const AnyView& d_out, const AnyView& x, const Plane& weights, const Threading& threading) {
  const bool is_small = weights.rows * weights.columns <= 128 * 512 && d_out.has_dense_rows();
  for_each_plane<3>({d_out, x, d_x}, [&](const std::array<Plane, 3>& planes) {
    const ProjectionGradient job{planes[2], d_weights, d_bias, planes[0], planes[1], weights, write};
    is_small&& job.x.rows >= 64 ? backward_by_tokens<Real>(job, threading) : backward_by_products<Real>(job, threading);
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
