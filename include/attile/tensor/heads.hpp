// Between the layouts that models keep and attention's [batch, heads, tokens, dim].
#pragma once

#include "attile/tensor/arrays.hpp"

namespace attile {

/// A view of [batch, tokens, heads, dim] as [batch, heads, tokens, dim], with or without the batch. Its own inverse.
template <Viewable X>
auto heads_first(X&& x) {
  static_assert(rank_of<X> == 3 || rank_of<X> == 4, "attile::heads_first: x must be [(batch,) tokens, heads, dim]");
  if constexpr (rank_of<X> == 4) {
    return view_of(x).permute({0, 2, 1, 3});
  } else {
    return view_of(x).permute({1, 0, 2});
  }
}

/// A view of PyTorch's [tokens, batch, width] as [batch, tokens, width]. Its own inverse.
template <Viewable X>
auto batch_first(X&& x) {
  static_assert(rank_of<X> == 3, "attile::batch_first: x must be [tokens, batch, width]");
  return view_of(x).permute({1, 0, 2});
}

/// A view of [batch, tokens, heads * dim] as [batch, heads, tokens, dim], with or without the batch.
template <Viewable X>
auto split_heads(X&& x, Index heads) {
  constexpr std::size_t rank = rank_of<X>;
  static_assert(rank == 2 || rank == 3, "attile::split_heads: x must be [(batch,) tokens, heads * dim]");
  const auto wide = view_of(x);
  const Shape<rank>& shape = wide.shape();
  if (heads < 1 || shape.back() % heads != 0) {
    detail::fail("split_heads", {"x is ", shape, ", and its last axis does not split into ", heads, " heads"});
  }
  if constexpr (rank == 3) {
    return heads_first(wide.reshape({shape[0], shape[1], heads, shape[2] / heads}));
  } else {
    return heads_first(wide.reshape({shape[0], heads, shape[1] / heads}));
  }
}

/// A copy of [batch, heads, tokens, dim] as [batch, tokens, heads * dim], with or without the batch.
/// To save the copy, let attention_into write to split_heads(out, heads).
template <Array X>
Tensor<ScalarOf<X>, rank_of<X> - 1> concat_heads(const X& x) {
  constexpr std::size_t rank = rank_of<X>;
  static_assert(rank == 3 || rank == 4, "attile::concat_heads: x must be [(batch,) heads, tokens, dim]");
  const detail::Input<X> input(x);
  const auto tokens_first = heads_first(input.view());
  Shape<rank - 1> shape{};
  std::copy_n(tokens_first.shape().begin(), rank - 1, shape.begin());
  shape.back() *= tokens_first.shape().back();
  Tensor<ScalarOf<X>, rank - 1> wide(shape, uninitialized);
  detail::copy_elements(wide.reshape(tokens_first.shape()), tokens_first);
  return wide;
}

}  // namespace attile
