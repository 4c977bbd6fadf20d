// BERT: learned positions and token types, then layers with LayerNorm after.
#pragma once

#include "attile/models/pooling.hpp"

namespace attile::inline ATTILE_BUILD {

/// A value type. Its const calls are safe from many threads at once.
struct Bert {
  struct MaskedWordHead {
    Linear transform;
    Norm norm;
    std::optional<Embedding> words;  ///< absent if tied to the model's
    Parameter bias;

    static void members(auto& self, auto&& visit) {
      visit("transform", self.transform);
      visit("norm", self.norm);
      visit("words", self.words);
      visit("bias", self.bias);
    }
  };

  Embedding words, positions, token_types;
  Norm input_norm;
  Encoder encoder;
  std::optional<MaskedWordHead> head;
  Pooling pooling;

  static void members(auto& self, auto&& visit) {
    visit("words", self.words);
    visit("positions", self.positions);
    visit("token_types", self.token_types);
    visit("input_norm", self.input_norm);
    visit("encoder", self.encoder);
    visit("head", self.head);
  }

  /// What the encoder's first layer reads, [tokens, width]. With no `types`, every token is of type 0.
  Tensor<float, 2> inputs(List<Index> ids, List<Index> types = {}, const Options& options = {}) const {
    if (!types.empty() && types.size() != ids.size()) {
      detail::fail("Bert", {"types has ", types.size(), " entries for ", ids.size(), " ids"});
    }
    const Threading threading = detail::threading_of(options);
    const Index zero = 0;
    const View<const Index, 1> zeros(&zero, {std::ssize(ids)}, {0});
    Tensor<float, 2> x = words(detail::view_of_ids(ids), threading);
    token_types.add_into(x, types.empty() ? zeros : detail::view_of_ids(types), threading);
    positions.add_positions_into(x, options);
    input_norm.forward_into(x, x, threading);
    return x;
  }

  /// The last layer's output, [tokens, width]. The ids are one sequence, or with Options::packed, several.
  Tensor<float, 2> hidden(List<Index> ids, List<Index> types = {}, const Options& options = {},
                          Observer* observer = nullptr) const {
    Tensor<float, 2> x = inputs(ids, types, options);
    encoder.forward_into(x, x, options, {.observer = observer});
    return x;
  }

  /// The masked-word head: from rows of hidden() to [rows, vocabulary].
  template <Array X>
  Tensor<float, 2> logits(const X& states, const Threading& threading = {}) const {
    if (!head) detail::fail("Bert::logits", {"this checkpoint has no masked-word head"});
    const detail::Input<X> input(states);
    const Tensor<float, 2> x = head->norm(head->transform(input.view(), threading), threading);
    Tensor<float, 2> out({x.shape(0), words.rows()}, uninitialized);
    (head->words ? *head->words : words).logits_into(out, x, threading, head->bias);
    return out;
  }

  /// One pooled vector for each sentence: [sentences, width]. They run end to end, with no padding.
  Tensor<float, 2> embed(List<std::vector<Index>> sentences, const Threading& threading = {}) const {
    detail::check_threading("Bert::embed", threading);
    const std::vector<std::vector<Index>> plan = plan_batches(sentences);
    const Index batches = std::ssize(plan);
    Tensor<float, 2> out({std::ssize(sentences), words.width()}, uninitialized);
    const auto run = [&](Index batch, const Threading& inner) {
      embed_batch(out, sentences, plan.data()[batch], inner);
    };

    // With enough batches, each thread takes whole ones: none waits for another, and activations stay in its cache.
    detail::Team team(threading, 0);
    const double work = static_cast<double>(batches * batch_tokens) * std::pow(static_cast<double>(words.width()), 2);
    if (batches >= 4 * Index{team.size()}) {
      team.run(batches, work, [&](Index batch, std::byte* /*scratch*/) { run(batch, {.threads = 1}); });
    } else {
      for (Index batch = 0; batch < batches; ++batch) run(batch, threading);
    }
    return out;
  }

 private:
  /// A whole number of the kernels' panels on every instruction set.
  static constexpr Index batch_tokens = 384;

  /// Checks the sentences, and deals out their indices. Each batch takes the longest that still fits, until none does.
  std::vector<std::vector<Index>> plan_batches(std::span<const std::vector<Index>> sentences) const {
    std::multimap<Index, Index, std::greater<>> waiting;  // length, index
    for (const std::vector<Index>& ids : sentences) {
      if (ids.empty() || std::ssize(ids) > positions.rows()) {
        detail::fail("Bert::embed", {"sentence ", waiting.size(), " has ", ids.size(), " tokens, but must have 1 to ",
                                     positions.rows()});
      }
      detail::check_ids("Bert::embed", ids, words.rows());
      waiting.emplace(std::ssize(ids), std::ssize(waiting));
    }
    std::vector<std::vector<Index>> batches;
    while (!waiting.empty()) {
      std::vector<Index>& batch = batches.emplace_back();
      Index room = detail::round_up(waiting.begin()->first, batch_tokens);
      for (auto next = waiting.begin(); next != waiting.end(); next = waiting.lower_bound(room)) {
        room -= next->first;
        batch.push_back(next->second);
        waiting.erase(next);
      }
    }
    return batches;
  }

  void embed_batch(const View<float, 2>& out, std::span<const std::vector<Index>> sentences,
                   const std::vector<Index>& batch, const Threading& threading) const {
    Options options{.packed = true, .threads = threading.threads, .executor = threading.executor};
    std::vector<Index> ids;
    for (const Index index : batch) {
      const std::vector<Index>& sentence = sentences.data()[index];
      ids.insert(ids.end(), sentence.begin(), sentence.end());
      options.key_lengths.push_back(std::ssize(sentence));
    }
    const Tensor<float, 2> states = hidden(ids, {}, options);
    Index first = 0;
    for (const Index index : batch) {
      const Index length = std::ssize(sentences.data()[index]);
      pooling(out[index], states.slice(0, first, first + length));
      first += length;
    }
  }
};

}  // namespace attile::inline ATTILE_BUILD
