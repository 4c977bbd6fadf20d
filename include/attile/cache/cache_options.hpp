// What a KVCache holds, and how.
#pragma once

#include "attile/pattern/window.hpp"

namespace attile {

enum class Storage : std::uint8_t { float32, bfloat16, float16, int8 };

struct CacheOptions {
  Index kv_heads = 0;
  Index dim = 0;
  Index value_dim = 0;  ///< 0 for dim
  Storage storage = Storage::float32;
  /// With Window::last(n), and optionally keeping_first(m), older tokens are dropped and memory is bounded.
  /// Attention over the cache uses this window unless its Options give one.
  Window window = {};
  /// With a window: how far truncate can always go back, beyond the start of the last append.
  Index rollback_tokens = 0;
  Index page_tokens = 64;
  /// The most bytes of pages; 0 for no limit.
  Index memory_limit = 0;

  bool operator==(const CacheOptions&) const = default;
};

/// Names a sequence in one cache. Ids count up from 0 and are never reused, so caches that are given the same calls,
/// such as those of a model's layers, give the same ids.
enum class SequenceId : std::int64_t {};

/// Thrown by an append that would pass the memory limit. The cache is as it was.
class CacheFull : public std::length_error {
 public:
  using std::length_error::length_error;
};

}  // namespace attile
