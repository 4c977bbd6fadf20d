// Transformer-XL (Dai et al., 2019): a long sequence goes through in segments, and each layer also attends to its
// own inputs of the last few.
#pragma once

#include "attile/layers/feed_forward.hpp"
#include "attile/layers/norm.hpp"
#include "attile/variants/memory/relative_attention.hpp"

namespace attile {

/// What one segment leaves for the next. A new one is empty, and a copy forks the sequences.
template <Element T>
struct SegmentMemory {
  std::vector<Tensor<T, 3>> layers = {};  ///< each layer's inputs: [batch, slots, width], oldest first
  Index compressed = 0;                   ///< how many of the first slots are compressed
};

struct TransformerXLConfig {
  Index layers = 6;
  /// How many earlier tokens each layer keeps.
  Index memory = 512;
  /// These two default as in AttentionConfig.
  Index heads = 0;
  Index head_dim = 0;
  FeedForwardConfig feed_forward = {};
  NormConfig norm = {};
};

namespace detail {

template <class T>
Tensor<T, 3> join_tokens(const View<const T, 3>& first, const View<const T, 3>& second) {
  const Index tokens = first.shape(1) + second.shape(1);
  Tensor<T, 3> both({second.shape(0), tokens, second.shape(2)}, uninitialized);
  if (!first.empty()) copy(both.slice(1, 0, first.shape(1)), first);
  copy(both.slice(1, first.shape(1), tokens), second);
  return both;
}

/// At most `count`.
template <class T>
View<const T, 3> last_tokens(const Tensor<T, 3>& x, Index count) {
  return x.slice(1, x.shape(1) - std::min(count, x.shape(1)), x.shape(1));
}

}  // namespace detail

/// norm(x + attention), then norm(x + feed_forward).
struct RelativeBlock {
  RelativeAttention attention;
  Norm attention_norm;
  FeedForward feed_forward;
  Norm feed_forward_norm;

  static void members(auto& self, auto&& visit) {
    visit("attention", self.attention);
    visit("attention_norm", self.attention_norm);
    visit("feed_forward", self.feed_forward);
    visit("feed_forward_norm", self.feed_forward_norm);
  }

  /// `all` is the memory and then x, which is replaced.
  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& x, const detail::Tokens<T>& all, const Threading& threading,
                                 Observer* observer = nullptr) const {
    attention.run(x, all, threading, x, observer);
    attention_norm.run(x, x, threading);
    feed_forward.run(x, x, threading, x);
    feed_forward_norm.run(x, x, threading);
  }
};

class TransformerXL {
 public:
  static constexpr const char* name = "TransformerXL";

  std::vector<RelativeBlock> layers;
  /// How many earlier tokens each layer keeps. It may change between segments: the weights do not depend on it.
  Index memory_tokens = 0;

  TransformerXL() = default;
  explicit TransformerXL(Index width, const TransformerXLConfig& config = {}, const Init& init = {})
      : memory_tokens(config.memory) {
    detail::check_positive(name, "layers", config.layers);
    const Norm norm(width, config.norm, init);
    for (Index i = 0; i < config.layers; ++i) {
      layers.push_back({RelativeAttention(width, config.heads, config.head_dim, init.part(2 * i)), norm,
                        FeedForward(width, config.feed_forward, init.part(2 * i + 1)), norm});
    }
    check(name);
  }

  static void members(auto& self, auto&& visit) { visit("layers", self.layers); }

  Index width() const { return layers.empty() ? 0 : layers[0].attention.width(); }

  /// The next segment, [(batch,) tokens, width], of any length. If it throws, `memory` is as it was.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, SegmentMemory<ScalarOf<X>>& memory, const Threading& threading = {},
                                        Observer* observer = nullptr) const {
    using T = ScalarOf<X>;
    if (memory.compressed != 0) detail::fail(name, {"memory has compressed slots: it is a CompressiveTransformer's"});
    return run_segment(name, x, memory, threading, observer, [&](std::size_t /*layer*/, const Tensor<T, 3>& all) {
      return Tensor<T, 3>(detail::last_tokens(all, memory_tokens));
    });
  }

  /// The same, where keep(layer, its memory and then its input) gives that layer's next memory.
  template <Array X, class Keep>
  ATTILE_FOR_THIS_BUILD auto run_segment(const char* function, const X& x, SegmentMemory<ScalarOf<X>>& memory,
                                         const Threading& threading, Observer* observer, const Keep& keep) const {
    using T = ScalarOf<X>;
    const detail::Input<X> input(x);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    check(function);
    detail::check_threading(function, threading);
    detail::check_width(function, "x", input.view().shape(), width());
    check_memory(function, memory, input.view().template with_rank<3>().shape());

    auto out = detail::make_like<X>(input.view().shape());
    copy(out, input.view());
    const View<T, 3> hidden = view_of(out).template with_rank<3>();
    std::vector<Tensor<T, 3>> next;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const auto past = memory.layers.empty() ? View<T, 3>() : memory.layers[i].view();
      const Tensor<T, 3> all = detail::join_tokens<T>(past, hidden);
      next.push_back(keep(i, all));
      layers[i].run(hidden, all.view(), threading, observer);
    }
    memory.layers = std::move(next);
    return out;
  }

 private:
  void check(const char* function) const {
    if (layers.empty()) detail::fail(function, {"the model has no layers"});
    if (memory_tokens < 0) detail::fail(function, {"memory is ", memory_tokens, " tokens, but must not be negative"});
  }

  template <class T>
  void check_memory(const char* function, const SegmentMemory<T>& memory, const Shape<3>& x) const {
    if (!memory.layers.empty() && memory.layers.size() != layers.size()) {
      detail::fail(function, {"memory has ", memory.layers.size(), " layers, but the model has ", layers.size()});
    }
    const Index slots = memory.layers.empty() ? 0 : memory.layers[0].shape(1);
    const Shape<3> needed{x[0], slots, x[2]};
    for (const Tensor<T, 3>& layer : memory.layers) {
      if (layer.shape() != needed)
        detail::fail(function, {"memory is ", layer.shape(), ", but x ", x, " needs ", needed});
    }
    if (memory.compressed < 0 || memory.compressed > slots) {
      detail::fail(function, {"memory has ", slots, " slots, but says that ", memory.compressed, " are compressed"});
    }
  }
};

}  // namespace attile
