// Dropout of activations. A draw depends on the seed and the element's place alone, so nothing is saved: the same
// call on the result's gradient gives x's.
#pragma once

#include "attile/kernels/row_gradients.hpp"
#include "attile/ops/zip_rows.hpp"
#include "attile/tensor/elementwise.hpp"

namespace attile {
namespace detail::inline ATTILE_BUILD {

inline void check_probability(const char* function, const char* name, double probability) {
  if (is_nan(probability) || probability < 0 || probability >= 1) {
    fail(function, {name, " is ", probability, ", but must be at least 0 and below 1"});
  }
}

/// out = dropout(x) + residual, already checked. The residual may be no view at all.
template <class Real>
void drop(const AnyView& out, const AnyView& x, const AnyView& residual, const Dropout& dropout,
          const Threading& threading) {
  const auto kernel = kernels::gradient_loops<Real>(active_isa()).drop;
  zip_rows<Real, 3>(1, {out, x, residual}, threading, [&](Index first, Index rows, const auto& blocks) {
    kernel({rows, out.shape[3], first, dropout, blocks[0], blocks[1], blocks[2]});
  });
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// Column j of x's i-th row survives if dropout.keeps(0, 0, i, j). `out` may be x itself.
template <Writable Out, Array X>
void dropout_into(Out&& out, const X& x, const Dropout& dropout, const Threading& threading = {}) {
  const detail::Input<X> input(x);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  detail::check_threading("dropout_into", threading);
  detail::check_probability("dropout_into", "the probability", dropout.probability);
  detail::check_like_input("dropout_into", view_of(out), input.view());
  detail::drop<Accumulator<ScalarOf<X>>>(view_of(out), input.view(), {}, dropout, threading);
}

}  // namespace ATTILE_BUILD
}  // namespace attile
