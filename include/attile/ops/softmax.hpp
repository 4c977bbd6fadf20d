// The softmax along any axis.
#pragma once

#include "attile/kernels/softmax.hpp"
#include "attile/runtime/parallel.hpp"
#include "attile/tensor/elementwise.hpp"

namespace attile::detail::inline ATTILE_BUILD {

inline void softmax_along_axis(kernels::SoftmaxKernel kernel, AnyView out, AnyView x, std::size_t along,
                               const Threading& threading) {
  const FloatModeScope mode(Subnormals::kept);
  const auto swap_both = [&](std::size_t first, std::size_t second) {
    x = swap_axes(x, first, second);
    out = swap_axes(out, first, second);
  };
  // The softmax's axis goes last. Before it comes the one with the shortest stride, joined by any that continue it.
  swap_both(along, 3);
  for (const std::size_t axis : {0U, 1U, 0U}) {
    if (x.shape[axis] == 1) continue;
    if (x.shape[2] == 1 || std::abs(x.strides[axis]) < std::abs(x.strides[2])) swap_both(axis, 2);
  }
  for (const std::size_t axis : {0U, 1U, 0U}) {
    if (x.strides[axis] != x.shape[2] * x.strides[2] || out.strides[axis] != x.shape[2] * out.strides[2]) continue;
    x.shape[2] = out.shape[2] *= x.shape[axis];
    x.shape[axis] = out.shape[axis] = 1;
  }

  const Index planes = x.shape[0] * x.shape[1], rows = x.shape[2], count = x.shape[3];
  SoftmaxMethod method = SoftmaxMethod::staged;
  if (rows >= 8 && x.strides[2] == x.element_bytes && out.strides[2] == x.element_bytes) method = SoftmaxMethod::across;
  if (x.has_dense_rows() && out.has_dense_rows()) method = SoftmaxMethod::along;
  const Index row_bytes = round_up(count * std::max<Index>(x.element_bytes, 4), cache_line);
  Index most = std::max<Index>(65536 / row_bytes, 1);
  if (method == SoftmaxMethod::staged && row_bytes <= 65536) most = std::min(round_up(most, 16), rows);
  if (method == SoftmaxMethod::across) most = softmax_rows_across;

  Team team(threading, method == SoftmaxMethod::staged ? most * row_bytes : 0);
  const double work = 2 * work_of_pass(x);
  const Index share = ceil_div(planes * rows, team.threads_for(work));
  const Index height = std::min(most, method == SoftmaxMethod::across ? round_up(share, 16) : share);
  const Index blocks = ceil_div(rows, height);
  team.run(planes * blocks, work, [&](Index task, std::byte* scratch) {
    const Index i = task / blocks / x.shape[1], j = task / blocks % x.shape[1], top = task % blocks * height;
    kernel(method, Plane::of(x, i, j).block(top, 0, height, count), Plane::of(out, i, j).block(top, 0, height, count),
           scratch);
  });
}

template <class Out, class X>
void softmax(const char* function, Out& out, const X& x, Index axis, const Threading& threading) {
  constexpr auto rank = static_cast<Index>(X::rank);
  check_threading(function, threading);
  check_like_input(function, view_of(out), x);
  if (axis < -rank || axis >= rank) fail(function, {"x is ", x.shape(), ", which has no axis ", axis});
  if (x.empty()) return;
  softmax_along_axis(kernels::softmax_kernel<typename X::Scalar>(active_isa()), view_of(out), x,
                     static_cast<std::size_t>(axis < 0 ? axis + 4 : axis + 4 - rank), threading);
}

}  // namespace attile::detail::inline ATTILE_BUILD

namespace attile::inline ATTILE_BUILD {

/// exp(x) over its sum along `axis`, which counts from the end if negative. Where all are -inf, the result is zeros.
/// `out` may be x itself.
template <Writable Out, Array X>
void softmax_into(Out&& out, const X& x, Index axis = -1, const Threading& threading = {}) {
  const detail::Input<X> input(x);
  detail::softmax("softmax_into", out, input.view(), axis, threading);
}

/// A Tensor, or an Eigen matrix for an Eigen x.
template <Array X>
auto softmax(const X& x, Index axis = -1, const Threading& threading = {}) {
  const detail::Input<X> input(x);
  auto out = detail::make_like<X>(input.view().shape());
  detail::softmax("softmax", out, input.view(), axis, threading);
  return out;
}

}  // namespace attile::inline ATTILE_BUILD
