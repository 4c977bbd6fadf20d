// Masks for Options::mask, from flags of either sense. Each is [batch, heads, queries, keys], true = may attend.
#pragma once

#include <optional>
#include <vector>

#include "attile/tensor/arrays.hpp"

namespace attile {
namespace detail {

/// True where the flag equals `keep`.
template <Array X>
Tensor<bool, 4> mask_from_flags(const char* function, const X& flags, bool keep) {
  using Flag = ScalarOf<X>;
  static_assert(std::integral<Flag>, "attile: flags are bool or integers; an additive mask goes in Options::bias");
  const Input<X> input(flags);
  if constexpr (!std::same_as<Flag, bool>) {
    for (const Flag flag : Tensor<Flag, rank_of<X>>(input.view())) {
      if (flag != 0 && flag != 1)
        fail(function, {"flags ", input.view().shape(), " hold ", flag, ", not just 0 and 1"});
    }
  }
  Tensor<bool, 4> mask(input.view().template with_rank<4>());
  for (bool& flag : mask) flag = flag == keep;
  return mask;
}

/// [batch, keys], or the [keys] of one sequence, as [batch, 1, 1, keys].
template <Array X>
Tensor<bool, 4> mask_from_key_flags(const char* function, const X& flags, bool keep) {
  static_assert(rank_of<X> == 1 || rank_of<X> == 2, "attile: key flags are [batch, keys] or [keys]");
  const Tensor<bool, 4> mask = mask_from_flags(function, flags, keep);
  if constexpr (EigenDense<X>) {
    if (X::IsVectorAtCompileTime) return Tensor<bool, 4>(mask.reshape({1, 1, 1, mask.size()}));
  }
  return Tensor<bool, 4>(mask.permute({2, 0, 1, 3}));
}

}  // namespace detail

/// True or 1 = may attend, as in PyTorch's scaled_dot_product_attention. Flags are [queries, keys], or of rank 4.
template <Array X>
Tensor<bool, 4> keep_where(const X& flags) {
  static_assert(rank_of<X> == 2 || rank_of<X> == 4, "attile::keep_where: flags are [queries, keys] or of rank 4");
  return detail::mask_from_flags("keep_where", flags, true);
}

/// True or 1 = hidden, as in nn.MultiheadAttention's attn_mask. Flags are [queries, keys], or of rank 4.
template <Array X>
Tensor<bool, 4> hide_where(const X& flags) {
  static_assert(rank_of<X> == 2 || rank_of<X> == 4, "attile::hide_where: flags are [queries, keys] or of rank 4");
  return detail::mask_from_flags("hide_where", flags, false);
}

/// From [batch, keys] flags that are true at padding: PyTorch's key_padding_mask.
template <Array X>
Tensor<bool, 4> key_padding(const X& is_padding) {
  static_assert(std::same_as<ScalarOf<X>, bool>,
                "attile::key_padding takes bool, true at padding. For a tokenizer's attention_mask, call real_keys");
  return detail::mask_from_key_flags("key_padding", is_padding, false);
}

/// From [batch, keys] flags that are 1 at real tokens: Hugging Face's attention_mask.
template <Array X>
Tensor<bool, 4> real_keys(const X& is_real) {
  return detail::mask_from_key_flags("real_keys", is_real, true);
}

/// What Options::causal does, as a [1, 1, queries, keys] tensor. Query 0 sits at `query_offset`, which by default
/// puts the last query at the last key.
inline Tensor<bool, 4> causal_mask(Index queries, Index keys, std::optional<Index> query_offset = {}) {
  const Shape<4> shape{1, 1, queries, keys};
  detail::checked_size("causal_mask", shape);
  Tensor<bool, 4> mask(shape);
  const Index offset = std::clamp(query_offset.value_or(std::max<Index>(keys - queries, 0)), -queries, keys);
  for (Index i = 0; i < queries; ++i) std::fill_n(mask.data() + i * keys, std::min(i + offset + 1, keys), true);
  return mask;
}
inline Tensor<bool, 4> causal_mask(Index tokens) { return causal_mask(tokens, tokens); }

enum class PaddingSide : std::uint8_t { right, left };

/// [batch, 1, 1, keys], true at each sequence's `lengths[s]` real keys.
inline Tensor<bool, 4> padding_mask(const std::vector<Index>& lengths, Index keys,
                                    PaddingSide side = PaddingSide::right) {
  const Shape<4> shape{std::ssize(lengths), 1, 1, keys};
  detail::checked_size("padding_mask", shape);
  Tensor<bool, 4> mask(shape);
  bool* row = mask.data();
  for (const Index length : lengths) {
    if (length < 0 || length > keys)
      detail::fail("padding_mask", {"length ", length, " is outside 0 to ", keys, " keys"});
    std::fill_n(side == PaddingSide::left ? row + (keys - length) : row, length, true);
    row += keys;
  }
  return mask;
}

}  // namespace attile
