// The formulas work on doubles: the way there, and the way back.
#pragma once

#include "attile/tensor/copy.hpp"

namespace attile::reference::formula {

/// An Array as doubles, with leading axes of size 1 up to Rank.
template <std::size_t Rank, Array X>
Tensor<double, Rank> doubles(const X& x) {
  const detail::Input<X> input(x);
  return Tensor<double, Rank>(input.view().template with_rank<Rank>());
}

/// The way back: rounded to X's type, in X's family.
template <Array X, std::size_t ResultRank = rank_of<X>, std::size_t Rank>
auto rounded_like(const Tensor<double, Rank>& result) {
  Shape<ResultRank> shape{};
  std::copy(result.shape().end() - ResultRank, result.shape().end(), shape.begin());
  auto out = detail::make_like<X>(shape);
  copy(out, result.reshape(shape));
  return out;
}

}  // namespace attile::reference::formula
