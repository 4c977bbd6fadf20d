// Keys and values that lie in pages, as a serving engine keeps them.
#pragma once

#include <span>

#include "attile/tensor/view.hpp"

namespace attile {

/// Token t of sequence s is slot t % page_tokens of page block_table(s, t / page_tokens). It owns nothing.
/// Entries for pages that no query can see, past a length or before a window, are never read and may hold anything.
template <Element T>
struct PagedView {
  View<const T, 4> keys;                    ///< [pages, kv_heads, page_tokens, dim], with any strides
  View<const T, 4> values;                  ///< [pages, kv_heads, page_tokens, value_dim]
  View<const std::int32_t, 2> block_table;  ///< [sequences, slots]
  std::span<const Index> lengths;           ///< the tokens of each sequence
};

}  // namespace attile
