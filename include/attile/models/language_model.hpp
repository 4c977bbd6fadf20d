// LanguageModel: the parts that GPT-2, the Llama family and T5 are made of.
#pragma once

#include "attile/models/folder.hpp"

namespace attile::inline ATTILE_BUILD {

/// A value type. Its const calls are safe from many threads at once.
struct LanguageModel {
  Embedding words;
  std::optional<Embedding> positions;  ///< learned ones, as in GPT-2
  std::optional<Encoder> encoder;      ///< T5's, whose output the decoder attends to
  Stack decoder;
  std::optional<Embedding> head;  ///< absent if it is tied to `words`
  float logit_scale = 1;

  /// The most tokens in one sequence of the decoder.
  Index context_length = detail::Config::max_size;
  Index start_id = 0;  ///< with an encoder, the decoder's first token
  std::vector<Index> end_ids;

  static void members(auto& self, auto&& visit) {
    visit("words", self.words);
    visit("positions", self.positions);
    visit("encoder", self.encoder);
    visit("decoder", self.decoder);
    visit("head", self.head);
  }

  /// The encoder's output, [tokens, width], to be the decoder's Context::source.
  Tensor<float, 2> encode(List<Index> ids, const Options& options = {}, Observer* observer = nullptr) const {
    if (!encoder) detail::fail("LanguageModel::encode", {"this model has no encoder"});
    Tensor<float, 2> x = words(detail::view_of_ids(ids), detail::threading_of(options));
    encoder->forward_into(x, x, options, {.observer = observer});
    return x;
  }

  /// What the decoder's first layer reads, [tokens, width].
  Tensor<float, 2> inputs(List<Index> ids, const Options& options = {}, const Context& context = {}) const {
    const detail::Sequences sequences("LanguageModel", 1, std::ssize(ids), options, context);
    for (Index i = 0; i < sequences.count(); ++i) check_length(sequences.past(i) + sequences.length(i));
    Tensor<float, 2> x = words(detail::view_of_ids(ids), detail::threading_of(options));
    if (positions) positions->add_positions_into(x, options, context);
    return x;
  }

  /// The decoder's output, [tokens, width]. The ids are one sequence, or with Options::packed, several.
  Tensor<float, 2> hidden(List<Index> ids, const Options& options = {}, const Context& context = {}) const {
    Tensor<float, 2> x = inputs(ids, options, context);
    decoder.forward_into(x, x, options, context);
    return x;
  }

  /// From rows of hidden() to [rows, vocabulary].
  template <Array X>
  Tensor<float, 2> logits(const X& states, const Threading& threading = {}) const {
    const detail::Input<X> input(states);
    Tensor<float, 2> out = (head ? *head : words).logits(input.view(), threading);
    if (logit_scale != 1) out.array() *= logit_scale;
    return out;
  }

  void check_length(Index tokens) const {
    if (tokens <= context_length) return;
    detail::fail("LanguageModel", {"a sequence of ", tokens, " tokens passes the model's limit of ", context_length});
  }
};

}  // namespace attile::inline ATTILE_BUILD
