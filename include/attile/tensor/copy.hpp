// Copies between arrays of any layout and element type.
#pragma once

#include "attile/tensor/arrays.hpp"
#include "attile/tensor/overlap.hpp"

namespace attile {

/// Writes `source`, converted, into `out` of the same shape. They may overlap, which costs a temporary.
template <Writable Out, Array X>
void copy(Out&& out, const X& source) {
  static_assert(rank_of<Out> == rank_of<X>, "attile::copy: out and source must have the same rank");
  const detail::Input<X> input(source);
  const auto to = view_of(out);
  const auto from = input.view();
  if (to.shape() != from.shape()) detail::fail("copy", {"out is ", to.shape(), ", but source is ", from.shape()});
  detail::check_distinct("copy", to);
  if (detail::overlap(to, from)) {
    const Tensor<ScalarOf<X>, rank_of<X>> saved(from);
    detail::copy_elements(to, saved.view());
  } else {
    detail::copy_elements(to, from);
  }
}

/// A copy as an Eigen matrix. Unlike matrix(), it takes temporaries and any strides.
template <Array X>
Eigen::MatrixX<ScalarOf<X>> to_matrix(const X& x) {
  static_assert(rank_of<X> == 2, "attile::to_matrix: x must have rank 2");
  const detail::Input<X> input(x);
  Eigen::MatrixX<ScalarOf<X>> matrix(input.view().shape(0), input.view().shape(1));
  detail::copy_elements(view_of(matrix), input.view());
  return matrix;
}

}  // namespace attile
