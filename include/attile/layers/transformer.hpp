// The encoder-decoder of "Attention Is All You Need".
#pragma once

#include "attile/layers/embedding.hpp"
#include "attile/layers/stack.hpp"
#include "attile/positions/absolute.hpp"

namespace attile {

/// The defaults are the paper's base model.
struct TransformerConfig {
  Index width = 512;
  Index encoder_layers = 6;
  Index decoder_layers = 6;
  BlockConfig layer = {};
  /// As in StackConfig. torch.nn.Transformer always has them.
  std::optional<bool> final_norms = {};
  /// The rows of the embedding that source, target and output share. With 0 there is none, as in torch.nn.Transformer.
  Index vocabulary = 0;
};

class Transformer {
 public:
  static constexpr const char* name = "Transformer";

  std::optional<Embedding> embedding;
  Encoder encoder;
  Decoder decoder;

  explicit Transformer(const TransformerConfig& config = {}, const Init& init = {})
      : encoder(config.width, {config.encoder_layers, config.layer, config.final_norms}, init.part(0)),
        decoder(config.width, {config.decoder_layers, config.layer, config.final_norms}, init.part(1)) {
    if (config.vocabulary == 0) return;
    embedding = Embedding(config.vocabulary, config.width, init.part(2));
    embedding->scale = std::sqrt(double(config.width));
  }

  static void members(auto& self, auto&& visit) {
    visit("embedding", self.embedding);
    visit("encoder", self.encoder);
    visit("decoder", self.decoder);
  }

  /// The decoder's output for embedded [(batch,) tokens, width]. Cross-attention sees the source's real tokens, by
  /// the lengths, starts and any mask over keys alone in `source_options`.
  template <Array S, Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const S& source, const X& target, const Options& source_options = {},
                                        const Options& target_options = {}, Observer* observer = nullptr) const {
    const detail::Input<X> input(target);
    auto out = detail::make_like<X>(input.view().shape());
    forward_into(out, source, input.view(), source_options, target_options, observer);
    return out;
  }

  template <Writable Out, Array S, Array X>
  ATTILE_FOR_THIS_BUILD void forward_into(Out&& out, const S& source, const X& target,
                                          const Options& source_options = {}, const Options& target_options = {},
                                          Observer* observer = nullptr) const {
    const detail::Input<S> input(source);
    detail::check_width(name, "source", input.view().shape(), encoder.width());
    const auto from = input.view().template with_rank<3>();
    const detail::Activations<ScalarOf<S>> memory(from.shape(), encoder.width());
    encoder.forward_into(*memory, from, source_options, {.observer = observer});

    const detail::Spare<Context> context;
    context->source = *memory;
    context->observer = observer;
    see_source(context->cross, source_options);
    decoder.forward_into(out, target, target_options, *context);
  }

  /// Scaled embeddings plus sinusoidal positions, which are counted as in Embedding::add_positions_into.
  template <Element T = float, TokenIds Ids>
  ATTILE_FOR_THIS_BUILD auto embed(const Ids& ids, const Options& options = {}, const Context& context = {}) const {
    auto x = words().template operator()<T>(ids, detail::threading_of(options));
    const View<T, 3> all = x.template with_rank<3>();
    Tensor<Index, 2> positions({all.shape(0), all.shape(1)});
    detail::Sequences(name, all.shape(0), all.shape(1), options, context).write_positions(positions.data());
    if (positions.empty()) return x;
    const auto [lowest, highest] = std::minmax_element(positions.begin(), positions.end());
    const Index first = *lowest;
    const Tensor<T, 2> table = sinusoidal_encoding<T>(*highest - first + 1, encoder.width(), {.offset = first});
    for (Index& position : positions) position -= first;
    add_positions_into(all, all, table,
                       {.positions = positions, .threads = options.threads, .executor = options.executor});
    return x;
  }

  /// From ids to [(batch,) target tokens, vocabulary].
  template <Element T = float, TokenIds Ids>
  ATTILE_FOR_THIS_BUILD auto logits(const Ids& source, const Ids& target, const Options& source_options = {},
                                    const Options& target_options = {}, Observer* observer = nullptr) const {
    return words().logits((*this)(embed<T>(source, source_options), embed<T>(target, target_options), source_options,
                                  target_options, observer),
                          detail::threading_of(target_options));
  }

  /// Sets what cross-attention must know of the source.
  static void see_source(Options& cross, const Options& source_options) {
    cross.key_lengths = detail::lengths_of(source_options);
    cross.key_starts = source_options.key_starts;
    cross.packed = source_options.packed;
    const bool masks_keys = source_options.mask && source_options.mask.shape()[2] == 1;
    cross.mask = masks_keys ? source_options.mask : Mask();
  }

  const Embedding& words() const {
    if (!embedding) detail::fail(name, {"token ids need a vocabulary in the config"});
    return *embedding;
  }
};

}  // namespace attile
