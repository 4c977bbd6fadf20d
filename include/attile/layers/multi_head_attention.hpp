// MultiHeadAttention: project to queries, keys and values; attend in heads; project back.
#pragma once

#include "attile/attention/attention.hpp"
#include "attile/layers/linear.hpp"
#include "attile/layers/sequence_layer.hpp"
#include "attile/positions/alibi.hpp"
#include "attile/positions/rope.hpp"
#include "attile/tensor/heads.hpp"

namespace attile {

struct AttentionConfig {
  /// 0 for one in each head_dim, or 64, of the width.
  Index heads = 0;
  /// Fewer than `heads` for grouped attention; 0 for as many.
  Index kv_heads = 0;
  /// 0 for width / heads.
  Index head_dim = 0;
  /// The width of what cross-attention reads; 0 for the layer's own.
  Index source_width = 0;
  /// Whether the query, key and value projections have one; and, by default, the output's.
  bool bias = true;
  std::optional<bool> output_bias = {};
  std::optional<double> scale = {};

  // The rest is for self-attention alone.
  bool causal = false;
  Window window = {};
  /// The layer fills in the positions and the threads.
  std::optional<RopeOptions> rope = {};
  bool alibi = false;
};

/// Self-attention; or, given Context::source, cross-attention. A call's Options are added to the layer's config, and
/// where both set a scale, a window or slopes, the call's are used.
class MultiHeadAttention : public detail::SequenceLayer<MultiHeadAttention> {
 public:
  static constexpr const char* name = "MultiHeadAttention";

  Linear query, key, value, output;

  MultiHeadAttention() = default;
  explicit MultiHeadAttention(Index width, const AttentionConfig& config = {}, const Init& init = {})
      : config_(completed(width, config)) {
    query = Linear(width, query_width(), {config.bias}, init.part(0));
    key = Linear(config_.source_width, key_width(), {config.bias}, init.part(1));
    value = Linear(config_.source_width, key_width(), {config.bias}, init.part(2));
    output = Linear(query_width(), width, {config.output_bias.value_or(config.bias)}, init.part(3));
    if (config.alibi) slopes_ = alibi_slopes(config_.heads);
  }

  static void members(auto& self, auto&& visit) {
    visit("query", self.query);
    visit("key", self.key);
    visit("value", self.value);
    visit("output", self.output);
  }

  /// With every default filled in.
  const AttentionConfig& config() const { return config_; }
  Index width() const { return query.inputs(); }
  static std::size_t depth() { return 1; }

  /// The heads and dims are the layer's. So is the window, unless one is given, if it is causal.
  KVCache make_cache(CacheOptions options = {}) const {
    options.kv_heads = config_.kv_heads;
    options.dim = options.value_dim = config_.head_dim;
    if (options.window == Window{} && config_.window.right() == 0) options.window = config_.window;
    return KVCache(options);
  }

  /// The keys and values of a source, for many calls to share.
  template <Array X>
  ATTILE_FOR_THIS_BUILD ProjectedSource<ScalarOf<X>> project_source(const X& source,
                                                                    const Threading& threading = {}) const {
    return project_for(
        1, source, threading, [&](Index /*layer*/) -> auto& { return *this; });
  }

  // The steps that larger layers are made of. `layer` says which part of the context's cache and source to use.

  /// project_source for layer_at(0) ... layer_at(layers - 1).
  template <Array X, class LayerAt>
  ATTILE_FOR_THIS_BUILD static ProjectedSource<ScalarOf<X>> project_for(Index layers, const X& source,
                                                                        const Threading& threading,
                                                                        const LayerAt& layer_at) {
    const detail::Input<X> input(source);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    detail::check_threading(name, threading);
    detail::check_width(name, "source", input.view().shape(), layer_at(0).config_.source_width);
    const auto from = input.view().template with_rank<3>();
    Tensor<ScalarOf<X>, 4> all({layers, from.shape(0), from.shape(1), 2 * layer_at(0).key_width()}, uninitialized);
    for (Index i = 0; i < layers; ++i) layer_at(i).project_keys(all[i], from, threading);
    return {std::move(all)};
  }

  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, const detail::Tokens<T>& x, const Options& options,
                                 const Context& context) const {
    if (!context.source) return run_self(out, x, {}, options, context, 0);
    if (context.cache)
      detail::fail(name, {"cross-attention takes no cache; project_source() keeps its keys and values"});
    run_cross(out, x, {}, options, context.source, 0, detail::watch_of(context));
  }

  /// out = attention over x and the cache, + residual. With an `out` of no width, it only appends to the cache.
  template <class T>
  ATTILE_FOR_THIS_BUILD void run_self(const View<T, 3>& out, const detail::Tokens<T>& x,
                                      const detail::AnyView& residual, const Options& given, const Context& context,
                                      std::size_t layer) const {
    const Threading threading = detail::threading_of(given);
    const detail::Sequences sequences(name, x.shape(0), x.shape(1), given, context, layer);
    if (context.cache && std::is_same_v<T, double>) detail::fail(name, {"a cache cannot hold double"});

    // Q, K and V lie side by side, so one pass projects all three, and one turns both Q and K.
    const Index heads = config_.heads, turned = heads + config_.kv_heads, all = turned + config_.kv_heads;
    const detail::Activations<T> projected(x.shape(), all * config_.head_dim);
    const std::array three{query.projection(name, x.shape(2), query_width()),
                           key.projection(name, x.shape(2), key_width()),
                           value.projection(name, x.shape(2), key_width())};
    detail::project<Accumulator<T>>({three}, *projected, x, {}, threading);
    const View<T, 4> qkv = split_heads(*projected, all);
    if (config_.rope) turn(qkv.slice(1, 0, turned), sequences, threading);
    const View<const T, 4> q = qkv.slice(1, 0, heads), k = qkv.slice(1, heads, turned), v = qkv.slice(1, turned, all);

    if (context.cache) {
      const detail::Spare<AppendOptions> how;
      how->lengths = sequences.lengths();
      how->packed = given.packed;
      how->threads = given.threads;
      how->executor = given.executor;
      context.cache.append(layer, context.sequences, k, v, *how);
    }
    if (out.shape(2) == 0) return;
    const detail::Spare<Options> options;
    combine(*options, given, true);
    options->query_lengths = sequences.lengths();
    if (!context.cache) options->key_lengths = sequences.lengths();
    const detail::Activations<T> attended(x.shape(), query_width());
    if (context.cache) {
      context.cache.attend(split_heads(*attended, heads), q, layer, context.sequences, *options);
    } else {
      attention_into(split_heads(*attended, heads), q, k, v, *options);
    }
    detail::watch_of(context, {}, layer)
        .show(this, true, q, context.cache ? detail::AnyView() : k, split_heads(*attended, heads), *options);
    output.run(out, *attended, threading, residual);
  }

  /// out = attention over the source, + residual.
  template <class T>
  ATTILE_FOR_THIS_BUILD void run_cross(const View<T, 3>& out, const detail::Tokens<T>& x,
                                       const detail::AnyView& residual, const Options& given, const Source& source,
                                       std::size_t layer, const detail::Watch& watch = {}) const {
    const Threading threading = detail::threading_of(given);
    const detail::AnyView& from = source.any_view();
    const Shape<3> shape{from.shape[1], from.shape[2], from.shape[3]};
    if (from.type != element_type_of<T>) detail::fail(name, {"source and x must have the same element type"});
    if (shape[0] != x.shape(0))
      detail::fail(name, {"source is ", shape, " and x is ", x.shape(), ", but their batches must be equal"});
    if (!source.is_projected()) {
      detail::check_width(name, "source", shape, config_.source_width);
    } else if (Index(layer) >= from.shape[0] || shape[2] != 2 * key_width()) {
      detail::fail(name, {"the projected source ", from.shape, " was made by another layer"});
    }
    const detail::Activations<T> fresh(shape, source.is_projected() ? 0 : 2 * key_width());
    if (!source.is_projected()) project_keys(*fresh, from, threading);
    const detail::Tokens<T> both =
        source.is_projected() ? detail::Tokens<T>(reinterpret_cast<const T*>(from.row(Index(layer), 0, 0)), shape)
                              : detail::Tokens<T>(*fresh);
    const Index heads = config_.heads, kv_heads = config_.kv_heads;
    const View<const T, 4> kv = split_heads(both, 2 * kv_heads);

    const detail::Activations<T> q(x.shape(), query_width()), attended(x.shape(), query_width());
    query.run(*q, x, threading);
    const detail::Spare<Options> options;
    combine(*options, given, false);
    attention_into(split_heads(*attended, heads), split_heads(detail::Tokens<T>(*q), heads), kv.slice(1, 0, kv_heads),
                   kv.slice(1, kv_heads, 2 * kv_heads), *options);
    watch.show(this, false, split_heads(*q, heads), kv.slice(1, 0, kv_heads), split_heads(*attended, heads), *options);
    output.run(out, *attended, threading, residual);
  }

  Index query_width() const { return config_.heads * config_.head_dim; }
  Index key_width() const { return config_.kv_heads * config_.head_dim; }

  /// A call's options with the config's added.
  void combine(Options& options, const Options& given, bool is_self) const {
    options = given;
    if (!options.scale) options.scale = config_.scale;
    if (!is_self) return;
    options.causal = options.causal || config_.causal;
    if (options.window == Window{}) options.window = config_.window;
    if (options.alibi_slopes.empty()) options.alibi_slopes = slopes_;
  }

  /// RoPE, in place; or `back`, its transpose.
  template <class T>
  ATTILE_FOR_THIS_BUILD void turn(const View<T, 4>& heads, const detail::Sequences& sequences,
                                  const Threading& threading, bool back = false) const {
    const detail::Activations<Index> positions({1, heads.shape(0), 0}, heads.shape(2));
    sequences.write_positions((*positions).data());
    const detail::Spare<RopeOptions> options;
    *options = *config_.rope;
    options->positions = (*positions)[0];
    options->inverse = options->inverse != back;
    options->threads = threading.threads;
    options->executor = threading.executor;
    rope_in_place(heads, *options);
  }

 private:
  static AttentionConfig completed(Index width, AttentionConfig config) {
    detail::check_positive(name, "width", width);
    if (config.heads == 0) config.heads = std::max<Index>(width / (config.head_dim > 0 ? config.head_dim : 64), 1);
    detail::check_positive(name, "heads", config.heads);
    if (config.head_dim == 0 && width % config.heads != 0) {
      detail::fail(name, {"width ", width, " does not split into ", config.heads, " heads; give heads or head_dim"});
    }
    if (config.head_dim == 0) config.head_dim = width / config.heads;
    if (config.kv_heads == 0) config.kv_heads = config.heads;
    if (config.source_width == 0) config.source_width = width;
    detail::check_positive(name, "head_dim", config.head_dim);
    detail::check_positive(name, "kv_heads", config.kv_heads);
    detail::check_positive(name, "source_width", config.source_width);
    detail::checked_size(name, Shape<2>{config.heads, config.head_dim});
    if (config.heads % config.kv_heads != 0) {
      detail::fail(name, {config.heads, " heads are not a multiple of ", config.kv_heads, " kv_heads"});
    }
    if (config.rope && (config.rope->positions || !config.rope->offsets.empty())) {
      detail::fail(name, {"rope takes no positions or offsets here: they follow from each call"});
    }
    return config;
  }

  template <class T>
  ATTILE_FOR_THIS_BUILD void project_keys(const View<T, 3>& out, const detail::AnyView& source,
                                          const Threading& threading) const {
    const Index each = out.shape(2) / 2;
    const std::array both{key.projection(name, source.shape[3], each), value.projection(name, source.shape[3], each)};
    detail::project<Accumulator<T>>({both}, out, source, {}, threading);
  }

  AttentionConfig config_;
  std::vector<float> slopes_;
};

}  // namespace attile
