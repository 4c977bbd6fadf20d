// The checks shared by calls whose output has their input's shape, and which may work in place.
#pragma once

#include "attile/tensor/arrays.hpp"
#include "attile/tensor/overlap.hpp"

namespace attile::detail {

template <class T, class U, std::size_t Rank, std::size_t OutRank>
void check_like_input(const char* function, const View<U, OutRank>& out, const View<const T, Rank>& x) {
  static_assert(Element<T> && Rank <= 4, "attile: x must hold float, double, bf16 or f16, and have rank 4 or less");
  static_assert(std::is_same_v<T, U> && Rank == OutRank, "attile: out must have x's element type and rank");
  if (out.shape() != x.shape()) fail(function, {"out is ", out.shape(), ", but x is ", x.shape()});
  check_distinct(function, out);
  if (!same_elements(out, x)) check_apart(function, out, "x without being x itself", x);
}

}  // namespace attile::detail
