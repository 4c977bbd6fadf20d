// What a page holds: for each head its keys [page_tokens, row] and then its values, so that decoding reads long runs of
// memory.
#pragma once

#include "attile/cache/cache_options.hpp"
#include "attile/kernels/int8_rows.hpp"
#include "attile/runtime/scratch.hpp"

namespace attile::detail {

/// The keys or the values of a page.
struct PageHalf {
  Storage storage;
  Index dim;
  kernels::Int8Row int8;
  Index offset, row_bytes, head_step;

  PageHalf(const CacheOptions& options, kernels::Int8Row format, Index start)
      : storage(options.storage),
        dim(format.dim),
        int8(format),
        offset(start),
        row_bytes(storage == Storage::int8 ? format.bytes() : dim * size_in_bytes(type())),
        head_step(round_up(options.page_tokens * row_bytes, cache_line)) {}

  /// What the rows are, or for int8 what they decode to.
  ElementType type() const {
    if (storage == Storage::bfloat16) return ElementType::bfloat16;
    return storage == Storage::float16 ? ElementType::float16 : ElementType::float32;
  }
  std::byte* row(std::byte* page, Index head, Index slot) const {
    return page + offset + head * head_step + slot * row_bytes;
  }
};

struct PageLayout {
  PageHalf keys, values;
  Index bytes;

  explicit PageLayout(const CacheOptions& options)
      : keys(options, kernels::Int8Row::of_keys(options.dim), 0),
        values(options, kernels::Int8Row::of_values(options.value_dim), keys.head_step),
        bytes(options.kv_heads * (keys.head_step + values.head_step)) {
    keys.head_step = values.head_step = keys.head_step + values.head_step;
  }
};

/// The options with their defaults filled in. Throws if they make no sense.
inline CacheOptions checked(CacheOptions options) {
  constexpr Index most = Index{1} << 16;
  if (options.value_dim == 0) options.value_dim = options.dim;
  const auto within = [](const char* name, Index value, Index low, Index high) {
    if (value < low || value > high) fail("KVCache", {name, " is ", value, ", but must be from ", low, " to ", high});
  };
  const Index max_dim = options.storage == Storage::int8 ? kernels::Int8Row::max_dim : most;
  within("kv_heads", options.kv_heads, 1, most);
  within("dim", options.dim, 1, max_dim);
  within("value_dim", options.value_dim, 1, max_dim);
  within("storage", static_cast<Index>(options.storage), 0, static_cast<Index>(Storage::int8));
  within("rollback_tokens", options.rollback_tokens, 0, Window::unbounded);
  within("page_tokens", options.page_tokens, 1, most);
  within("memory_limit", options.memory_limit, 0, std::numeric_limits<Index>::max());
  return options;
}

}  // namespace attile::detail
