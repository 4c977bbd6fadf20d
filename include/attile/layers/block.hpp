// One layer of a Transformer: self-attention, perhaps cross-attention, then feed-forward, each with a norm and a
// residual connection.
#pragma once

#include "attile/layers/feed_forward.hpp"
#include "attile/layers/multi_head_attention.hpp"
#include "attile/layers/norm.hpp"

namespace attile {

struct BlockConfig {
  /// For both attentions, but that source_width is for cross-attention alone.
  AttentionConfig attention = {};
  FeedForwardConfig feed_forward = {};
  NormConfig norm = {};
  /// x + f(norm(x)), as in GPT-2, T5 and Llama; otherwise norm(x + f(x)), as in 2017 and BERT.
  bool norm_first = false;
};

enum class BlockKind : std::uint8_t {
  encoder,  ///< with AttentionConfig::causal, this is the block of a decoder-only model
  decoder,  ///< always causal, and with cross-attention to Context::source
};

class Block : public detail::SequenceLayer<Block> {
 public:
  static constexpr const char* name = "Block";

  MultiHeadAttention attention;
  Norm attention_norm;
  std::optional<MultiHeadAttention> cross_attention;
  Norm cross_attention_norm;
  FeedForward feed_forward;
  Norm feed_forward_norm;
  bool norm_first = false;

  Block() = default;
  Block(BlockKind kind, Index width, const BlockConfig& config, const Init& init) : norm_first(config.norm_first) {
    AttentionConfig own = config.attention;
    own.source_width = 0;
    own.causal = own.causal || kind == BlockKind::decoder;
    attention = MultiHeadAttention(width, own, init.part(0));
    feed_forward = FeedForward(width, config.feed_forward, init.part(1));
    attention_norm = feed_forward_norm = Norm(width, config.norm, init);
    if (kind == BlockKind::decoder) {
      cross_attention = MultiHeadAttention(width, config.attention, init.part(2));
      cross_attention_norm = attention_norm;
    }
  }

  static void members(auto& self, auto&& visit) {
    visit("attention", self.attention);
    visit("attention_norm", self.attention_norm);
    visit("cross_attention", self.cross_attention);
    visit("cross_attention_norm", self.cross_attention_norm);
    visit("feed_forward", self.feed_forward);
    visit("feed_forward_norm", self.feed_forward_norm);
  }

  Index width() const { return attention.width(); }
  static std::size_t depth() { return 1; }

  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, detail::Tokens<T> x, const Options& options,
                                 const Context& context, std::size_t layer = 0) const {
    check_source(context);
    const Threading threading = detail::threading_of(options);
    const detail::Activations<T> hidden(x.shape(), width()), spare(x.shape(), width());
    // add(to, input) writes x + f(input).
    const auto step = [&](const View<T, 3>& to, const Norm& norm, const auto& add) {
      if (norm_first) {
        norm.run(*spare, x, threading);
        add(to, *spare);
      } else {
        add(*spare, x);
        norm.run(to, *spare, threading);
      }
      x = to;
    };
    step(*hidden, attention_norm, [&](const View<T, 3>& to, const detail::Tokens<T>& input) {
      attention.run_self(to, input, x, options, context, layer);
    });
    if (cross_attention) {
      const detail::Spare<Options> cross;
      complete_cross(*cross, options, context);
      step(*hidden, cross_attention_norm, [&](const View<T, 3>& to, const detail::Tokens<T>& input) {
        cross_attention->run_cross(to, input, x, *cross, context.source, layer,
                                   detail::watch_of(context, options.key_starts, layer));
      });
    }
    step(out, feed_forward_norm,
         [&](const View<T, 3>& to, const detail::Tokens<T>& input) { feed_forward.run(to, input, threading, x); });
  }

  /// For a layer that an early exit skips: appends x's keys and values, so that later tokens have some to see.
  template <class T>
  ATTILE_FOR_THIS_BUILD void skip(const View<const T, 3>& x, const Options& options, const Context& context,
                                  std::size_t layer) const {
    const detail::Activations<T> normed(x.shape(), width());
    if (norm_first) attention_norm.run(*normed, x, detail::threading_of(options));
    attention.run_self(View<T, 3>(), norm_first ? detail::Tokens<T>(*normed) : x, {}, options, context, layer);
  }

  void check_source(const Context& context) const {
    if (cross_attention.has_value() != static_cast<bool>(context.source)) {
      detail::fail(name, {cross_attention ? "a decoder needs Context::source" : "an encoder takes no Context::source"});
    }
  }

  /// The options of cross-attention, given those of self-attention.
  static void complete_cross(Options& cross, const Options& own, const Context& context) {
    cross = context.cross;
    cross.packed = cross.packed || own.packed;
    if (cross.query_lengths.empty()) cross.query_lengths = detail::lengths_of(own);
    if (cross.packed && cross.query_lengths.empty()) {
      detail::fail(name, {"the source is packed, so x must be packed too, with its lengths"});
    }
    if (cross.packed && cross.key_lengths.empty()) {
      detail::fail(name, {"packed sequences need the source's lengths in Context::cross.key_lengths"});
    }
    if (cross.threads == 0) cross.threads = own.threads;
    if (!cross.executor) cross.executor = own.executor;
  }
};

struct EncoderLayer : Block {
  EncoderLayer() = default;
  explicit EncoderLayer(Index width, const BlockConfig& config = {}, const Init& init = {})
      : Block(BlockKind::encoder, width, config, init) {}
};

struct DecoderLayer : Block {
  DecoderLayer() = default;
  explicit DecoderLayer(Index width, const BlockConfig& config = {}, const Init& init = {})
      : Block(BlockKind::decoder, width, config, init) {}
};

}  // namespace attile
