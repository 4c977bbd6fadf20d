// How a layer shows its attention to an onlooker, such as inspect/'s Capture and Diagnostics.
#pragma once

#include "attile/cache/kv_cache.hpp"
#include "attile/pattern/options.hpp"

namespace attile {

enum class AttentionKind : std::uint8_t {
  self,     ///< of an encoder, or of a decoder-only model
  decoder,  ///< the self-attention of a layer that also attends to a source
  cross,    ///< from that layer's tokens to the source
};

/// One attention that has just run. Everything in it is borrowed, and lasts until observe() returns.
struct AttentionCall {
  /// Any address that tells this layer from the others.
  const void* layer = nullptr;
  /// [batch, heads, tokens, dim], after RoPE. There is no k if the keys are in the cache; `out` is optional.
  detail::AnyView q = {}, k = {}, out = {};
  const Options* options = nullptr;
  AttentionKind kind = AttentionKind::self;

  /// The cache of the layer's self-attention, with this call's tokens in it, and each sequence's id there.
  const KVCache* cache = nullptr;
  std::span<const SequenceId> sequences = {};
  /// For cross-attention, each sequence's left padding among the queries.
  std::span<const Index> query_starts = {};

  /// For a layer that is applied again and again in one call. Each step counts as a layer of its own.
  Index step = 0;
  /// Whether the keys may have moved since the last call, as in a sliding memory. That call's rows then do not carry
  /// on.
  bool keys_have_moved = false;
};

/// It is called on the thread that called the layer, and only reads, so the layer's results keep their bits.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void observe(const AttentionCall& call) = 0;
};

namespace detail {

/// An observer, if there is one, with what a layer's surroundings add to its calls.
struct Watch {
  Observer* observer = nullptr;
  AttentionCall surroundings = {};

  void show(const void* layer, bool is_self, const AnyView& q, const AnyView& k, const AnyView& out,
            const Options& options) const {
    if (!observer) return;
    const AttentionCall& around = surroundings;
    observer->observe({layer, q, k, out, &options, is_self ? around.kind : AttentionKind::cross, around.cache,
                       around.sequences, around.query_starts});
  }
};

}  // namespace detail
}  // namespace attile
