// Batch: pairs of token sequences, laid out for an encoder-decoder to learn from.
#pragma once

#include "attile/training/loss.hpp"

namespace attile {

/// The target starts with a start token and usually ends with an end token. The decoder reads all of it but the last,
/// and learns to predict all but the first.
struct Example {
  std::vector<Index> source, target;
};

enum class BatchLayout : std::uint8_t {
  packed,  ///< [1, all tokens]: no work is spent on padding
  padded,  ///< [examples, longest]
};

class Batch {
 public:
  explicit Batch(std::span<const Example> examples, BatchLayout layout = BatchLayout::packed) {
    if (examples.empty()) detail::fail("Batch", {"there are no examples"});
    source_options_.packed = target_options_.packed = layout == BatchLayout::packed;
    for (const auto& [source, target] : examples) {
      if (source.empty() || target.size() < 2) {
        detail::fail("Batch", {"example ", source_options_.key_lengths.size(), " has ", source.size(), " source and ",
                               target.size(), " target tokens, but needs at least 1 and 2"});
      }
      source_options_.key_lengths.push_back(std::ssize(source));
      target_options_.key_lengths.push_back(std::ssize(target) - 1);
    }
    source_ = lay_out(examples, &Example::source, 0, source_options_, 0);
    target_ = lay_out(examples, &Example::target, 0, target_options_, 0);
    labels_ = lay_out(examples, &Example::target, 1, target_options_, no_target);
  }

  const Tensor<Index, 2>& source() const { return source_; }
  /// What the decoder reads.
  const Tensor<Index, 2>& target() const { return target_; }
  /// What it should predict at each of those tokens; no_target on padding.
  const Tensor<Index, 2>& labels() const { return labels_; }

  /// The lengths and the layout, for a Transformer's calls.
  Options source_options(const Threading& threading = {}) const { return with(source_options_, threading); }
  Options target_options(const Threading& threading = {}) const { return with(target_options_, threading); }

 private:
  static Options with(Options options, const Threading& threading) {
    options.threads = threading.threads;
    options.executor = threading.executor;
    return options;
  }

  static Tensor<Index, 2> lay_out(std::span<const Example> examples, std::vector<Index> Example::*side, Index skipped,
                                  const Options& options, Index padding) {
    const std::vector<Index>& lengths = options.key_lengths;
    Index total = 0;
    for (const Index length : lengths) total += length;
    const Index longest = *std::max_element(lengths.begin(), lengths.end());
    auto ids = full<Index>(options.packed ? Shape<2>{1, total} : Shape<2>{std::ssize(examples), longest}, padding);
    Index* next = ids.data();
    for (std::size_t i = 0; i < examples.size(); next += options.packed ? lengths[i] : longest, ++i) {
      std::copy_n((examples[i].*side).begin() + skipped, lengths[i], next);
    }
    return ids;
  }

  Tensor<Index, 2> source_, target_, labels_;
  Options source_options_, target_options_;
};

}  // namespace attile
