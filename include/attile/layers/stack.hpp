// A stack of layers: an Encoder, which run causally is also a decoder-only model, or a Decoder.
#pragma once

#include "attile/layers/block.hpp"
#include "attile/layers/position_bias.hpp"
#include "attile/ops/activate.hpp"

namespace attile {

struct StackConfig {
  Index layers = 6;
  BlockConfig layer = {};
  /// A norm after the last layer. By default there is one if the layers' norms come first.
  std::optional<bool> final_norm = {};
  /// T5's bias, shared by every layer's self-attention. It looks both ways unless that is causal.
  std::optional<PositionBiasConfig> relative_bias = {};
};

class Stack : public detail::SequenceLayer<Stack> {
 public:
  static constexpr const char* name = "Stack";

  std::optional<PositionBias> relative_bias;
  std::vector<Block> layers;
  std::optional<Norm> final_norm;

  Stack() = default;
  Stack(BlockKind kind, Index width, const StackConfig& config, const Init& init) {
    detail::check_positive(name, "layers", config.layers);
    layers.reserve(static_cast<std::size_t>(config.layers));
    for (Index i = 0; i < config.layers; ++i) layers.emplace_back(kind, width, config.layer, init.part(i));
    if (config.final_norm.value_or(config.layer.norm_first)) final_norm = Norm(width, config.layer.norm, init);
    const AttentionConfig& attention = layers[0].attention.config();
    if (config.relative_bias) {
      relative_bias = PositionBias(attention.heads, !attention.causal, *config.relative_bias, init.part(config.layers));
    }
  }

  static void members(auto& self, auto&& visit) {
    visit("relative_bias", self.relative_bias);
    visit("layers", self.layers);
    visit("final_norm", self.final_norm);
  }

  Index width() const { return first().width(); }
  std::size_t depth() const { return layers.size(); }

  /// MultiHeadAttention::make_cache for each layer. A memory limit is each layer's own.
  StackCache make_cache(const CacheOptions& options = {}) const {
    StackCache cache;
    cache.layers.reserve(depth());
    for (const Block& layer : layers) cache.layers.push_back(layer.attention.make_cache(options));
    return cache;
  }

  /// Every layer's keys and values of a source, for all the steps of decoding to share.
  template <Array X>
  ATTILE_FOR_THIS_BUILD ProjectedSource<ScalarOf<X>> project_source(const X& source,
                                                                    const Threading& threading = {}) const {
    return MultiHeadAttention::project_for(
        Index(depth()), source, threading, [&](Index i) -> auto& {
          const Block& layer = i == 0 ? first() : layers.data()[i];
          if (!layer.cross_attention) detail::fail(name, {"an encoder has no source to project"});
          return *layer.cross_attention;
        });
  }

  /// forward_into with an early exit. After each layer but the last, `out` holds what the stack gives if it ends there,
  /// and it does if confidence(layers so far) reaches the threshold. Returns how many layers ran. The caches of those
  /// that did not get the keys and values of the last hidden state.
  template <Writable Out, Array X, std::invocable<Index> Confidence>
  ATTILE_FOR_THIS_BUILD Index forward_until(Out&& out, const X& x, const Confidence& confidence, double threshold,
                                            const Options& options = {}, const Context& context = {}) const {
    if (detail::is_nan(threshold)) detail::fail(name, {"threshold is NaN"});
    detail::check_apart(name, view_of(out), "source", context.source.any_view());
    Index ran = 0;
    checked(out, x, options, context, [&](const auto& to, const auto& from) {
      with_bias(to, options, context, [&](const Options& biased) {
        ran = run_layers(to, from, biased, context, [&](const auto& hidden, Index done) {
          write_result(to, hidden, options);
          return confidence(done) >= threshold;
        });
      });
    });
    return ran;
  }

  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, const detail::Tokens<T>& x, const Options& options,
                                 const Context& context) const {
    with_bias(out, options, context, [&](const Options& biased) {
      run_layers(out, x, biased, context, [](const View<T, 3>& /*hidden*/, Index /*done*/) { return false; });
    });
  }

  /// Calls step(options), with the relative bias set if there is one.
  template <class T, class Step>
  void with_bias(const View<T, 3>& out, const Options& options, const Context& context, const Step& step) const {
    relative_bias ? relative_bias->with_bias<Accumulator<T>>(out.shape(), options, context, step) : step(options);
  }

 private:
  const Block& first() const {
    if (layers.empty()) detail::fail(name, {"the stack has no layers"});
    return layers[0];
  }

  template <class T>
  ATTILE_FOR_THIS_BUILD void write_result(const View<T, 3>& out, const detail::Tokens<T>& hidden,
                                          const Options& options) const {
    if (final_norm) return final_norm->run(out, hidden, detail::threading_of(options));
    activate_into(out, hidden, Activation::none, detail::threading_of(options));
  }

  template <class T, class Exits>
  Index run_layers(const View<T, 3>& out, const detail::Tokens<T>& x, const Options& options, const Context& context,
                   const Exits& exits) const {
    const detail::Activations<T> hidden(x.shape(), width());
    for (std::size_t i = 0; i < depth();) {
      const bool writes_out = i + 1 == depth() && !final_norm;
      layers[i].run(writes_out ? out : *hidden, i == 0 ? x : detail::Tokens<T>(*hidden), options, context, i);
      ++i;
      if (i == depth() || !exits(*hidden, Index(i))) continue;
      for (std::size_t rest = i; rest < depth() && context.cache; ++rest)
        layers[rest].skip<T>(*hidden, options, context, rest);
      return Index(i);
    }
    if (final_norm) write_result(out, *hidden, options);
    return Index(depth());
  }
};

struct Encoder : Stack {
  Encoder() = default;
  explicit Encoder(Index width, const StackConfig& config = {}, const Init& init = {})
      : Stack(BlockKind::encoder, width, config, init) {}
};

struct Decoder : Stack {
  Decoder() = default;
  explicit Decoder(Index width, const StackConfig& config = {}, const Init& init = {})
      : Stack(BlockKind::decoder, width, config, init) {}
};

}  // namespace attile
