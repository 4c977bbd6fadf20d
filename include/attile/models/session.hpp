// Session: one sequence that a LanguageModel reads piece by piece, with its cache.
#pragma once

#include "attile/models/language_model.hpp"
#include "attile/ops/softmax.hpp"

namespace attile {

/// A token leaves the decoder at the first layer where the head gives its likeliest successor this probability.
struct EarlyExit {
  double threshold = 0.9;
  /// Each look costs a pass through the head: look after this many layers, and then after every `stride` more.
  Index first_layer = 1, stride = 1;
};

struct SessionOptions {
  Storage cache = Storage::float32;
  /// A long input is read this many tokens at a time, which bounds the memory beside the cache.
  Index chunk_tokens = 512;
  /// A decoder-only model reads all but the last token of an input with bf16 activations, as a model that runs wholly
  /// in bf16 does. With bf16 weights and cache, a CPU with AVX-512 BF16 then multiplies twice as fast.
  bool bfloat16_prefill = false;
  /// For tokens that are fed one at a time.
  std::optional<EarlyExit> early_exit = {};
  Threading threading = {};
  /// Is shown the attention of the encoder and of every token that is fed.
  Observer* observer = nullptr;
};

inline namespace ATTILE_BUILD {

/// It borrows the model, which many sessions may share.
class Session {
 public:
  /// `source` is what the model's encoder reads, if it has one.
  explicit Session(const LanguageModel& model, const SessionOptions& options = {}, List<Index> source = {})
      : model_(&model), options_(options), cache_(model.decoder.make_cache({.storage = options.cache})) {
    detail::check_positive("Session", "chunk_tokens", options.chunk_tokens);
    if (const auto& exit = options.early_exit) {
      detail::check_positive("Session", "early_exit.first_layer", exit->first_layer);
      detail::check_positive("Session", "early_exit.stride", exit->stride);
      if (detail::is_nan(exit->threshold) || exit->threshold < 0 || exit->threshold > 1) {
        detail::fail("Session", {"early_exit.threshold is ", exit->threshold, ", but must be from 0 to 1"});
      }
    }
    if (source.empty() == model.encoder.has_value()) {
      detail::fail("Session", {source.empty() ? "the encoder needs at least one token" : "this model has no encoder"});
    }
    if (model.encoder)
      source_ = model.decoder.project_source(model.encode(source, call(), options.observer), options.threading);
    id_ = cache_.add_sequence();
  }
  explicit Session(const LanguageModel&& temporary, const SessionOptions& options = {},
                   List<Index> source = {}) = delete;

  Index length() const { return cache_.length(id_); }
  /// How many layers the last token went through.
  Index layers_run() const { return layers_run_; }

  /// Reads more tokens, and returns the logits of the one that follows, which are valid until the next call.
  /// Bad ids, or too many, are refused before any is read. If memory runs out, length() counts the chunks that were.
  std::span<const float> feed(List<Index> ids) {
    if (ids.empty()) detail::fail("Session::feed", {"ids is empty"});
    detail::check_ids("Session::feed", ids, model_->words.rows());
    model_->check_length(length() + std::ssize(ids));
    const Context context{.cache = cache_,
                          .sequences = {id_},
                          .source = model_->encoder ? Source(source_) : Source(),
                          .observer = options_.observer};

    const std::size_t chunk =
        must_stay_whole(ids.size()) ? ids.size() : static_cast<std::size_t>(options_.chunk_tokens);
    std::span<const Index> rest = ids;
    const bool rounds = options_.bfloat16_prefill && !model_->encoder && !must_stay_whole(ids.size());
    while (rest.size() > (rounds ? 1 : chunk)) {
      const std::span<const Index> part = rest.first(std::min(chunk, rest.size() - 1));
      Tensor<float, 2> x = model_->inputs(part, call(), context);
      rounds ? remember(x.cast<bf16>(), context) : remember(std::move(x), context);
      rest = rest.subspan(part.size());
    }
    predict(rest, context, ids.size() == 1 ? options_.early_exit : std::nullopt);
    return {logits_.begin(), logits_.end()};
  }

 private:
  Options call() const { return {.threads = options_.threading.threads, .executor = options_.threading.executor}; }
  Index depth() const { return Index(model_->decoder.depth()); }

  /// Past its trained length, dynamic RoPE depends on where the call ends.
  bool must_stay_whole(std::size_t tokens) const {
    const std::optional<RopeOptions>& rope = model_->decoder.layers.at(0).attention.config().rope;
    return rope && rope->scaling.kind == RopeScaling::Kind::dynamic_ntk &&
           length() + Index(tokens) > rope->scaling.trained_length;
  }

  /// Only fills the cache. Of the last layer that takes just the keys and values, which is what an exit leaves it.
  template <class T>
  void remember(Tensor<T, 2> x, const Context& context) const {
    if (context.observer) return model_->decoder.forward_into(x, x, call(), context);  // which wants every layer
    const auto share_done = [&](Index done) { return done == depth() - 1 ? 1.0 : 0.0; };
    model_->decoder.forward_until(x, x, share_done, 1, call(), context);
  }

  void predict(List<Index> ids, const Context& context, const std::optional<EarlyExit>& exit) {
    Tensor<float, 2> x = model_->inputs(ids, call(), context);
    const auto read_head = [&] {
      logits_ = model_->logits(x.slice(0, x.shape(0) - 1, x.shape(0)), options_.threading);
    };
    const auto confidence = [&](Index done) {
      if (done < exit->first_layer || (done - exit->first_layer) % exit->stride != 0) return -1.0;
      read_head();
      const Tensor<float, 2> probabilities = softmax(logits_, -1, options_.threading);
      return double{*std::max_element(probabilities.begin(), probabilities.end())};
    };
    if (exit) {
      layers_run_ = model_->decoder.forward_until(x, x, confidence, exit->threshold, call(), context);
    } else {
      model_->decoder.forward_into(x, x, call(), context);
      layers_run_ = depth();
    }
    if (layers_run_ == depth()) read_head();
  }

  const LanguageModel* model_;
  SessionOptions options_;
  StackCache cache_;
  SequenceId id_{};
  ProjectedSource<float> source_;
  Tensor<float, 2> logits_;
  Index layers_run_ = 0;
};

}  // namespace ATTILE_BUILD
}  // namespace attile
