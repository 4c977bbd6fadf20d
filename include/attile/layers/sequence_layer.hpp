// What the layers with attention share: their public calls, and where each token of a call sits.
#pragma once

#include "attile/layers/context.hpp"
#include "attile/layers/layer.hpp"
#include "attile/layers/spare.hpp"

namespace attile::detail {

inline Threading threading_of(const Options& options) { return {options.threads, options.executor}; }

/// In self-attention, either list of lengths stands for both.
inline const std::vector<Index>& lengths_of(const Options& options) {
  return options.query_lengths.empty() ? options.key_lengths : options.query_lengths;
}

/// The sequences in the [batch, tokens] of one call to self-attention, checked.
class Sequences {
 public:
  Sequences(const char* function, Index batch, Index tokens, const Options& options, const Context& context,
            std::size_t layer = 0)
      : options_(options),
        context_(context),
        lengths_(lengths_of(options)),
        layer_(layer),
        batch_(batch),
        tokens_(tokens),
        count_(options.packed ? std::ssize(lengths_) : batch) {
    if (options.packed && (batch != 1 || lengths_.empty())) {
      fail(function, {"packed sequences need their lengths, and lie in a batch of 1; x has a batch of ", batch});
    }
    if (!options.key_lengths.empty() && (context.cache || options.key_lengths != lengths_)) {
      fail(function, {context.cache ? "a cache knows its key_lengths: give the new tokens' as query_lengths"
                                    : "self-attention's key_lengths and query_lengths must be equal"});
    }
    const auto check_count = [&](const char* name, std::size_t entries, bool is_fine) {
      if (!is_fine && Index(entries) != count_)
        fail(function, {name, " has ", entries, " entries for ", count_, " sequences"});
    };
    check_count(options.query_lengths.empty() ? "key_lengths" : "query_lengths", lengths_.size(), lengths_.empty());
    check_count("query_offsets", options.query_offsets.size(), options.query_offsets.size() <= 1);
    check_count("key_starts", options.key_starts.size(), options.key_starts.empty());
    check_count("Context::sequences", context.sequences.size(), !context.cache && context.sequences.empty());
    if (context.cache ? layer >= context.cache.layers().size() : !context.sequences.empty()) {
      fail(function, {"Context::sequences needs a cache, with a KVCache for each layer"});
    }
    for (Index i = 0, left = tokens; i < count_; left -= options.packed ? length(i) : 0, ++i) {
      if (length(i) < 0 || length(i) > left) {
        fail(function, {"sequence ", i, " has length ", length(i), ", but x has only ", left, " tokens for it"});
      }
    }
  }

  Index count() const { return count_; }
  Index length(Index sequence) const { return entry(lengths_, sequence, tokens_); }
  const std::vector<Index>& lengths() const { return lengths_; }
  /// How many of its tokens are in the cache.
  Index past(Index sequence) const {
    return context_.cache ? context_.cache.layers()[layer_].length(context_.sequences.data()[sequence]) : 0;
  }

  /// Fills [batch, tokens] with each token's position, counted from its sequence's first real token. Padding gets 0.
  void write_positions(Index* positions) const {
    std::fill_n(positions, batch_ * tokens_, 0);
    for (Index i = 0; i < count_; positions += options_.packed ? length(i) : tokens_, ++i) {
      const Index first = past(i) - std::max<Index>(entry(options_.key_starts, i, 0), 0);
      for (Index token = 0; token < length(i); ++token) positions[token] = std::max<Index>(first + token, 0);
    }
  }

 private:
  const Options& options_;
  const Context& context_;
  const std::vector<Index>& lengths_;
  std::size_t layer_;
  Index batch_, tokens_, count_;
};

/// Calls step(), and if that throws, takes what it appended back out of the cache.
template <class Step>
void keeping_cache_on_error(const char* function, const Context& context, std::size_t layers, const Step& step) {
  if (!context.cache) return step();
  const std::span<KVCache> caches = context.cache.layers();
  if (caches.size() != layers) fail(function, {"the cache has ", caches.size(), " layers, but needs ", layers});
  const Spare<std::vector<Index>> lengths;
  lengths->clear();
  for (const KVCache& cache : caches) {
    for (const SequenceId id : context.sequences) {
      lengths->push_back(cache.length(id));
      if (lengths->back() == caches[0].length(id)) continue;
      fail(function, {"the cache's layers are out of step: sequence ", static_cast<Index>(id), " has ",
                      caches[0].length(id), " tokens in one and ", lengths->back(), " in another"});
    }
  }
  try {
    step();
  } catch (...) {
    const Index* length = lengths->data();
    for (KVCache& cache : caches) {
      for (const SequenceId id : context.sequences) cache.truncate(id, *length++);
    }
    throw;
  }
}

/// The calls of a layer with attention. Derived has `name`, width(), depth() and run<T>(out, x, options, context),
/// which is the layer without these checks, and writes out only when nothing else can fail.
template <class Derived>
class SequenceLayer {
 public:
  /// x is [(batch,) tokens, width]. Returns a Tensor, or an Eigen matrix for an Eigen x.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, const Options& options = {}, const Context& context = {}) const {
    const Input<X> input(x);
    auto out = make_like<X>(input.view().shape());
    forward_into(out, input.view(), options, context);
    return out;
  }

  /// `out` may be x itself. Once warm, it allocates nothing but new pages of a cache.
  template <Writable Out, Array X>
  ATTILE_FOR_THIS_BUILD void forward_into(Out&& out, const X& x, const Options& options = {},
                                          const Context& context = {}) const {
    checked(out, x, options, context,
            [&](const auto& to, const auto& from) { self().run(to, from, options, context); });
  }

 protected:
  /// Calls step(out, x) on [batch, tokens, width].
  template <class Out, class X, class Step>
  void checked(Out& out, const X& x, const Options& options, const Context& context, const Step& step) const {
    const Input<X> input(x);
    const FloatModeScope mode(Subnormals::kept);
    check_threading(Derived::name, threading_of(options));
    const auto to = checked_output(Derived::name, out, input.view(), self().width(), self().width(), true);
    keeping_cache_on_error(Derived::name, context, self().depth(),
                           [&] { step(to, input.view().template with_rank<3>()); });
  }

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace attile::detail
